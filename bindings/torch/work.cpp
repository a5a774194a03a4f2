#include "work.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "interpreter.hpp"

namespace sennit::adapter {
namespace {

FuturePtr future_of_tensors() {
  return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
}

}  // namespace

FuturePtr BasicWork::getFutureResult() {
  const auto verdict = [](c10::ivalue::Future& call) {
    using enum c10d::WorkResult;
    return c10::IValue(static_cast<std::int64_t>(call.hasError() ? COMM_ERROR : SUCCESS));
  };
  return getFuture()->then(verdict, c10::IntType::get());
}

CallWork::CallWork(int rank, c10d::OpType type, const char* event, Tensors inputs, Tensors outputs)
    : BasicWork(rank, type, event,
                event == nullptr ? std::nullopt
                                 : std::optional((inputs.empty() ? outputs : inputs).vec())),
      operands_(std::make_shared<Operands>(inputs, outputs)),
      profiled_(event != nullptr) {}

c10::intrusive_ptr<CallWork> CallWork::self() {
  return c10::intrusive_ptr<CallWork>::reclaim_copy(this);
}

void CallWork::follow(sennit::Work call, std::shared_ptr<Operands> stand_ins) {
  call_ = std::move(call);
  stand_ins_ = std::move(stand_ins);
  if (stand_ins_ || profiled_) call_.then([work = self()](const auto&) { work->settle(); });
}

std::exception_ptr CallWork::settle() {
  if (!stand_ins_ && !profiled_) return call_.error();
  // Whoever holds the lock may need the GIL, to unpack into a subclass or to end a traced event.
  const WithoutGil released;
  const std::scoped_lock lock(settling_);
  if (!std::exchange(settled_, true)) {
    std::exception_ptr error = call_.error();
    try {
      if (!error && stand_ins_) unpack(stand_ins_->outputs, operands_->outputs);
    } catch (const std::exception&) {
      error = std::current_exception();
    }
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
  return Tensors(operands_->outputs.empty() ? operands_->inputs : operands_->outputs).vec();
}

bool CallWork::wait(std::chrono::milliseconds timeout) {
  try {
    timeout == kNoTimeout ? call_.wait() : call_.wait(timeout);
  } catch (const Error& error) {
    if (!call_.done() || error.cause() == Cause::still_pending) raise(error);
  }
  const std::exception_ptr error = settle();
  // The future's callbacks must run in the call's turn, so only its own callback may complete it.
  FuturePtr future;
  {
    const std::scoped_lock lock(mutex_);
    future = future_;
  }
  if (future) future->wait();
  if (error) raise(error);
  synchronize();
  return true;
}

FuturePtr CallWork::getFuture() {
  std::unique_lock lock(mutex_);
  if (future_) return future_;
  FuturePtr future = future_ = future_of_tensors();
  lock.unlock();
  call_.then([work = self(), future](const auto&) {
    const std::exception_ptr error = work->settle();
    error ? future->setError(to_python(error)) : future->markCompleted(work->result());
  });
  return future;
}

bool BatchWork::isCompleted() {
  return std::ranges::all_of(works_, [](const WorkPtr& work) { return work->isCompleted(); });
}

std::exception_ptr BatchWork::exception() const {
  for (const WorkPtr& work : works_) {
    if (std::exception_ptr error = work->exception()) return error;
  }
  return nullptr;
}

std::vector<Tensor> BatchWork::result() {
  std::vector<Tensor> tensors;
  for (const WorkPtr& work : works_) std::ranges::move(work->result(), std::back_inserter(tensors));
  return tensors;
}

bool BatchWork::wait(std::chrono::milliseconds timeout) {
  for (const WorkPtr& work : works_) work->wait(timeout);
  return true;
}

FuturePtr BatchWork::getFuture() {
  c10::List<FuturePtr> futures(c10::FutureType::create(c10::ListType::ofTensors()));
  for (const WorkPtr& work : works_) futures.push_back(work->getFuture());
  const auto collect = [batch = c10::intrusive_ptr<BatchWork>::reclaim_copy(this)](auto& all) {
    if (all.hasError()) std::rethrow_exception(all.exception_ptr());
    return c10::IValue(batch->result());
  };
  return c10::collectAll(futures)->then(collect, c10::ListType::ofTensors());
}

}  // namespace sennit::adapter
