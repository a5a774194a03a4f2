// Joins a group through torch's store: at once, or lazily, as NCCL does.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "identity.hpp"
#include "sennit/group.hpp"

namespace sennit::adapter {

using StorePtr = c10::intrusive_ptr<c10d::Store>;

// A counter in the group's store, which rises for as long as any member is compiling the adapter.
// sennit/torch/_backend.py uses the same key.
inline constexpr const char* kCompilingKey = "sennit/compiling";

GroupOptions group_options(const Identity& identity);
// Gives a group that has just been joined what its options cannot say.
void apply(const Identity& identity, const Group& group);

// A group that this process has joined, or is still joining on a thread of its own. Reconfiguring
// puts another group in its place.
class GroupHandle {
 public:
  // Shared with calls, which may outlive the handle or its present group.
  using GroupPtr = std::shared_ptr<Group>;
  // Joins a new group. It must call its argument once it can no longer refuse to try.
  using Rejoin = std::function<Group(const std::function<void()>&)>;

  // While this lives, stop_joining() ends the waits that this thread makes for other members.
  class Stoppable {
   public:
    explicit Stoppable(GroupHandle& handle);
    Stoppable(const Stoppable&) = delete;
    Stoppable& operator=(const Stoppable&) = delete;
    ~Stoppable();

   private:
    std::shared_ptr<std::atomic<bool>> is_stopped_ = std::make_shared<std::atomic<bool>>();
    const std::atomic<bool>* outer_;
  };

  static std::unique_ptr<GroupHandle> of(Group group);
  // Joins the group. If `is_lazy`, returns after a second even if some members have not arrived.
  static std::unique_ptr<GroupHandle> join(const StorePtr& store, int rank, int size,
                                           const Identity& identity, bool is_lazy);
  // Until it is given a group by replace(), get() throws `error`.
  static std::unique_ptr<GroupHandle> empty(const Error& error);

  // Returns the group once it has been joined, or throws the error that prevented joining.
  GroupPtr get() {
    // The acquire pairs with the release in await().
    const GroupPtr* group = first_joined_.load(std::memory_order_acquire);
    return group != nullptr ? *group : await();
  }
  // Returns the group, or null if joining is still in progress or has failed.
  [[nodiscard]] GroupPtr if_joined() const;
  // Returns true if only replace() can give it a group.
  [[nodiscard]] bool is_empty() const;
  // Stops any joining that is in progress, and returns if_joined().
  GroupPtr stop_joining();
  // Leaves the present group for the one that `rejoin` returns. If that throws after it has begun,
  // get() throws the same. Calls of other threads fail meanwhile.
  void replace(const Rejoin& rejoin);

 private:
  using Outcome = std::shared_future<GroupPtr>;
  using StopFlag = std::shared_ptr<std::atomic<bool>>;

  [[gnu::noinline]] GroupPtr await();
  [[nodiscard]] Outcome outcome() const;

  // The first group is kept for good, so that get() needs no lock until that is replaced.
  Outcome first_;
  std::atomic<const GroupPtr*> first_joined_ = nullptr;
  bool is_in_background_ = false;

  mutable std::mutex mutex_;  // guards the rest
  Outcome replacement_;
  // The exchange in stop_joining() pairs with the load in the joining thread's interrupt check.
  StopFlag is_stopped_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace sennit::adapter
