#include "calls.hpp"

#include <algorithm>
#include <cmath>

namespace sennit::python {

std::chrono::milliseconds timeout_from(double seconds) {
  if (std::isnan(seconds) || seconds < 0) {
    throw Error(Cause::invalid_argument, "a timeout must be a number of seconds, and not negative");
  }
  constexpr double kCentury = 100 * 365 * 86400.0;
  const std::chrono::duration<double> bounded(std::min(seconds, kCentury));
  return std::chrono::ceil<std::chrono::milliseconds>(bounded);
}

Pending::~Pending() {
  if (!arguments_) return;
  try {
    without_gil([this] {
      // Dropping a Work does not cancel its call, so its outputs must still be written.
      if (arguments_->has_host_copies()) {
        detail::on_completion(work_, [arguments = arguments_](const std::exception_ptr& error) {
          if (!error) arguments->unpack();
        });
      }
      work_ = {};
    });
  } catch (const std::exception&) {
    return;  // in a forked child, where the call belongs to the parent
  }
}

bool Pending::done() {
  if (!work_.done()) return false;
  if (work_.error() || !arguments_) return true;
  unpack();
  return arguments_->copy_back();
}

void Pending::wait(std::optional<double> timeout) {
  const auto limit = timeout ? timeout_from(*timeout) : std::chrono::milliseconds::max();
  if (work_.done()) {
    work_.wait();
  } else {
    without_gil([&] { work_.wait(limit); });
  }
  if (!arguments_) return;
  unpack();
  arguments_->finish_copying_back(limit);
}

std::optional<int> Pending::source() {
  if (!done() || work_.source() < 0) return std::nullopt;
  return work_.source();
}

std::optional<std::int64_t> Pending::tag() {
  return source() ? std::optional(work_.tag()) : std::nullopt;
}

std::size_t Pending::wait_any(const std::vector<Pending*>& calls, std::optional<double> timeout) {
  const auto limit = timeout ? timeout_from(*timeout) : std::chrono::milliseconds::max();
  std::vector<const Work*> works;
  works.reserve(calls.size());
  for (const Pending* call : calls) works.push_back(&call->work_);
  std::size_t index = 0;
  without_gil([&] { index = detail::wait_any(works, limit); });
  if (!works[index]->error()) calls[index]->wait(std::nullopt);  // which completes its outputs
  return index;
}

void Pending::unpack() {
  if (arguments_->has_host_copies()) without_gil([this] { arguments_->unpack(); });
}

Caller::Caller(const std::function<Group()>& join) {
  const auto close = [](const Group* group) {
    if (PyGILState_GetThisThreadState() == nullptr) return delete group;
    // The stable ABI cannot tell whether this thread has the GIL, but can take it in either case.
    const GilGuard gil;
    gil ? without_gil([group] { delete group; }) : delete group;
  };
  without_gil([&] { group_ = {new Group(join()), close}; });
}

// An earlier call may yet write what this call reads, so the inputs are copied only once the
// earlier calls have finished.
Pending Caller::collective(std::shared_ptr<Arguments> arguments, bool async, Call call) {
  const bool has_device_copies = arguments->has_device_copies();
  if (!has_device_copies && !arguments->has_host_copies()) {
    return at_once(std::move(arguments), async, call);
  }
  CallOptions check = arguments->options();
  check.only_check = true;
  without_gil([&] { call(*group_, check); });
  // Only an array's own library can copy it on a GPU, and that must happen on this thread.
  if (async && !has_device_copies) return enqueue(std::move(arguments), std::move(call), false);
  bool is_busy = false;
  without_gil([&] { is_busy = detail::is_busy(*group_, arguments->device()); });
  if (is_busy && !has_device_copies) {
    // The call is queued before the wait, so that a call made by a signal handler comes after it.
    Pending pending = enqueue(std::move(arguments), std::move(call), true);
    pending.wait(std::nullopt);
    return pending;
  }
  if (is_busy) without_gil([&] { detail::await_turn(*group_, arguments->device()); });
  arguments->copy_again();
  const bool may_return = async && !arguments->writes_device_copies();
  return at_once(std::move(arguments), may_return, call);
}

Pending Caller::enqueue(std::shared_ptr<Arguments> arguments, Call call, bool is_awaited) {
  Work work;
  without_gil([&] {
    work = detail::enqueue(
        *group_,
        [group = group_, arguments, call = std::move(call)] {
          arguments->pack();
          call(*group, arguments->options());
          arguments->unpack();
        },
        kHost, nullptr, is_awaited);
  });
  return Pending(std::move(work), std::move(arguments), group_);
}

Pending Caller::at_once(std::shared_ptr<Arguments> arguments, bool async, const Call& call) {
  CallOptions options = arguments->options();
  options.async = async;
  if (async) options.keep_alive = arguments;
  Work work;
  without_gil([&] {
    arguments->pack();
    work = call(*group_, options);
    if (!async) arguments->unpack();
  });
  if (async) return Pending(std::move(work), std::move(arguments), group_);
  arguments->finish_copying_back();
  return Pending(std::move(work));
}

}  // namespace sennit::python
