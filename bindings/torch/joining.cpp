#include "joining.hpp"

#include <optional>
#include <thread>
#include <utility>

#include "interpreter.hpp"
#include "sennit/detail.hpp"
#include "store.hpp"

namespace sennit::adapter {
namespace {

using namespace std::chrono_literals;

// How long a lazy join waits before it returns. Members that make a group at about the same time
// have joined it by then. So mistakes are still reported where they are made, and a program that
// makes many groups starts one thread at a time.
constexpr std::chrono::milliseconds kEagerTime = 1s;
constexpr std::chrono::milliseconds kStoppingTime = 2s;
constexpr std::chrono::milliseconds kInterruptPeriod = 50ms;

// On a thread that joins lazily or has a Stoppable, points to its handle's stop flag.
thread_local const std::atomic<bool>* joining_is_stopped = nullptr;

void check_stopped() {
  if (joining_is_stopped != nullptr && *joining_is_stopped) {
    throw Error(Cause::closed,
                "the group was destroyed or aborted before all its members had made it");
  }
}

void check_stopped_or_interrupted() {
  check_stopped();
  check_interrupt();
}

bool ends_within(const std::shared_future<GroupHandle::GroupPtr>& outcome,
                 std::chrono::milliseconds limit) {
  return outcome.wait_for(limit) == std::future_status::ready;
}

bool has_risen(c10d::Store& store, std::int64_t beats) try {
  return store.add(kCompilingKey, 0) != beats;
} catch (const std::exception&) {
  return false;  // the store may have died with the rank that is being reported
}

// Joins the group. The timeout starts again if any member was compiling the adapter meanwhile.
Group meet(c10d::Store& store, int rank, int size, const Identity& identity,
           bool is_in_background = false) {
  const GroupOptions options = group_options(identity);
  TorchStore meeting_place(store);
  while (true) {
    const std::int64_t beats = store.add(kCompilingKey, 0);
    try {
      Group group = is_in_background
                        ? detail::join_in_background(meeting_place, rank, size, options)
                        : Group(meeting_place, rank, size, options);
      apply(identity, group);
      return group;
    } catch (const Error& error) {
      const bool is_final =
          error.cause() == Cause::invalid_argument || error.cause() == Cause::closed;
      if (is_final || !has_risen(store, beats)) throw;
    }
  }
}

}  // namespace

GroupOptions group_options(const Identity& identity) {
  return {.name = identity.name,
          .timeout = identity.timeout,
          .global_ranks = identity.global_ranks,
          .hooks = {.check_interrupt = check_stopped_or_interrupted, .call_site = call_site}};
}

void apply(const Identity& identity, const Group& group) {
  if (identity.replaces) detail::finish_calls_on_close(group);
  if (identity.replaces_nccl) detail::prefer_stream_order(group);
}

GroupHandle::Stoppable::Stoppable(GroupHandle& handle)
    : outer_(std::exchange(joining_is_stopped, is_stopped_.get())) {
  const std::scoped_lock lock(handle.mutex_);
  handle.is_stopped_ = is_stopped_;
}

GroupHandle::Stoppable::~Stoppable() { joining_is_stopped = outer_; }

std::unique_ptr<GroupHandle> GroupHandle::of(Group group) {
  std::promise<GroupPtr> promise;
  promise.set_value(std::make_shared<Group>(std::move(group)));
  auto handle = std::make_unique<GroupHandle>();
  handle->first_ = promise.get_future();
  return handle;
}

std::unique_ptr<GroupHandle> GroupHandle::empty(const Error& error) {
  std::promise<GroupPtr> promise;
  promise.set_exception(std::make_exception_ptr(error));
  auto handle = std::make_unique<GroupHandle>();
  handle->replacement_ = promise.get_future();
  return handle;
}

std::unique_ptr<GroupHandle> GroupHandle::join(const StorePtr& store, int rank, int size,
                                               const Identity& identity, bool is_lazy) {
  if (!is_lazy) return of(meet(*store, rank, size, identity));
  auto handle = std::make_unique<GroupHandle>();
  std::packaged_task<GroupPtr()> task([=, is_stopped = handle->is_stopped_] {
    joining_is_stopped = is_stopped.get();
    return std::make_shared<Group>(meet(*store, rank, size, identity, true));
  });
  handle->first_ = task.get_future();
  handle->is_in_background_ = true;
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {
    return of(meet(*store, rank, size, identity));
  }
  if (ends_within(handle->first_, kEagerTime)) handle->await();
  return handle;
}

GroupHandle::Outcome GroupHandle::outcome() const {
  const std::scoped_lock lock(mutex_);
  return replacement_.valid() ? replacement_ : first_;
}

GroupHandle::GroupPtr GroupHandle::await() {
  std::unique_lock first_look(mutex_);
  const bool is_replaced = replacement_.valid();
  const Outcome latest = is_replaced ? replacement_ : first_;
  first_look.unlock();
  if (is_replaced) {
    return with_python_errors([&latest] {
      if (ends_within(latest, 0ms)) return latest.get();
      throw Error(Cause::closed, "another thread is reconfiguring the group");
    });
  }
  if (!ends_within(latest, 0ms)) {
    const WithoutGil released;
    // Signal handlers are deferred, since the call that waits here has no place in the group's
    // order yet.
    const DeferredHandlers deferred;
    while (!ends_within(latest, kInterruptPeriod)) check_interrupt();
  }
  GroupPtr group = with_python_errors([&latest] { return latest.get(); });
  if (is_in_background_) {
    const WithoutGil released;
    detail::advise_nccl(*group);
  }
  const std::scoped_lock lock(mutex_);
  // Pairs with the acquire in get().
  if (!replacement_.valid()) first_joined_.store(&first_.get(), std::memory_order_release);
  return group;
}

GroupHandle::GroupPtr GroupHandle::if_joined() const try {
  const Outcome latest = outcome();
  return ends_within(latest, 0ms) ? latest.get() : nullptr;
} catch (const std::exception&) {
  return nullptr;
}

bool GroupHandle::is_empty() const {
  if (const std::scoped_lock lock(mutex_); !replacement_.valid()) return false;
  return ends_within(outcome(), 0ms) && !if_joined();
}

GroupHandle::GroupPtr GroupHandle::stop_joining() {
  std::unique_lock lock(mutex_);
  const bool was_stopped = is_stopped_->exchange(true);
  lock.unlock();
  if (!was_stopped) ends_within(outcome(), kStoppingTime);
  return if_joined();
}

void GroupHandle::replace(const Rejoin& rejoin) {
  std::promise<GroupPtr> promise;
  std::optional<Stoppable> begun;
  const auto begin = [&] {
    const GroupPtr old = stop_joining();
    begun.emplace(*this);
    {
      const std::scoped_lock lock(mutex_);
      first_joined_ = nullptr;
      replacement_ = promise.get_future();
    }
    if (old) detail::retire(*old);
  };
  try {
    Group group = rejoin(begin);
    check_stopped();
    promise.set_value(std::make_shared<Group>(std::move(group)));
  } catch (const Error&) {
    if (begun) promise.set_exception(std::current_exception());
    throw;
  } catch (const std::exception&) {
    const Error error(Cause::interrupted, "the group's last reconfigure() was interrupted");
    if (begun) promise.set_exception(std::make_exception_ptr(error));
    throw;
  }
}

}  // namespace sennit::adapter
