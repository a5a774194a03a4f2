#include "work.hpp"

#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "backward.hpp"
#include "interpreter.hpp"

namespace sennit::adapter {

FuturePtr future_of_tensors(c10::Device device) {
  std::vector<c10::Device> gpus(device.is_cuda() ? 1 : 0, device);
  return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::move(gpus));
}

FuturePtr BasicWork::getFutureResult() {
  const auto verdict = [](c10::ivalue::Future& call) {
    using enum c10d::WorkResult;
    return c10::IValue(static_cast<std::int64_t>(call.hasError() ? COMM_ERROR : SUCCESS));
  };
  return getFuture()->then(verdict, c10::IntType::get());
}

CallWork::CallWork(CallInfo info, c10d::OpType type, Tensors inputs, Tensors outputs)
    : BasicWork(info.rank, type, info.event.empty() ? nullptr : info.event.c_str(),
                info.event.empty() ? std::nullopt
                                   : std::optional((inputs.empty() ? outputs : inputs).vec())),
      info_(std::move(info)),
      operands_(std::make_shared<Operands>(inputs, outputs)),
      issued_at_(info_.timed ? Clock::now() : Clock::time_point()) {}

c10::intrusive_ptr<CallWork> CallWork::self() {
  return c10::intrusive_ptr<CallWork>::reclaim_copy(this);
}

const std::shared_ptr<Operands>& CallWork::aliases() {
  if (!aliases_) aliases_ = std::make_shared<Operands>(aliases_of(*operands_));
  return aliases_;
}

void CallWork::follow(sennit::Work call, std::shared_ptr<Operands> stand_ins) {
  call_ = std::move(call);
  stand_ins_ = std::move(stand_ins);
  if (stand_ins_) aliases();
  if (!needs_settling()) return;
  detail::on_completion(call_, [work = self()](const auto&) { work->conclude(); });
}

void CallWork::conclude() {
  if (settle() || !info_.hook) return;
  info_.hook(std::make_shared<c10d::WorkInfo>(opType_, info_.number, issued_at_, ended_at_,
                                              ended_at_ - issued_at_));
}

std::exception_ptr CallWork::settle() {
  if (!needs_settling()) return call_.error();
  // Whoever holds the lock may need the GIL, to unpack into a subclass or to end a traced event.
  const WithoutGil released;
  const std::scoped_lock lock(settling_);
  if (!std::exchange(settled_, true)) {
    std::exception_ptr error = call_.error();
    try {
      if (!error && stand_ins_) {
        run_aside(device(), [this] { unpack(stand_ins_->outputs, aliases_->outputs); });
      }
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    if (info_.timed) {
      const std::scoped_lock guard(mutex_);
      ended_at_ = Clock::now();
    }
    if (info_.recorded) record_end(*info_.recorded, !error);
    finish(error);
  }
  return c10d::Work::exception();
}

bool CallWork::isCompleted() {
  if (!call_.done()) return false;
  settle();
  return true;
}

std::exception_ptr CallWork::exception() const {
  const std::exception_ptr error = call_.error();
  return to_python(error ? error : c10d::Work::exception());
}

int CallWork::sourceRank() const {
  if (opType_ != c10d::OpType::RECV && opType_ != c10d::OpType::RECVANYSOURCE) {
    raise(Error(Cause::invalid_argument, "only a recv has a source"));
  }
  if (!call_.done()) raise(Error(Cause::still_pending, "wait() for a recv before its source"));
  return call_.source();
}

std::vector<Tensor> CallWork::result() {
  if (!call_.done()) raise(Error(Cause::still_pending, "wait() for a call before its result"));
  if (const std::exception_ptr error = settle()) raise(error);
  return results();
}

std::vector<Tensor> CallWork::results() const {
  return Tensors(operands_->outputs.empty() ? operands_->inputs : operands_->outputs).vec();
}

float CallWork::getDuration() const {
  if (!info_.timed) {
    raise(Error(Cause::invalid_argument,
                "call _enable_collectives_timing() on the group before the call that is timed"));
  }
  if (!call_.done()) raise(Error(Cause::still_pending, "wait() for a call before its duration"));
  const std::scoped_lock lock(mutex_);
  const Clock::time_point end = ended_at_ == Clock::time_point() ? Clock::now() : ended_at_;
  return std::chrono::duration<float, std::milli>(end - issued_at_).count();
}

void CallWork::note_wait() const {
  if (info_.profiled) profile_wait(*info_.profiled, info_.number);
}

void CallWork::await(std::chrono::milliseconds timeout) const {
  try {
    timeout == kNoTimeout ? detail::wait_on_host(call_) : detail::wait_on_host(call_, timeout);
  } catch (const Error& error) {
    if (!call_.done() || error.cause() == Cause::still_pending) raise(error);
  }
}

bool CallWork::wait(std::chrono::milliseconds timeout) {
  note_wait();
  await(timeout);
  const std::exception_ptr error = settle();
  // Callbacks attached in C++ must run in the call's place, so only its completion hook may
  // complete the future.
  FuturePtr future;
  {
    const std::scoped_lock lock(mutex_);
    future = future_;
  }
  if (future) future->wait();
  park_if_exiting();
  if (error) raise(error);
  c10d::Work::synchronize();  // NOLINT(bugprone-parent-virtual-call): the override is this wait
  return true;
}

// The other ranks cannot finish the call without this one, so the whole group fails.
void CallWork::abort() {
  const WithoutGil released;
  const std::shared_ptr<Group> group = info_.group.lock();
  if (group && !call_.done()) group->abort();
}

std::optional<c10::Device> CallWork::gpu_for_callbacks() const {
  if (device().is_cuda()) return std::nullopt;
  return info_.gpu || opType_ != c10d::OpType::BARRIER ? info_.gpu : current_gpu();
}

Anchor CallWork::anchor() const {
  if (device().is_cuda()) return {{detail::position_of(call_)}, {device()}, device()};
  return {{detail::position_of(call_)}, {}, gpu_for_callbacks()};
}

FuturePtr CallWork::getFuture() {
  std::unique_lock lock(mutex_);
  if (future_) return future_;
  FuturePtr future = future_ = future_of_tensors(device());
  lock.unlock();
  detail::on_completion(call_, [work = self(), future, gpu = gpu_for_callbacks()](const auto&) {
    const std::exception_ptr error = work->settle();
    // The future notes the current device and stream, which on a helper thread are GPU 0's.
    const c10::OptionalDeviceGuard on_gpu(gpu);
    const c10::OptionalStreamGuard guard(side_stream(work->device()));
    error ? future->setError(to_python(error)) : future->markCompleted(work->result());
  });
  // torch's wait for a future ignores Ctrl-C, is unknown to the watch, and does not drive the
  // links. DDP is certain to wait for this future, so it is made to wait for the call first.
  if (!call_.done() && is_in_ddp_hook()) {
    before_ddp_waits(device(), [work = self()] { work->await(kNoTimeout); });
  }
  return future;
}

Anchor BatchWork::anchor() const {
  Anchor all;
  for (const CallWorkPtr& work : works_) {
    const Anchor part = work->anchor();
    all.positions.push_back(part.positions.front());
    if (!all.devices.empty()) continue;
    all.devices = part.devices;
    all.current_gpu = part.current_gpu;
  }
  return all;
}

bool BatchWork::isCompleted() {
  return std::ranges::all_of(works_, [](const CallWorkPtr& work) { return work->isCompleted(); });
}

std::exception_ptr BatchWork::exception() const {
  for (const CallWorkPtr& work : works_) {
    if (std::exception_ptr error = work->exception()) return error;
  }
  return nullptr;
}

std::vector<Tensor> BatchWork::result() {
  std::vector<Tensor> tensors;
  for (const CallWorkPtr& work : works_)
    std::ranges::move(work->result(), std::back_inserter(tensors));
  return tensors;
}

bool BatchWork::wait(std::chrono::milliseconds timeout) {
  for (const CallWorkPtr& work : works_) work->wait(timeout);
  return true;
}

void BatchWork::abort() {
  for (const CallWorkPtr& work : works_) work->abort();
}

FuturePtr BatchWork::getFuture() {
  c10::List<FuturePtr> futures(c10::FutureType::create(c10::ListType::ofTensors()));
  for (const CallWorkPtr& work : works_) futures.push_back(work->getFuture());
  const auto on_gpu = std::ranges::find_if(works_, [](auto& w) { return w->device().is_cuda(); });
  const c10::Device device = on_gpu != works_.end() ? (*on_gpu)->device() : at::kCPU;
  std::optional<c10::Stream> stream = side_stream(device);
  for (const CallWorkPtr& work : works_) {
    if (const auto own = work->stream_of_result()) stream = own;
  }
  FuturePtr future = future_of_tensors(device);
  c10::collectAll(futures)->addCallback([batch = c10::intrusive_ptr<BatchWork>::reclaim_copy(this),
                                         future, stream](auto& all) {
    const c10::OptionalStreamGuard guard(stream);
    all.hasError() ? future->setError(all.exception_ptr()) : future->markCompleted(batch->result());
  });
  return future;
}

}  // namespace sennit::adapter
