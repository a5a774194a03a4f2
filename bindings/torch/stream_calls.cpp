// The parts of Backend for CUDA calls that are enqueued whole: in stream order, or into a graph.

#include <ATen/detail/CUDAHooksInterface.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "backend.hpp"
#include "checks.hpp"
#include "interpreter.hpp"
#include "stream_work.hpp"

namespace sennit::adapter {
namespace {

struct CapturingBackends {
  std::mutex mutex;
  std::vector<c10::intrusive_ptr<Backend>> list;
};

CapturingBackends& capturing_backends() {
  static auto& only = *new CapturingBackends;
  return only;
}

}  // namespace

std::vector<c10::intrusive_ptr<Backend>> Backend::take_capturing() {
  const std::scoped_lock lock(capturing_backends().mutex);
  return std::exchange(capturing_backends().list, {});
}

detail::CudaWay Backend::way_of(const char* call, c10::Device device, bool is_message) {
  if (!device.is_cuda()) return detail::CudaWay::paused;
  const detail::CudaWay way = with_python_errors([&] {
    return detail::way_of(*group_->get(), call, device.index(), current_stream(device), is_message);
  });
  if (way != detail::CudaWay::captured) return way;
  auto self = c10::intrusive_ptr<Backend>::reclaim_copy(this);
  auto& [mutex, list] = capturing_backends();
  const std::scoped_lock lock(mutex);
  if (std::ranges::count(list, self) == 0) list.push_back(std::move(self));
  return way;
}

bool Backend::is_capturing(const char* call, c10::Device device) const {
  return device.is_cuda() && with_python_errors([&] {
                               return detail::way_of(*group_->get(), call, device.index(),
                                                     current_stream(device), false);
                             }) == detail::CudaWay::captured;
}

void Backend::check_replay(std::uint64_t changes) const {
  with_python_errors([&] {
    if (changes != changes_) {
      throw Error(Cause::closed, c10::str("a CUDA graph has calls of group \"", identity().name,
                                          "\" from before it was reconfigured. Capture it again."));
    }
    detail::raise_failure(*group_->get());
    if (!is_shut_down_) return;
    throw Error(Cause::closed, c10::str("a CUDA graph has calls of group \"", identity().name,
                                        "\", which has been destroyed"));
  });
}

void Backend::raise_if_unseen() const {
  const auto group = group_->if_joined();
  with_python_errors([&group] {
    if (group != nullptr && detail::has_unraised_failure(group.get()))
      detail::raise_failure(*group);
  });
}

void Backend::eagerConnectSingleDevice(at::Device device) {
  if (!device.is_cuda() || !device.has_index() || group_->is_empty()) return;
  const WithoutGil released;
  with_python_errors([&] {
    const auto group = group_->get();
    if (detail::is_stream_ordered(*group)) detail::bind_to_gpu(*group, device.index());
  });
}

// A group that also stands in for Gloo keeps a handle for each message of a batch on the CPU. Its
// CUDA batches are coalesced by sennit/torch/_batches.py.
bool Backend::supportsCoalescing() const {
  return identity().is_only_nccl() && detail::is_stream_ordered(*group_->get());
}

// It opens no context: a GPU that has none has no work to wait for.
void Backend::await_gpu_before(const c10d::BarrierOptions& barrier) {
  const std::shared_ptr<Group> held = group_->get();
  const Group& group = *held;
  std::optional<c10::Device> gpu;
  if (!barrier.device_ids.empty()) {
    gpu.emplace(at::kCUDA, static_cast<c10::DeviceIndex>(barrier.device_ids.front()));
  } else if (barrier.device && barrier.device->is_cuda() && barrier.device->has_index()) {
    gpu = barrier.device;
  }
  if (!detail::is_stream_ordered(group) || (!gpu && !identity().is_only_nccl())) return;
  if (const std::optional<c10::Device> own = own_gpu()) gpu = own;
  if (!gpu) gpu = current_gpu();
  const bool has_context = gpu && gpu->index() < at::detail::getCUDAHooks().deviceCount() &&
                           at::detail::getCUDAHooks().hasPrimaryContext(gpu->index());
  const DeferredHandlers deferred;  // the barrier has no place in the group's order yet
  with_python_errors([&] {
    detail::await_gpu(group, has_context ? gpu->index() : kHost,
                      has_context ? current_stream(*gpu) : nullptr);
  });
}

WorkPtr Backend::enqueue_message(const Call& call, int tag, detail::CudaWay way) {
  PostedMessage message{
      c10::make_intrusive<StreamWork>(info_of(call), call.type, call.inputs, call.outputs),
      call.peer, tag};
  {
    const std::scoped_lock lock(batch_mutex_);
    if (batching_ && errors_raised() == errors_before_batch_) {
      messages_.push_back(std::move(message));
      return {};
    }
  }
  enqueue_messages(std::span(&message, 1), false, way);
  return hand_out(std::move(message.work));
}

void Backend::enqueue_messages(std::span<const PostedMessage> posted, bool is_batch,
                               detail::CudaWay way) {
  TensorVector inputs;
  TensorVector outputs;
  std::vector<detail::Message> messages;
  const c10::Device device = posted.front().work->device();
  for (const auto& [work, peer, tag] : posted) {
    const Operands& operands = *work->operands();
    const bool is_send = operands.outputs.empty();
    if (work->device() != device) {
      Checks("a batch", *this).refuse("the tensors are on ", device, " and ", work->device());
    }
    is_send ? inputs.push_back(operands.inputs[0]) : outputs.push_back(operands.outputs[0]);
    messages.push_back({is_send, {}, peer, tag});
  }
  with_python_errors([&] {
    const std::shared_ptr<Group> held = group_->get();
    Group& group = *held;
    const auto enqueueing = std::make_shared<Enqueueing>(
        way, device,
        detail::stream_for(group, device.index(), is_batch ? nullptr : messages.data()));
    std::vector<Work> calls;
    enqueueing->run(inputs, outputs, false, true, [&](const Operands& plain, CallOptions options) {
      const auto* input = plain.inputs.begin();
      const auto* output = plain.outputs.begin();
      for (detail::Message& message : messages) {
        message.data = buffer_of(message.is_send ? *input++ : *output++);
      }
      if (is_batch) {
        calls = detail::batch(group, messages, options);
        return;
      }
      const auto& [is_send, data, peer, tag] = messages.front();
      const c10::IntArrayRef sizes = (is_send ? inputs : outputs).front().sizes();
      options.shape = {sizes.data(), sizes.size()};
      calls.push_back(is_send ? group.send(data, peer, tag, options)
                              : group.recv(data, peer, tag, options));
    });
    for (std::size_t i = 0; i < calls.size(); ++i) {
      posted[i].work->follow_enqueued(std::move(calls[i]), enqueueing);
    }
  });
}

}  // namespace sennit::adapter
