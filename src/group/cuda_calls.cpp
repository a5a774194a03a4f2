// Chooses how each call on CUDA memory runs.
#include "group/cuda_calls.hpp"

#include <algorithm>
#include <cstdlib>

#include "group/cuda_operation.hpp"
#include "group/cuda_state.hpp"
#include "group/message_run.hpp"
#include "group/place.hpp"
#include "group/stream_order.hpp"

namespace sennit {
namespace {

using detail::CudaWay;

template <class Byte>
std::vector<cuda::Region> regions_of(const BasicParts<Byte>& side, bool has_parts, int ranks) {
  if (!has_parts) return {region_of(side.whole)};
  const BasicShares<Byte> shares = shares_of(side, ranks);
  std::vector<cuda::Region> regions(static_cast<std::size_t>(ranks));
  for (int rank = 0; cuda::Region& region : regions)
    region = region_of(ConstBuffer(shares[rank++]));
  return regions;
}

cuda::Plan plan_of(const Request& request, const Roster& roster) {
  const Kind kind = request.signature.kind;
  const int root = request.signature.root;
  cuda::Plan plan{kind,         request.signature.dtype, request.reduction, root, roster.rank,
                  roster.size()};
  plan.overlap = request.overlap;
  plan.compares_sizes = request.signature.omits_counts();
  const bool is_from_root = kind == Kind::broadcast || kind == Kind::scatter;
  const bool is_to_root = kind == Kind::reduce || kind == Kind::gather;
  if (!is_from_root || roster.rank == root) {
    plan.inputs = regions_of(request.input, has_input_parts(kind), roster.size());
  }
  if (kind == Kind::broadcast ? roster.rank != root : !is_to_root || roster.rank == root) {
    plan.outputs = regions_of(request.output, has_output_parts(kind), roster.size());
  }
  // Reductions refuse misaligned buffers: a kernel's misaligned access would destroy the CUDA
  // context, and the user's work with it.
  const std::size_t scalar = size_of(plan.dtype) / (plan.dtype >= DType::complex32 ? 2 : 1);
  for (const auto* side : {&plan.inputs, &plan.outputs}) {
    for (const cuda::Region region : *side) {
      plan.longest = std::max(plan.longest, region.bytes);
      if (!reduces(kind) || region.bytes == 0 || region.start % scalar == 0) continue;
      refuse(name(kind), ": a CUDA buffer is not aligned to its elements");
    }
  }
  return plan;
}

// Runs, in the host wait, a collective that sets up its path for stream order.
Work first_call(Member& member, const Request& request, const cuda::Plan& plan,
                CallOptions options) {
  const std::shared_ptr<CudaState> state = member.cuda.usable_state(member);
  const std::scoped_lock lock(state->track_mutex);
  await_gpu(member);
  options.async = false;
  Signature signature = request.signature;
  signature.mode = CudaMode::first_call;
  Work work = CudaOperation::make(member, signature, request.device, plan, options);
  if (!state->paths.against_stream_order().empty()) {
    member.cuda.is_stream_ordered.store(false, std::memory_order_relaxed);
  }
  return work;
}

}  // namespace

CudaSlot::CudaSlot(Member& member, CudaWait wait)
    : is_stream_ordered(wait == CudaWait::by_setting
                            ? member.process().settings.stream_order.value_or(false)
                            : wait == CudaWait::stream),
      poller(member) {}

CudaState& CudaSlot::state_of(const Member& member) {
  if (!state) state = std::make_shared<CudaState>(member);
  return *state;
}

std::shared_ptr<CudaState> CudaSlot::usable_state(Member& member) {
  member.raise_failure();
  const Engine::Guard guard(member.engine());
  if (member.state.is_closed) std::rethrow_exception(member.error_for_call());
  is_used.store(true, std::memory_order_relaxed);
  state_of(member);
  return state;
}

void CudaSlot::release() {
  if (!state) return;
  state->outboxes->close();
  release_began = Clock::now();
  released = start_on_helper(
      std::packaged_task<void()>([last_use = std::move(state)]() mutable { last_use.reset(); }));
}

void close_groups_before_driver_exits() {
  [[maybe_unused]] static const int registered = std::atexit(detail::close_all_groups);
}

Work cuda_collective(Member& member, const Request& request, const CallOptions& options) {
  cuda::Plan plan = plan_of(request, member.state.roster);
  plan.checks_nan = member.must_check_for_nan(request.signature);
  const CudaWay way = failing_on_driver_error(member, [&] {
    return way_of(member, name(plan.kind), request.device, options.stream, false);
  });
  close_groups_before_driver_exits();
  if (way == CudaWay::paused) {
    // A binding counts on the stream's order if the ranks have just voted against it.
    CallOptions chosen = options;
    chosen.async &= !options.on_given_stream;
    return CudaOperation::make(member, request.signature, request.device, plan, chosen);
  }
  std::optional<Work> work = enqueue_collective(member, request, plan, options, way);
  return work ? std::move(*work) : first_call(member, request, plan, options);
}

Work cuda_message(Member& member, Kind kind, const Buffer& data, int rank, std::int64_t tag,
                  const CallOptions& options) {
  const detail::Message message{kind == Kind::send, data, rank, tag};
  CudaWay way = failing_on_driver_error(
      member, [&] { return way_of(member, name(kind), data.device, options.stream, true); });
  close_groups_before_driver_exits();
  if (way == CudaWay::paused && options.on_given_stream) way = CudaWay::blocking;
  if (way == CudaWay::paused) return MessageRun::make(member, message, options);
  return std::move(enqueue_messages(member, std::span(&message, 1), false, options, way).front());
}

Work cuda_enqueue(Member& member, std::function<void()> body, int device, void* stream,
                  bool is_awaited) {
  const std::shared_ptr start_event = failing_on_driver_error(member, [&] {
    if (way_of(member, "enqueue", device, stream, false) != CudaWay::paused) {
      refuse("enqueue: code on the host cannot take part in stream order, or in a CUDA graph");
    }
    return std::make_shared<cuda::StartEvent>("a collective", device, stream);
  });
  auto after_event = [start_event, body = std::move(body)] {
    start_event->await();
    body();
  };
  return Place::enqueue(member, Lane::cuda, std::move(after_event), is_awaited);
}

std::optional<Work> barrier_after_cuda(Member& member, const CallOptions& options) {
  if (member.cuda.is_stream_ordered.load(std::memory_order_relaxed)) return std::nullopt;
  if (member.cuda.has_captured_collective.load(std::memory_order_relaxed)) await_gpu(member);
  if (!member.is_busy(Lane::cuda)) return std::nullopt;
  const auto earlier = std::make_shared<Work>(Place::enqueue(member, Lane::cuda, [] {}, false));
  const auto barrier = [&member, earlier, timeout = options.timeout, kept = options.keep_alive] {
    earlier->wait();
    member.collective(Request(member.state.roster, Kind::barrier, {}, {}), {.timeout = timeout});
  };
  // A blocking barrier takes a place too, so that no signal handler's call comes between its steps.
  Work work = Place::enqueue(member, Lane::cpu, barrier, !options.async);
  if (options.async) return work;
  work.wait();
  return Work();
}

namespace detail {

CudaWay way_of(const Group& group, const char* call, int device, void* stream, bool is_message) {
  Member& member = Member::of(group);
  return failing_on_driver_error(
      member, [&] { return sennit::way_of(member, call, device, stream, is_message); });
}

void* stream_for(const Group& group, int device, const Message* lone) {
  Member& member = Member::of(group);
  const std::shared_ptr<CudaState> state = member.cuda.usable_state(member);
  return failing_on_driver_error(member, [&] {
    cuda::Gpu& gpu = cuda::Gpu::open(device);
    const cuda::Gpu::Current current(gpu);
    return lone == nullptr || member.cuda.has_messages_on_track()
               ? state->streams.track(gpu).stream
               : state->streams.for_messages(gpu, lone->rank, lone->is_send).stream;
  });
}

std::vector<Work> batch(const Group& group, std::span<const Message> messages,
                        const CallOptions& options) {
  Member& member = Member::of(group);
  if (messages.empty()) return {};
  const int device = messages.front().data.device;
  for (const Message& message : messages) {
    const Kind kind = message.is_send ? Kind::send : Kind::recv;
    check_message(member.state.roster, kind, message.data, message.rank, message.tag);
    if (message.data.device != device) refuse("a batch's CUDA tensors must all be on one GPU");
  }
  const CudaWay way = way_of(group, "a batch", device, options.stream, true);
  close_groups_before_driver_exits();
  return enqueue_messages(member, messages, true, options,
                          way == CudaWay::paused ? CudaWay::blocking : way);
}

void prefer_stream_order(const Group& group) {
  Member& member = Member::of(group);
  member.cuda.is_stream_ordered.store(member.process().settings.stream_order.value_or(true),
                                      std::memory_order_relaxed);
}

bool is_stream_ordered(const Group& group) {
  return Member::of(group).cuda.is_stream_ordered.load(std::memory_order_relaxed);
}

void bind_to_gpu(Group& group, int device) {
  Member::of(group).cuda.is_bound.store(true, std::memory_order_relaxed);
  group.all_reduce(Buffer(nullptr, 0, DType::float32, device));
}

void await_gpu(const Group& group, int device, void* stream) {
  Member& member = Member::of(group);
  sennit::await_gpu(member, device, stream);
  member.raise_failure();
}

void raise_failure(const Group& group) { Member::of(group).raise_failure(); }

bool has_unraised_failure(const Group* group) {
  return group != nullptr ? Member::of(*group).cuda.poller.has_unraised_failure()
                          : GpuPoller::any_unraised_failure();
}

StreamMark::StreamMark(int device, void* stream)
    : event_(std::make_shared<cuda::StartEvent>("a copy", device, stream)) {}
bool StreamMark::has_passed() const { return event_->has_passed(); }

void run_beside_captures(const std::function<void()>& body) {
  const cuda::RelaxedCapture relaxed(cuda::Driver::load());
  body();
}

}  // namespace detail
}  // namespace sennit
