#include "sennit/work.hpp"

#include "group/member.hpp"

namespace sennit {

Work::Work(Work&& other) noexcept
    : operation_(std::exchange(other.operation_, nullptr)), source_(other.source_) {}

Work& Work::operator=(Work&& other) noexcept {
  Work taken(std::move(other));
  std::swap(operation_, taken.operation_);
  source_ = taken.source_;
  return *this;
}

void Work::release() noexcept {
  if (operation_->member.process().is_inherited()) return;
  if (!done()) {
    // Once it is abandoned it may end, and let go of the member, at any moment.
    const std::shared_ptr<Member> owner = operation_->background->owner;
    if (!owner->abandon(*operation_)) return;
  }
  delete operation_;
}

bool Work::done() const {
  // Pairs with Member::finish().
  return operation_ == nullptr || operation_->done.load(std::memory_order_acquire);
}

std::exception_ptr Work::error() const {
  return operation_ != nullptr && done() ? operation_->error : nullptr;
}

int Work::source() const { return operation_ != nullptr && done() ? operation_->source : source_; }

void Work::wait() { wait(std::chrono::milliseconds::max()); }

void Work::wait(std::chrono::milliseconds timeout) {
  if (!done()) {
    Member& member = operation_->member;
    member.check_not_inherited();
    if (!member.wait(*operation_, bounded(std::max(timeout, 0ms)))) {
      throw Error(Cause::still_pending,
                  concat("the wait's timeout of ", seconds_text(timeout),
                         " ran out. Still pending: ", member.describe_pending(*operation_)));
    }
  }
  if (const std::exception_ptr failure = error()) {
    operation_->member.note_error();
    std::rethrow_exception(failure);
  }
}

void Work::then(std::function<void(std::exception_ptr)> callback) {
  if (!done()) {
    operation_->member.check_not_inherited();
    if (operation_->member.add_callback(*operation_, callback)) return;
  }
  callback(error());
}

}  // namespace sennit
