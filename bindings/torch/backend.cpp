#include "backend.hpp"

#include <ATen/record_function.h>

#include <algorithm>
#include <array>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <utility>

#include "checks.hpp"
#include "interpreter.hpp"
#include "sennit/detail.hpp"

namespace sennit::adapter {

c10::intrusive_ptr<Backend> Backend::join(const StorePtr& store, int rank, int size,
                                          Identity identity, bool is_lazy) {
  const WithoutGil released;
  return with_python_errors([&] {
    auto group = GroupHandle::join(store, rank, size, identity, is_lazy);
    return c10::make_intrusive<Backend>(std::move(group), rank, size, std::move(identity));
  });
}

Backend::Backend(std::unique_ptr<GroupHandle> group, int rank, int size, Identity identity)
    : c10d::Backend(rank, size),
      group_(std::move(group)),
      first_identity_(std::move(identity)),
      reconfigured_identity_(first_identity_.renumbered()),
      timeout_(first_identity_.timeout) {}

Backend::~Backend() {
  try {
    shutdown();
  } catch (const std::exception&) {
    return;  // Ctrl-C has ended the wait for pending calls, and the group is closed
  }
}

void Backend::shutdown() {
  const WithoutGil released;
  const auto group = group_->stop_joining();
  if (group == nullptr) return;
  try {
    is_shut_down_ = true;
    detail::finish_calls(*group);
  } catch (const std::exception&) {
    group->abort();
    throw;
  }
  group->close();
}

void Backend::abort() {
  is_shut_down_ = true;
  const WithoutGil released;
  if (const auto group = group_->stop_joining()) group->abort();
}

void Backend::refuse(const Error& error) const {
  if (const auto group = group_->if_joined()) detail::note_refusal(*group, error);
  raise(error);
}

// Returns a new object each time, because ProcessGroup::splitGroup writes to it.
Backend::OptionsPtr Backend::getBackendOptions() {
  auto options = c10::make_intrusive<Options>(kBackendName, timeout_.load());
  options->is_high_priority_stream = identity().is_high_priority_stream;
  options->group_name = getGroupUid();
  options->group_desc = getGroupDesc();
  options->global_ranks_in_group.assign(identity().global_ranks.begin(),
                                        identity().global_ranks.end());
  return options;
}

void Backend::setTimeout(std::chrono::milliseconds timeout) {
  if (!group_->is_empty()) with_python_errors([&] { group_->get()->set_timeout(timeout); });
  timeout_ = timeout;
}

// As with NCCL, a group takes only one hook, which sees only the calls that are made afterwards.
void Backend::registerOnCompletionHook(CompletionHook&& hook) {
  if (hasHooks()) Checks("register_on_completion_hook", *this).refuse("the group already has one");
  // The hook is shared, because each call copies onCompletionHook_, and copying a hook written in
  // Python would need the GIL.
  onCompletionHook_ = [shared = std::make_shared<CompletionHook>(std::move(hook))](auto info) {
    (*shared)(std::move(info));
  };
  timed_ = true;
}

// Ignores the group's failure, because torch calls this as it destroys a group. The pending calls
// report the failure themselves.
void Backend::waitForPendingWorks() {
  const WithoutGil released;
  const auto group = group_->if_joined();
  if (group == nullptr) return;
  try {
    for (const int device : {kHost, gpu_.load()}) detail::await_turn(*group, device);
    detail::await_gpu(*group);
  } catch (const Error&) {
    return;
  }
}

c10d::ErrorType Backend::getError() {
  const WithoutGil released;
  const auto group = group_->if_joined();
  // torch expects no error of a group that was aborted in order to be reconfigured, unless that is
  // NCCL's.
  const bool awaits_reconfigure = is_shut_down_ && changes_ > 0 && !identity().is_only_nccl();
  if (group == nullptr || awaits_reconfigure) return c10d::ErrorType::SUCCESS;
  try {
    if (const auto error = group->error()) std::rethrow_exception(error);
  } catch (const Error& error) {
    constexpr std::array kTimeouts{Cause::late, Cause::frozen, Cause::deadlock};
    if (std::ranges::count(kTimeouts, error.cause()) != 0) return c10d::ErrorType::TIMEOUT;
    const bool is_remote = !error.ranks().empty() &&
                           std::ranges::count(error.ranks(), identity().global_rank(rank_)) == 0;
    return is_remote ? c10d::ErrorType::REMOTE_ERROR : c10d::ErrorType::COMM_ERROR;
  }
  return c10d::ErrorType::SUCCESS;
}

std::optional<c10::Device> Backend::own_gpu() const {
  const int used = gpu_.load(std::memory_order_relaxed);
  if (used != kHost) return c10::Device(at::kCUDA, static_cast<c10::DeviceIndex>(used));
  const std::optional<c10::Device> bound = getBoundDeviceId();
  return bound && bound->is_cuda() ? bound : std::nullopt;
}

CallInfo Backend::info_of(const Call& call) {
  const c10::Device device = device_of(call.inputs, call.outputs);
  if (device.is_cuda()) gpu_.store(device.index(), std::memory_order_relaxed);
  CallInfo info{.group = group_->get(),
                .rank = rank_,
                .number = issued_,
                .gpu = own_gpu(),
                .timed = timed_,
                .hook = timed_ ? onCompletionHook_ : nullptr};
  if (at::hasCallbacks()) info.event = identity().label + ':' + call.event;
  if (at::hasCallbacks() &&
      (device.is_cuda() || (call.type == c10d::OpType::BARRIER && info.gpu))) {
    info.profiled = {getGroupUid(), getGroupDesc(), rank_,
                     identity().global_ranks_of(ranks_up_to(size_))};
    profile_call(*info.profiled, {call.type, info.number, call.inputs, call.outputs,
                                  call.input_rows, call.output_rows});
  }
  if (keeps_flight_record()) info.recorded = record(call);
  return info;
}

c10::intrusive_ptr<CallWork> Backend::make_work(const Call& call) {
  return c10::make_intrusive<CallWork>(info_of(call), call.type, call.inputs, call.outputs);
}

// A blocking call needs a handle only to be timed, profiled or recorded, or for torch's register of
// calls in flight, which cannot hold a null one.
bool Backend::is_observed() const {
  return timed_ || at::hasCallbacks() || keeps_flight_record() ||
         c10d::allow_inflight_collective_as_graph_input();
}

// Adds the call to the flight record. The name of a send or a receive includes both ranks, because
// torch's analyser reads them from there.
std::shared_ptr<FlightEntry> Backend::record(const Call& call) {
  const bool is_message = c10d::isP2POp(call.type);
  std::string name = identity().label + ':' + call.event;
  if (call.peer != kAnySource) {
    name += c10::str(' ', rank_, call.type == c10d::OpType::SEND ? "->" : "<-", call.peer);
  }
  const Tensors inputs = call.inputs.empty() ? call.outputs : call.inputs;
  return record_flight({.group = getGroupUid(),
                        .description = getGroupDesc(),
                        .global_ranks = identity().global_ranks_of(ranks_up_to(size_)),
                        .name = std::move(name),
                        .collective_number = issued_,
                        .message_number = recorded_messages_ += is_message ? 1 : 0,
                        .is_message = is_message,
                        .timeout = timeout_},
                       inputs, call.outputs.empty() ? inputs : call.outputs);
}

// Calls start when they are issued, and a batch collects their handles. Only messages that are
// enqueued whole wait for its end, where they become one script.
void Backend::startCoalescing() {
  // These are left by a batch that an exception has interrupted, and outlive the lock.
  std::vector<CallWorkPtr> works;
  std::vector<PostedMessage> messages;
  const std::scoped_lock lock(batch_mutex_);
  works.swap(batch_);
  messages.swap(messages_);
  errors_before_batch_ = errors_raised();
  batching_ = true;
}

WorkPtr Backend::hand_out(CallWorkPtr work) {
  if (!batching_) return work;
  std::vector<CallWorkPtr> earlier;  // outlives the lock, since freeing a tensor may need the GIL
  const std::scoped_lock lock(batch_mutex_);
  // torch never ends a batch that an exception has interrupted. So once an error has been raised,
  // finished calls are dropped from the batch, which would otherwise keep their tensors for good.
  if (errors_raised() != errors_before_batch_) {
    earlier.swap(batch_);
    std::ranges::copy_if(earlier, std::back_inserter(batch_), &CallWork::is_outstanding);
  }
  batch_.push_back(work);
  return work;
}

WorkPtr Backend::endCoalescing() {
  batching_ = false;
  std::unique_lock lock(batch_mutex_);
  std::vector<CallWorkPtr> works = std::exchange(batch_, {});
  const std::vector<PostedMessage> messages = std::exchange(messages_, {});
  lock.unlock();
  if (!messages.empty()) {
    const WithoutGil released;
    const detail::CudaWay way = way_of("a batch", messages.front().work->device(), true);
    enqueue_messages(messages, true,
                     way == detail::CudaWay::paused ? detail::CudaWay::blocking : way);
  }
  for (const PostedMessage& message : messages) works.emplace_back(message.work);
  return c10::make_intrusive<BatchWork>(rank_, std::move(works));
}

}  // namespace sennit::adapter
