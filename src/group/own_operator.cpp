#include "group/own_operator.hpp"

#include "collectives/collectives.hpp"
#include "collectives/scan_steps.hpp"
#include "group/member.hpp"
#include "group/perform.hpp"
#include "runtime/thread.hpp"

namespace sennit {
namespace {

using Operand = std::vector<std::byte>;

// One call of the operator. It owns its operands, since a helper may go on with them after the
// collective has failed. The engine's lock guards the rest.
struct Evaluation {
  Operand low;
  Operand high;
  Call* waiter;  // null once either side has ended
  std::exception_ptr thrown{};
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

  // Leaves the reduction in rank 0's `value`.
  Task reduce_to_first(Operand& value) {
    Operand& other = call_.new_buffer();
    for (int bit = 1; bit < size_; bit *= 2) {
      if ((rank_ & bit) != 0) co_return call_.stream(rank_ - bit, value);
      if (rank_ + bit >= size_) continue;
      other.resize(value.size());
      call_.receive(rank_ + bit, other);
      co_await call_.received();
      co_await combine(value, std::move(value), std::exchange(other, {}));
    }
  }

  Task scan(Operand& prefix) {
    Operand& total = call_.new_buffer() = prefix;
    Operand& other = call_.new_buffer();
    for (int bit = 1; bit < size_; bit *= 2) {
      const ScanStep step(rank_, size_, bit);
      other.resize(prefix.size());
      if (step.sends) call_.stream(step.partner, total);
      if (step.receives()) call_.receive(step.partner, other);
      co_await call_.received();
      co_await call_.sent();
      if (step.is_right) co_await combine(prefix, other, std::move(prefix));
      if (!step.needs_total) continue;
      co_await combine(total, step.is_right ? other : total, step.is_right ? total : other);
    }
  }

  // Every rank gets the others' inputs for its part, and reduces them itself.
  Task reduce_scatter(const ConstShares& input, Operand& value) {
    std::vector<Operand*> terms;
    std::vector<Buffer> places;
    for (int rank = 0; rank < size_; ++rank) {
      terms.push_back(rank == 0 ? &value : &call_.new_buffer());
      terms.back()->resize(input[rank_].size());
      places.emplace_back(Bytes(*terms.back()));
    }
    const Shares output(places);
    co_await all_to_all(call_, input, output);
    for (std::size_t bit = 1; bit < terms.size(); bit *= 2) {
      for (std::size_t low = 0; low + bit < terms.size(); low += 2 * bit) {
        co_await combine(*terms[low], std::move(*terms[low]), std::move(*terms[low + bit]));
      }
    }
  }

 private:
  Task combine(Operand& result, Operand low, Operand high) {
    result.clear();
    if (low.empty()) co_return;
    running_ = std::make_shared<Evaluation>(Evaluation{std::move(low), std::move(high), &call_});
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
    result = std::move(running_->low);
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
  Operand& value = call.new_buffer();
  if (kind == Kind::reduce_scatter) {
    co_await reduction.reduce_scatter(round.input, value);
  } else {
    value.assign(round.input[rank].begin(), round.input[rank].end());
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
