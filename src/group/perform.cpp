#include "group/perform.hpp"

#include <cmath>
#include <vector>

#include "collectives/collectives.hpp"
#include "collectives/nan_check.hpp"
#include "collectives/selector.hpp"

namespace sennit {
namespace {

Task run_at_length(Call& call, const Request& request, const Round& round) {
  const Kind kind = request.signature.kind;
  // A side that has no parts is the same for every rank.
  const ConstBytes input = round.input[call.layout.rank()];
  const Bytes output = round.output[call.layout.rank()];
  switch (kind) {
    // NOLINTBEGIN(bugprone-unchecked-optional-access): round_of() sets it for these three
    case Kind::all_reduce:
      return all_reduce(call, input, output, *round.reducer);
    case Kind::reduce:
      return reduce(call, output, round.root, *round.reducer);
    case Kind::reduce_scatter:
      return reduce_scatter(call, round.input, output, *round.reducer);
    // NOLINTEND(bugprone-unchecked-optional-access)
    case Kind::scan:
    case Kind::exclusive_scan:
      return scan(call, request.output.whole, request.reduction, kind == Kind::exclusive_scan);
    case Kind::broadcast:
      return broadcast(call, output, round.root);
    case Kind::all_gather:
      return all_gather(call, input, round.output);
    case Kind::gather:
      return gather(call, input, round.output, round.root);
    case Kind::scatter:
      return scatter(call, round.input, output, round.root);
    case Kind::all_to_all:
      return all_to_all(call, round.input, round.output);
    default:
      return barrier(call);
  }
}

Task perform_apart(Call& call, const Request& request, int sent) {
  const Round round = round_of(request, call.layout.size());
  Task task = is_one_round(request, round, call.layout) ? run_round(call, round, sent)
                                                        : run_at_length(call, request, round);
  co_await task;
  co_await call.sent();
  co_await call.delivered();
}

Buffer stand_in_for(const ConstBuffer& buffer, Call& call) {
  return {call.allocate_scratch(buffer.bytes()), buffer.count, buffer.dtype};
}

Task perform_from_copies(Call& call, const Request& request) {
  std::vector<ConstBuffer> inputs;
  for (const ConstBuffer& input : buffers_of(request.input)) {
    const Buffer copy = stand_in_for(input, call);
    inputs.emplace_back(copy);
    co_await call.copy(bytes_of(copy), bytes_of(input));
  }
  Request apart = request;
  apart.input = request.input.list.empty() ? ConstParts(inputs.front()) : ConstParts(inputs);
  co_await perform_apart(call, apart, 0);
  call.free_scratch();
}

// Algorithms pass on parts that they have received, so each part needs memory of its own.
Task perform_into_copies(Call& call, const Request& request) {
  std::vector<Buffer> outputs;
  for (const Buffer& output : request.output.list) outputs.push_back(stand_in_for(output, call));
  Request apart = request;
  apart.output = Parts(outputs);
  co_await perform_apart(call, apart, 0);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    co_await call.copy(bytes_of(request.output.list[i]), bytes_of(outputs[i]));
  }
  call.free_scratch();
}

}  // namespace

Round round_of(const Request& request, int ranks) {
  using enum Round::Flow;
  const Kind kind = request.signature.kind;
  const Bytes output = bytes_of(request.output.whole);
  Round round{kind == Kind::broadcast || kind == Kind::scatter ? from_root
              : kind == Kind::reduce || kind == Kind::gather   ? to_root
                                                               : between_all,
              request.signature.root,
              has_input_parts(kind) ? shares_of(request.input, ranks)
                                    : ConstShares::repeat(bytes_of(request.input.whole)),
              has_output_parts(kind) ? shares_of(request.output, ranks) : Shares::repeat(output)};
  if (reduces(kind)) round.reducer.emplace(request.signature.dtype, request.reduction, ranks);
  return round;
}

bool is_one_round(const Request& request, const Round& round, const Layout& layout) {
  // The longest message is the same on all ranks, unless the signature omits the counts. In a flat
  // group, such a call is a Round whatever this returns.
  const Op op = request.reduction.op;
  return op != Op::premul_sum && op != Op::function && !is_scan(request.signature.kind) &&
         selector::takes_one_round(layout, std::max(round.input.largest(), round.output.largest()));
}

Task perform_unless_nan(Call& call, const Request& request, const Roster& roster) {
  const Signature& signature = request.signature;
  bool has_nan = signature.op == Op::premul_sum && std::isnan(request.reduction.factor);
  for (const ConstBuffer& part : buffers_of(request.input)) {
    ConstBytes rest = bytes_of(part);
    for (; rest.size() > selector::kLocalCopyBytes;
         rest = rest.subspan(selector::kLocalCopyBytes)) {
      has_nan = has_nan || holds_nan(signature.dtype, rest.first(selector::kLocalCopyBytes));
      co_await call.pause();
    }
    has_nan = has_nan || holds_nan(signature.dtype, rest);
  }
  const auto ranks = static_cast<std::size_t>(roster.size());
  const Bytes flags(call.allocate_scratch(ranks), ranks);
  const Bytes own = flags.subspan(static_cast<std::size_t>(roster.rank), 1);
  own.front() = static_cast<std::byte>(has_nan);
  const Request exchange(roster, Kind::all_gather, ConstBuffer(own), Buffer(flags));
  co_await perform(call, exchange);
  throw_if_flagged(flags, Lane::cpu);
  co_await perform(call, request);
}

Task finish_delivery(Call& call) { co_await call.delivered(); }

Task perform(Call& call, const Request& request, int sent) {
  return request.overlap == Overlap::harmless     ? perform_apart(call, request, sent)
         : request.overlap == Overlap::with_input ? perform_from_copies(call, request)
                                                  : perform_into_copies(call, request);
}

}  // namespace sennit
