#include "group/own_operator.hpp"

#include "collectives/collectives.hpp"
#include "collectives/scan_steps.hpp"
#include "group/member.hpp"
#include "group/perform.hpp"
#include "runtime/thread.hpp"

namespace sennit {
namespace {

// One call of the operator. It has copies of the operands, since a helper may go on with them after
// the collective has failed. The engine's lock guards the other fields.
struct Evaluation {
  Evaluation(std::size_t size, Call& call)
      : memory(std::make_unique_for_overwrite<detail::Object::Memory>(2 * size)),
        low(memory.get(), size),
        high(memory.get() + size, size),
        waiter(&call) {}

  std::unique_ptr<detail::Object::Memory> memory;
  Bytes low;
  Bytes high;
  Call* waiter;  // null once either side has ended
  std::exception_ptr thrown;
};

class OwnReduction {
 public:
  OwnReduction(Call& call, const detail::Operator& function, Member& member)
      : call_(call), function_(function), member_(member) {}
  OwnReduction(const OwnReduction&) = delete;
  OwnReduction& operator=(const OwnReduction&) = delete;
  ~OwnReduction() {
    if (running_) running_->waiter = nullptr;
  }

  [[nodiscard]] FramePool& frames() const { return call_.frames(); }
  [[nodiscard]] Bytes scratch(std::size_t size) const {
    return {call_.allocate_scratch(size), size};
  }

  // Leaves the reduction in rank 0's `value`.
  Task reduce_to_first(Bytes value) {
    const Bytes other = scratch(value.size());
    for (int bit = 1; bit < size_; bit *= 2) {
      if ((rank_ & bit) != 0) co_return call_.stream(rank_ - bit, value);
      if (rank_ + bit >= size_) continue;
      call_.receive(rank_ + bit, other);
      co_await call_.received();
      co_await combine(value, value, other);
    }
  }

  Task scan(Bytes prefix) {
    const Bytes total = scratch(prefix.size());
    const Bytes other = scratch(prefix.size());
    co_await call_.copy(total, prefix);
    for (int bit = 1; bit < size_; bit *= 2) {
      const ScanStep step(rank_, size_, bit);
      if (step.sends) call_.stream(step.partner, total);
      if (step.receives()) call_.receive(step.partner, other);
      co_await call_.received();
      co_await call_.sent();
      if (step.is_right) co_await combine(prefix, other, prefix);
      if (!step.needs_total) continue;
      co_await combine(total, step.is_right ? other : total, step.is_right ? total : other);
    }
  }

  // Every rank gets the others' inputs for its part, and reduces them itself.
  Task reduce_scatter(const ConstShares& input, Bytes value) {
    const Shares terms(scratch(value.size() * std::size_t(size_)), value.size());
    co_await all_to_all(call_, input, terms);
    for (int bit = 1; bit < size_; bit *= 2) {
      for (int low = 0; low + bit < size_; low += 2 * bit) {
        co_await combine(terms[low], terms[low], terms[low + bit]);
      }
    }
    co_await call_.copy(value, terms[0]);
  }

 private:
  Task combine(Bytes result, ConstBytes low, ConstBytes high) {
    if (result.empty()) co_return;
    running_ = std::make_shared<Evaluation>(result.size(), call_);
    co_await call_.copy(running_->low, low);
    co_await call_.copy(running_->high, high);
    member_.process().require_helper();
    run_on_helper([evaluation = running_, code = function_.combine,
                   member = member_.shared_from_this()] {
      std::exception_ptr thrown = thrown_by([&] { (*code)(evaluation->low, evaluation->high); });
      const Engine::Guard guard(member->engine());
      evaluation->thrown = std::move(thrown);
      if (Call* waiter = std::exchange(evaluation->waiter, nullptr)) waiter->wake();
    });
    while (running_->waiter != nullptr) co_await call_.sleep();
    if (running_->thrown) std::rethrow_exception(running_->thrown);
    co_await call_.copy(result, running_->low);
  }

  Call& call_;
  const detail::Operator& function_;
  Member& member_;
  int rank_ = call_.layout.rank();
  int size_ = call_.layout.size();
  std::shared_ptr<Evaluation> running_;
};

}  // namespace

Task perform_with_operator(Call& call, const Request& request, const detail::Operator& function,
                           Member& member) {
  const Kind kind = request.signature.kind;
  const int rank = call.layout.rank();
  const int root = request.signature.root;
  const Round round = round_of(request, call.layout.size());
  const Bytes output = round.output[rank];
  OwnReduction reduction(call, function, member);
  const Bytes value = reduction.scratch(output.size());
  if (kind == Kind::reduce_scatter) {
    co_await reduction.reduce_scatter(round.input, value);
  } else {
    co_await call.copy(value, round.input[rank]);
    Task task = kind == Kind::scan ? reduction.scan(value) : reduction.reduce_to_first(value);
    co_await task;
  }
  co_await call.sent();
  if (kind == Kind::reduce && root != 0) {
    if (rank == 0) call.stream(root, value);
    if (rank == root) call.receive(0, value);
    co_await call.received();
  }
  Task last = kind == Kind::all_reduce ? broadcast(call, value, 0) : barrier(call);
  co_await last;
  if (kind != Kind::reduce || rank == root) co_await call.copy(output, value);
  co_await call.sent();
  co_await call.delivered();
}

}  // namespace sennit
