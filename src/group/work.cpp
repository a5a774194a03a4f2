#include "sennit/work.hpp"

#include "base/limits.hpp"
#include "cuda/call_context.hpp"
#include "cuda/streams.hpp"
#include "group/member.hpp"
#include "sennit/detail.hpp"

namespace sennit {
namespace {

bool has_ended(const Operation* operation) {
  return operation == nullptr || operation->has_ended();
}

}  // namespace

Work::Work(Work&& other) noexcept
    : operation_(std::exchange(other.operation_, nullptr)),
      source_(other.source_),
      tag_(other.tag_) {}

Work& Work::operator=(Work&& other) noexcept {
  Work taken(std::move(other));
  std::swap(operation_, taken.operation_);
  source_ = taken.source_;
  tag_ = taken.tag_;
  return *this;
}

void Work::release() noexcept {
  if (operation_->member.process().is_inherited()) return;
  if (!has_ended(operation_)) {
    // An abandoned call may be destroyed at any moment, and the member must outlive the unlock.
    const std::shared_ptr<Member> owner = operation_->background.owner;
    if (!operation_->abandon()) return;
  }
  delete operation_;
}

bool Work::done() const {
  if (has_ended(operation_)) return true;
  operation_->is_polled.store(true, std::memory_order_relaxed);
  return false;
}

std::exception_ptr Work::error() const {
  return operation_ != nullptr && has_ended(operation_) ? operation_->error : nullptr;
}

int Work::source() const {
  return operation_ != nullptr && has_ended(operation_) ? operation_->source : source_;
}

std::int64_t Work::tag() const {
  return operation_ != nullptr && has_ended(operation_) ? operation_->tag : tag_;
}

void Work::wait() { wait(std::chrono::milliseconds::max()); }

void Work::wait(std::chrono::milliseconds timeout) {
  if (operation_ == nullptr) return;
  const cuda::StreamEnd* end = operation_->background.stream_end.get();
  if (end == nullptr || end->blocks_host) return detail::wait_on_host(*this, timeout);
  // In stream order the host waits only if it is given a timeout.
  if (timeout != std::chrono::milliseconds::max() || error()) detail::wait_on_host(*this, timeout);
  operation_->member.check_not_inherited();
  operation_->is_expected.store(true, std::memory_order_relaxed);
  end->order_caller();
  operation_->member.raise_failure();
}

void detail::wait_on_host(const Work& work, std::chrono::milliseconds timeout) {
  Operation* operation = Operation::of(work);
  if (!has_ended(operation)) {
    operation->member.check_not_inherited();
    // Any timeout but max() is kept below kForever, so that even a very long one extends a send's
    // or a receive's own timeout.
    const bool has_timeout = timeout != std::chrono::milliseconds::max();
    if (!operation->wait(has_timeout ? std::min(bounded(timeout), kForever - 1s) : kForever)) {
      throw Error(Cause::still_pending,
                  concat("the wait's timeout of ", seconds_text(timeout),
                         " ran out. Still pending: ", operation->describe_pending()));
    }
  }
  if (const std::exception_ptr failure = work.error()) {
    operation->member.note_error();
    // The GPU may have yet to poison the outputs. An error of the driver's must not hide the
    // call's.
    const cuda::StreamEnd* end = operation->background.stream_end.get();
    if (end != nullptr && !operation->member.process().is_inherited()) {
      cuda::error_message_of([end] { end->order_caller(); });
    }
    std::rethrow_exception(failure);
  }
}

}  // namespace sennit
