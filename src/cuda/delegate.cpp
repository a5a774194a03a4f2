#include "cuda/delegate.hpp"

#include <algorithm>
#include <future>
#include <thread>

#include "base/error.hpp"
#include "cuda/tuning.hpp"
#include "runtime/thread.hpp"

namespace sennit::cuda {
namespace {

constexpr Duration kGpuLockRetryTime = 50us;
constexpr Duration kLongestNcclCall = 1s;
constexpr Nccl::Type kBytes = Nccl::Type::uint8;

struct Arithmetic {
  Nccl::Type type;
  Nccl::Operator op;
  std::size_t scalar_size;
};

std::optional<Arithmetic> arithmetic_of(const Plan& plan) {
  using Type = Nccl::Type;
  constexpr std::array<std::pair<DType, Type>, 13> kTypes{{
      {DType::int8, Type::int8},
      {DType::uint8, Type::uint8},
      {DType::int32, Type::int32},
      {DType::uint32, Type::uint32},
      {DType::int64, Type::int64},
      {DType::uint64, Type::uint64},
      {DType::float16, Type::float16},
      {DType::bfloat16, Type::bfloat16},
      {DType::float32, Type::float32},
      {DType::float64, Type::float64},
      {DType::complex32, Type::float16},
      {DType::complex64, Type::float32},
      {DType::complex128, Type::float64},
  }};
  const auto* known = std::ranges::find(kTypes, plan.dtype, &std::pair<DType, Type>::first);
  if (known == kTypes.end()) return std::nullopt;
  const bool is_complex = plan.dtype >= DType::complex32;
  const bool is_integer = plan.dtype <= DType::uint64;
  const auto with = [&](Nccl::Operator op, bool is_served) {
    const Arithmetic arithmetic{known->second, op, size_of(plan.dtype) / (is_complex ? 2 : 1)};
    return is_served ? std::optional(arithmetic) : std::nullopt;
  };
  // NCCL's minimum and maximum of floats can lose a NaN.
  switch (plan.reduction.op) {
      // clang-format off
    case Op::sum:     return with(Nccl::Operator::sum, true);
    case Op::avg:     return with(Nccl::Operator::avg, true);
    case Op::product: return with(Nccl::Operator::product, !is_complex);
    case Op::min:     return with(Nccl::Operator::min, is_integer);
    case Op::max:     return with(Nccl::Operator::max, is_integer);
    default:          return std::nullopt;
      // clang-format on
  }
}

// Returns true if NCCL is given such a call as sends and receives.
bool goes_pairwise(Kind kind) {
  return kind == Kind::gather || kind == Kind::scatter || kind == Kind::all_to_all;
}

void* pointer_to(Region region) {
  return reinterpret_cast<void*>(region.start);  // NOLINT(*-no-int-to-ptr)
}

}  // namespace

// In the host wait, reserves each rank's GPU for one NCCL call. NCCL's kernels wait for each other,
// so two groups that launch theirs in different orders on two GPUs can deadlock. A call therefore
// starts only when its group holds all of its GPUs. A group waits for a GPU that a group with a
// higher id holds, and otherwise releases all its GPUs and tries again, so that no cycle of waits
// can form.
class Delegate::GpuLock {
 public:
  GpuLock(Gpu& gpu, HostCollectives& team) : holder_(gpu.nccl_holder), id_(team.host.roster.id()) {
    try {
      while (team.largest(take(team.host) ? 0 : 1) != 0) {
        release();
        std::this_thread::sleep_for(kGpuLockRetryTime);
      }
    } catch (...) {
      release();
      throw;
    }
  }
  GpuLock(const GpuLock&) = delete;
  GpuLock& operator=(const GpuLock&) = delete;
  ~GpuLock() { release(); }

 private:
  // The compare-exchange here pairs with the one in the previous holder's release().
  bool take(CallContext& host) {
    std::uint64_t seen = 0;
    host.wait_until([&] { return holder_.compare_exchange_strong(seen = 0, id_) || seen < id_; });
    return seen == 0;
  }
  void release() {
    std::uint64_t own = id_;
    holder_.compare_exchange_strong(own, 0);
  }

  std::atomic<std::uint64_t>& holder_;
  std::uint64_t id_;
};

bool Delegate::can_serve(const Plan& plan) {
  return !reduces(plan.kind) || (!is_scan(plan.kind) && arithmetic_of(plan));
}

bool Delegate::is_flat(const Plan& plan) {
  const auto breaks_off = [](Region part, Region next) {
    return next.bytes != part.bytes || next.start != part.start + part.bytes;
  };
  const std::vector<Region>& parts = has_input_parts(plan.kind) ? plan.inputs : plan.outputs;
  return std::ranges::adjacent_find(parts, breaks_off) == parts.end();
}

std::string Delegate::connect(Session& session, HostCollectives& team) {
  const GpuLock gpu_lock(gpu_, team);
  const std::string error = join(session, team);
  return error.empty() ? try_out(session, team) : error;
}

std::string Delegate::join(Session& session, HostCollectives& team) {
  const Roster& roster = session.host.roster;
  Nccl::Id id{};
  std::string error = team.first_error(error_message_of([&] {
    if (roster.rank == 0) nccl_.new_id(&id);
  }));
  if (!error.empty()) return error;
  team.run(Kind::broadcast, {}, Buffer(std::span(id.bytes)), 0, {});
  const auto has_joined = [&] {
    Nccl::Config config;
    if (communicator_ == nullptr) {
      nccl_.join(&communicator_, roster.size(), id, roster.rank, &config);
    }
    return has_caught_up();
  };
  return team.poll_on_all_ranks("NCCL to connect", has_joined, team.time_limit());
}

// Runs a trial all_reduce, long enough that NCCL uses all of its rings, in both directions.
std::string Delegate::try_out(Session& session, HostCollectives& team) {
  const auto rank = static_cast<std::uint32_t>(session.host.roster.rank);
  const auto ranks = static_cast<std::uint32_t>(session.host.roster.size());
  std::vector<std::uint32_t> words(tuning.block_bytes / sizeof(std::uint32_t));
  const Bytes bytes = std::as_writable_bytes(std::span(words));
  for (std::uint32_t i = 0; i < words.size(); ++i) words[i] = (i * ranks) + rank;
  Region data;
  std::string error = team.first_error(error_message_of([&] {
    data = session.new_scratch(bytes.size());
    session.write(data.start, bytes);
  }));
  if (!error.empty()) return error;
  CollectiveScript& script = session.new_script();
  write(script,
        {.kind = Kind::all_reduce,
         .dtype = DType::uint32,
         .inputs = {data},
         .outputs = {data},
         .longest = data.bytes},
        true, true);
  script.end({});
  Pump pump(script);
  error = run(pump, team, Kind::all_reduce, tuning.nccl_trial_limit);
  if (!error.empty()) return error;
  return team.first_error(error_message_of([&] {
    session.read(bytes, data.start);
    const auto of_ranks = static_cast<std::uint32_t>(std::uint64_t{ranks} * (ranks - 1) / 2);
    for (std::uint32_t i = 0; i < words.size(); ++i) {
      if (words[i] == (i * ranks * ranks) + of_ranks) continue;
      throw Error(Cause::system, "a trial sum came out wrong");
    }
  }));
}

void Delegate::write(CollectiveScript& script, const Plan& plan, bool all_flat, bool has_met) {
  script.add_first_gate(plan, !has_met, false);
  if (plan.longest == 0) return;
  script.abort_nccl = [this] { abort(); };
  if (goes_pairwise(plan.kind)) {
    script.copy(part_for(plan, plan.outputs, has_output_parts(plan.kind), plan.rank).start,
                part_for(plan, plan.inputs, has_input_parts(plan.kind), plan.rank));
  }
  script.add([this, &script, plan, all_flat] {
    const std::scoped_lock lock(calling_);
    if (script.has_failed() || is_aborted_.load(std::memory_order_relaxed)) return;
    nccl_.begin_group();
    const std::string trouble = error_message_of([&] { issue(script.stream, plan, all_flat); });
    nccl_.end_group();
    if (!trouble.empty()) throw Error(Cause::system, trouble);
  });
  // NCCL launches from a thread of its own, and the next step must come after its kernel.
  script.add_polled([this] {
    const std::scoped_lock lock(calling_);
    return is_aborted_.load(std::memory_order_relaxed) || has_caught_up();
  });
}

void Delegate::finish(Pump& pump, HostCollectives& team, Kind kind) {
  const GpuLock gpu_lock(gpu_, team);
  const std::string error = run(pump, team, kind, team.time_limit());
  if (error.empty()) return;
  throw Error(
      Cause::system,
      concat("NCCL could not finish ", name(kind), " (", error,
             ").\nNCCL_DEBUG=INFO may say why. SENNIT_CUDA_PATHS=staged,device avoids it."));
}

// Returns an error message, empty on success. After any failure it aborts the communicator.
std::string Delegate::run(Pump& pump, HostCollectives& team, Kind kind, Duration limit) try {
  const auto is_done = [&pump] { return pump.has_finished(); };
  std::string error = team.poll_on_all_ranks(concat("NCCL's ", name(kind)), is_done, limit);
  if (!error.empty()) abort();
  return error;
} catch (...) {
  abort();
  throw;
}

void Delegate::issue(Stream stream, const Plan& plan, bool all_flat) {
  if (goes_pairwise(plan.kind)) return issue_pairwise(stream, plan);
  const int rank = plan.rank;
  const Region input = (plan.inputs.empty() ? plan.outputs : plan.inputs).front();
  const Region output = (plan.outputs.empty() ? plan.inputs : plan.outputs).front();
  const auto [type, op, size] = arithmetic_of(plan).value_or(Arithmetic{kBytes, {}, 1});
  const auto reduce = [&, type = type, op = op, size = size](Region from, Region to, int root) {
    if (from.bytes == 0) return;
    nccl_.reduce(pointer_to(from), pointer_to(root == rank ? to : from), from.bytes / size, type,
                 op, root, communicator_, stream);
  };
  const auto broadcast = [&](Region from, Region to, int root) {
    if (to.bytes == 0) return;
    nccl_.broadcast(pointer_to(root == rank ? from : to), pointer_to(to), to.bytes, kBytes, root,
                    communicator_, stream);
  };
  void* from = pointer_to(input);
  void* to = pointer_to(output);
  if (plan.kind == Kind::all_reduce) {
    nccl_.all_reduce(from, to, output.bytes / size, type, op, communicator_, stream);
  } else if (plan.kind == Kind::reduce) {
    reduce(input, output, plan.root);
  } else if (plan.kind == Kind::broadcast) {
    broadcast(input, output, plan.root);
  } else if (plan.kind == Kind::reduce_scatter && all_flat) {
    nccl_.reduce_scatter(from, to, output.bytes / size, type, op, communicator_, stream);
  } else if (plan.kind == Kind::reduce_scatter) {
    for (int owner = 0; const Region part : plan.inputs) reduce(part, output, owner++);
  } else if (plan.kind == Kind::all_gather && all_flat) {
    nccl_.all_gather(from, to, input.bytes, kBytes, communicator_, stream);
  } else {
    for (int owner = 0; const Region part : plan.outputs) broadcast(input, part, owner++);
  }
}

void Delegate::issue_pairwise(Stream stream, const Plan& plan) {
  for (int peer = 0; peer < plan.ranks; ++peer) {
    if (peer == plan.rank) continue;
    const Region from = part_for(plan, plan.inputs, has_input_parts(plan.kind), peer);
    const Region to = part_for(plan, plan.outputs, has_output_parts(plan.kind), peer);
    if (from.bytes > 0)
      nccl_.send(pointer_to(from), from.bytes, kBytes, peer, communicator_, stream);
    if (to.bytes > 0) nccl_.receive(pointer_to(to), to.bytes, kBytes, peer, communicator_, stream);
  }
}

// Returns true if NCCL's own threads have no call in progress. Throws if they have failed.
bool Delegate::has_caught_up() const {
  int state = kSuccess;
  nccl_.state(communicator_, &state);
  Nccl::check("NCCL", state);
  return state == kSuccess;
}

// Also used for a normal close: every call has finished on all ranks by then, and ncclCommAbort
// needs no other rank.
void Delegate::abort() {
  {
    // A step that does not return is blocked behind the very kernel that is to be ended.
    const std::unique_lock lock(calling_, std::chrono::system_clock::now() + kLongestNcclCall);
    if (is_aborted_.exchange(true, std::memory_order_relaxed) || communicator_ == nullptr) return;
  }
  // ncclCommAbort waits for the GPU, which a broken link can hold up for ever, so it runs on a
  // helper with a time limit. No context is pushed first, since that could block too.
  const std::future<void> ended = start_on_helper(std::packaged_task<void()>(
      [&nccl = nccl_, communicator = communicator_] { nccl.abort(communicator); }));
  ended.wait_for(tuning.abort_limit);
}

}  // namespace sennit::cuda
