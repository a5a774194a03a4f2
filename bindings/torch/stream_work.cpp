#include "stream_work.hpp"

#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "interpreter.hpp"

namespace sennit::adapter {
namespace {

using detail::CudaWay;

c10::Stream current_on(c10::Device device) {
  return c10::impl::VirtualGuardImpl(at::kCUDA).getStream(device);
}

// torch's id for a stream that it did not make is the stream's address.
c10::Stream external_stream(c10::Device device, void* stream) {
  return c10::Stream(c10::Stream::UNSAFE, device, reinterpret_cast<c10::StreamId>(stream));
}

}  // namespace

void Shelf::clear() {
  std::vector<Operands> held;  // outlives the lock, since freeing a tensor may need the GIL
  const std::scoped_lock lock(mutex_);
  held.swap(held_);
}

Enqueueing::Enqueueing(CudaWay way, c10::Device device, void* own_stream)
    : way(way),
      caller(current_on(device)),
      stream(own_stream != nullptr ? external_stream(device, own_stream) : caller),
      end_(at::kCUDA) {}

void Enqueueing::run(Tensors inputs, Tensors outputs, bool copies_inputs, bool has_handle,
                     const Issue& issue) {
  if (stream != caller) {
    end_.record(caller);
    end_.block(stream);
    shelf_ = std::make_shared<Shelf>();
    shelf_->add(inputs, outputs);
  }
  const c10::StreamGuard guard(stream);
  const Operands plain = pack(inputs, outputs, copies_inputs);
  issue(plain, {.async = has_handle,
                .stream = current_stream(stream.device()),
                .keep_alive = shelf_,
                .on_given_stream = true});
  unpack(plain.outputs, outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (plain.outputs[i].is_same(outputs[i])) continue;
    unpacks_ = true;
    // Unpacking comes after the last mark, and so after the shelf has gone.
    if (stream != caller) outputs[i].record_stream(stream);
  }
  if (has_handle || (unpacks_ && way == CudaWay::blocking)) end_.record(stream);
}

void Enqueueing::wait() {
  if (!end_.was_marked_for_recording()) return;
  if (way == CudaWay::blocking) {
    if (unpacks_) detail::run_beside_captures([this] { end_.synchronize(); });
    return;
  }
  const c10::Stream current = current_on(stream.device());
  if (current != stream) end_.block(current);
  if (shelf_ && current == caller) shelf_->clear();
}

bool Enqueueing::is_unpacked() const {
  bool has_passed = true;
  if (unpacks_ && way != CudaWay::captured) {
    detail::run_beside_captures([&] { has_passed = end_.query(); });
  }
  return has_passed;
}

// Having destroyed an event, torch sets the device that was current before, which opens a context
// there. On a helper thread that is GPU 0.
StreamWork::~StreamWork() {
  try {
    const c10::DeviceGuard on_gpu(device());
    completed_.reset();
    enqueueing_.reset();
  } catch (const std::exception&) {
    return;  // the driver is shutting down
  }
}

// The future is completed now, so that it stands for this call alone and not for later ones on the
// same stream.
void StreamWork::follow_enqueued(sennit::Work call, std::shared_ptr<Enqueueing> enqueueing) {
  enqueueing_ = std::move(enqueueing);
  completed_ = future_of_tensors(device());
  const c10::StreamGuard guard(enqueueing_->stream);
  completed_->markCompleted(results());
  follow(std::move(call));
}

bool StreamWork::isCompleted() { return CallWork::isCompleted() && enqueueing_->is_unpacked(); }

int StreamWork::sourceRank() const {
  if (enqueueing_->way == CudaWay::captured) {
    raise(Error(Cause::invalid_argument, "a captured recv has no source that the host could know"));
  }
  const WithoutGil released;
  await(kNoTimeout);
  return CallWork::sourceRank();
}

std::vector<Tensor> StreamWork::result() {
  if (const std::exception_ptr error = exception()) raise(error);
  return results();
}

bool StreamWork::wait(std::chrono::milliseconds timeout) {
  note_wait();
  const bool blocks_host = enqueueing_->way == CudaWay::blocking;
  if (blocks_host || timeout != kNoTimeout) await(timeout);
  with_python_errors([&] {
    // The current stream waits even if this raises, since a failed call still writes its outputs.
    if (!blocks_host) enqueueing_->wait();
    if (const std::shared_ptr<Group> own = group()) detail::raise_failure(*own);
    expect();
    if (blocks_host) enqueueing_->wait();
  });
  c10d::Work::synchronize();  // NOLINT(bugprone-parent-virtual-call): the override is this wait
  return true;
}

FuturePtr StreamWork::getFuture() {
  std::exception_ptr error = exception();
  try {
    if (enqueueing_->way == CudaWay::ordered) expect();
  } catch (const Error&) {
    error = to_python(std::current_exception());
  }
  if (!error) return completed_;
  FuturePtr failed = future_of_tensors(device());
  failed->setError(error);
  return failed;
}

FuturePtr StreamWork::getFutureResult() {
  auto future = c10::make_intrusive<c10::ivalue::Future>(c10::IntType::get());
  on_completion([future](const std::exception_ptr& error) {
    using enum c10d::WorkResult;
    future->markCompleted(static_cast<std::int64_t>(error ? COMM_ERROR : SUCCESS));
  });
  return future;
}

}  // namespace sennit::adapter
