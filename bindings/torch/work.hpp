// The handles that torch gets for calls: waiting, results, futures and profiler events.
#pragma once

#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

#include "sennit/work.hpp"
#include "tensors.hpp"

namespace sennit::adapter {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

// What the two kinds of handle have in common.
class BasicWork : public c10d::Work {
 public:
  using c10d::Work::Work;

  bool isSuccess() const override { return !exception(); }
  FuturePtr getFutureResult() override;
};

// One call.
class CallWork final : public BasicWork {
 public:
  // With an `event`, opens a profiler event of that name, which ends when the call does.
  CallWork(int rank, c10d::OpType type, const char* event, Tensors inputs, Tensors outputs);

  // For the call to keep alive.
  const std::shared_ptr<Operands>& operands() const { return operands_; }
  // Takes the call's handle, before this object is shared. If the call writes `stand_ins` in place
  // of the outputs, it counts as complete only once they are unpacked.
  void follow(sennit::Work call, std::shared_ptr<Operands> stand_ins = nullptr);

  bool isCompleted() override;
  std::exception_ptr exception() const override;
  int sourceRank() const override;
  // The outputs, or the inputs if the call writes nothing on this rank.
  std::vector<Tensor> result() override;
  bool wait(std::chrono::milliseconds timeout) override;
  FuturePtr getFuture() override;

 private:
  // Does what is left to do once the call has ended, and returns the outcome. The first of any
  // number of threads does the work, so a waiter never depends on a callback's turn.
  std::exception_ptr settle();
  c10::intrusive_ptr<CallWork> self();

  std::shared_ptr<Operands> operands_;
  std::shared_ptr<Operands> stand_ins_;
  sennit::Work call_;
  bool profiled_;
  std::mutex settling_;
  bool settled_ = false;  // guarded by settling_
  FuturePtr future_;      // guarded by mutex_; null until it is taken
};

// The calls between startCoalescing and endCoalescing.
class BatchWork final : public BasicWork {
 public:
  BatchWork(int rank, std::vector<WorkPtr> works)
      : BasicWork(rank, c10d::OpType::COALESCED), works_(std::move(works)) {}

  bool isCompleted() override;
  std::exception_ptr exception() const override;
  std::vector<Tensor> result() override;
  bool wait(std::chrono::milliseconds timeout) override;
  FuturePtr getFuture() override;

 private:
  std::vector<WorkPtr> works_;
};

}  // namespace sennit::adapter
