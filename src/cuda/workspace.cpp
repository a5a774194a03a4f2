#include "cuda/workspace.hpp"

#include "cuda/kernels.hpp"
#include "cuda/tuning.hpp"

namespace sennit::cuda {

std::string Workspaces::connect(Session& session, HostCollectives& team) {
  const Roster& roster = session.host.roster;
  Descriptor own;
  std::optional<DescriptorSocket> socket;
  std::string trouble = team.first_error(error_message_of([&] {
    session.gpu.load_kernels();
    mapping_ = std::make_unique<Mapping>(session.gpu, 2 * (tuning.half_bytes + sizeof(double)),
                                         roster.size());
    own = mapping_->create(roster.rank);
    socket.emplace();
  }));
  if (!trouble.empty() || !socket) return trouble;

  // Passes one descriptor at a time, since a socket may queue as few as ten.
  const std::vector<DescriptorSocket::Address> addresses = team.gather(socket->address);
  for (int distance = 1; distance < roster.size() && trouble.empty(); ++distance) {
    const auto& to = addresses[static_cast<std::size_t>(roster.ahead(distance))];
    trouble = team.first_error(error_message_of([&] { DescriptorSocket::send(to, own); }));
    if (!trouble.empty()) break;
    trouble = team.first_error(
        error_message_of([&] { mapping_->import(roster.ahead(-distance), socket->receive()); }));
  }
  return trouble.empty() ? try_out(session, team, addresses) : trouble;
}

// Every rank sums a word from each workspace, with the kernel. The sum goes to the second half,
// since other ranks may still be reading the word in the first.
std::string Workspaces::try_out(Session& session, HostCollectives& team,
                                std::span<const DescriptorSocket::Address> addresses) {
  const Roster& roster = session.host.roster;
  const Mapping& mapping = *mapping_;
  const Region result{mapping[roster.rank] + tuning.half_bytes, sizeof(std::uint64_t)};
  std::uint64_t word = addresses[static_cast<std::size_t>(roster.rank)].token;
  const Bytes bytes = std::as_writable_bytes(std::span(&word, 1));
  std::string trouble =
      team.first_error(error_message_of([&] { session.write(mapping[roster.rank], bytes); }));
  if (!trouble.empty()) return trouble;
  return team.first_error(error_message_of([&] {
    session.gpu.reduce(DType::uint64, Op::sum, {mapping[0], 0, mapping.stride(), roster.size()},
                       result, session.stream);
    session.read(bytes, result.start);
    for (const DescriptorSocket::Address& address : addresses) word -= address.token;
    if (word != 0) throw Error(Cause::system, "a trial sum across the GPUs came out wrong");
  }));
}

// A graph cannot carry the turn of the halves from one call to the next. So each call starts in the
// first half, once all ranks have finished reading for their earlier calls.
void Workspaces::write(CollectiveScript& script, const Plan& plan, bool has_met) const {
  script.add_first_gate(plan, !has_met, true);
  std::size_t rounds = 0;
  const auto ranks = static_cast<std::size_t>(plan.ranks);
  if (plan.kind != Kind::all_reduce || ranks <= 2 ||
      plan.longest <= tuning.most_bytes_reduced_by_all) {
    return exchange(script, plan, rounds);
  }
  // Each rank reduces its own share, then collects everyone else's.
  Plan phase = plan;
  phase.longest = rounds_for(plan.longest, ranks * kVectorBytes) * kVectorBytes;
  const auto shares_of = [&](Region whole) {
    std::vector<Region> shares;
    shares.reserve(ranks);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      shares.push_back(whole.window(rank * phase.longest, phase.longest));
    }
    return shares;
  };
  const std::vector<Region> results = shares_of(plan.outputs.front());
  phase.inputs = shares_of(plan.inputs.front());
  phase.outputs = {results[static_cast<std::size_t>(plan.rank)]};
  phase.kind = Kind::reduce_scatter;
  exchange(script, phase, rounds);
  phase.inputs = std::exchange(phase.outputs, results);
  phase.kind = Kind::all_gather;
  phase.reduction = {};
  exchange(script, phase, rounds);
}

// Rounds use the two halves alternately. A rank enters a round's barrier only when its reads of the
// round before have ended, so after the barrier that half is free again.
void Workspaces::exchange(CollectiveScript& script, const Plan& plan, std::size_t& rounds) const {
  const Mapping& mapping = *mapping_;
  const auto rank = static_cast<std::size_t>(plan.rank);
  const bool has_parts = has_input_parts(plan.kind);
  const std::size_t piece = script.piece =
      piece_bytes(tuning.half_bytes, has_parts ? plan.ranks : 1);
  for (std::size_t offset = 0; offset < plan.longest; offset += piece) {
    const std::size_t turn = rounds++ % 2;
    const std::size_t half = turn * tuning.half_bytes;
    const std::size_t factor = (2 * tuning.half_bytes) + (turn * sizeof(double));
    const Pointer own = mapping[plan.rank];
    for (std::size_t part = 0; part < plan.inputs.size(); ++part) {
      script.publish(own + half + (part * piece), plan.inputs[part].window(offset, piece));
    }
    if (plan.reduction.op == Op::premul_sum)
      script.publish_factor(own + factor, plan.reduction.factor);
    script.add_round_gate(script.mark());

    const std::size_t place = half + (has_parts ? rank * piece : 0);
    for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
      // Ranks start with different peers, so that they do not all read from one GPU at once.
      const std::size_t part = (i + rank) % plan.outputs.size();
      const Region to = plan.outputs[part].window(offset, piece);
      if (reduces(plan.kind)) {
        const Operands from{mapping[0] + place, mapping[0] + factor, mapping.stride(),
                            plan.kind == Kind::scan ? plan.rank + 1 : plan.ranks};
        script.add([&script, dtype = plan.dtype, op = plan.reduction.op, from, to] {
          script.gpu.reduce(dtype, op, from, to, script.stream);
        });
      } else {
        const int from = has_output_parts(plan.kind) ? static_cast<int>(part) : plan.root;
        script.copy(to.start, {mapping[from] + place, to.bytes});
      }
    }
  }
}

}  // namespace sennit::cuda
