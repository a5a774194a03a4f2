// A call from when it is made until it has ended, and how a thread waits for it.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "runtime/task.hpp"
#include "sennit/group.hpp"
#include "state/pending_call.hpp"

namespace sennit {

class Place;
namespace cuda {
struct StreamEnd;
}

// How often a waiting thread calls the group's WaitHooks.
inline constexpr Duration kHookPeriod = 50ms;

// A blocking call's Operation lives on the caller's stack, and an asynchronous one's belongs to its
// Work. The engine's lock guards all but `done` until `done` is set. After that, nothing changes.
class Operation : public Job, public PendingCall, public Chained<Operation> {
 public:
  enum class Stage : std::uint8_t { fresh, queued, running, ended };

  // Shows the watch, for as long as it lives, that a thread is blocked in a call.
  class Waiter {
   public:
    explicit Waiter(Operation& operation);
    Waiter(const Waiter&) = delete;
    Waiter& operator=(const Waiter&) = delete;
    ~Waiter();

   private:
    void count(int change);

    Operation& operation_;
  };

  // What only an asynchronous call needs.
  struct Background {
    std::shared_ptr<Member> owner;  // null for a blocking call
    std::shared_ptr<void> keep_alive;
    std::vector<Place*> followers;          // their code waits for the call's end
    std::vector<std::atomic<bool>*> flags;  // for wait_any(): each is set when the call ends
    // Set if the call is enqueued whole. Its callbacks then have no place in its sequence.
    std::shared_ptr<const cuda::StreamEnd> stream_end;
    bool is_awaited = false;    // the operation stands for a blocking call
    bool is_abandoned = false;  // its Work has gone, so it destroys itself when it ends
  };

  Operation(Member& member, Lane lane, const Signature& signature, const CallOptions& options);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  // Starts the work. This function or a later resume() calls Member::finish().
  virtual void start() = 0;
  void fail(const std::exception_ptr& thrown) final;
  // Releases everything that needs the lock. If the call has failed, its lane is closed by now.
  virtual void stop() {}
  // Returns true if the call is so long that waking a thread for it costs next to nothing.
  [[nodiscard]] virtual bool is_long() const { return false; }
  [[nodiscard]] virtual const Place* as_place() const { return nullptr; }

  [[nodiscard]] bool is_async() const { return background.owner != nullptr; }
  // The acquire pairs with the release in Member::finish(). This needs no lock.
  [[nodiscard]] bool has_ended() const { return done.load(std::memory_order_acquire); }

  // Returns the lane in which an asynchronous call's callbacks are ordered.
  [[nodiscard]] Lane callback_lane() const {
    return background.stream_end ? Lane::envelopes : lane;
  }

  // These take the lock.
  // Waits for at most `limit`, and returns true if the call has ended.
  bool wait(Duration limit);
  // Tells the call that its Work has gone. Returns true if it has ended, and the caller must
  // destroy it.
  [[nodiscard]] bool abandon();
  // Returns the call's description, with the ranks that it is waiting for.
  [[nodiscard]] std::string describe_pending() const;

  // These need the lock.
  // Like wait(), for a call that has not ended.
  bool await(Duration limit);
  // Called when the wait for this call has been interrupted. If the call has started, the group
  // fails, since its buffers are about to go. A blocking call that is still queued is withdrawn.
  virtual void interrupt();
  // Returns the Work of a blocking call that has ended, or throws the call's error.
  [[nodiscard]] Work outcome() const;
  // Has a helper destroy the call, since what it keeps alive may have users' destructors.
  void dispose();

  // Returns a Work that is done. `source` and `tag` are those of a received message.
  static Work done_work(int source, std::int64_t tag) {
    Work work;
    work.source_ = source;
    work.tag_ = tag;
    return work;
  }
  // Returns a Work that owns `operation`.
  static Work work_owning(Operation& operation) {
    Work work;
    work.operation_ = &operation;
    return work;
  }
  // Returns null for the Work of a blocking call.
  static Operation* of(const Work& work) { return work.operation_; }

  Member& member;
  Stage stage = Stage::fresh;
  bool is_nested = false;  // issued by the code of the Place that holds the sequence
  // If set, a thread outside the lock runs the call, and only that thread may finish it. A failure
  // then only sets `error` and calls stop().
  bool has_runner = false;
  int source = -1;
  std::int64_t tag = 0;
  // Counts the sequence's operations, places included. Zero for a send or a receive.
  std::uint64_t serial = 0;
  std::exception_ptr error;
  Background background;
  // Once this is set, the operation may be destroyed at any moment.
  std::atomic<bool> done = false;

 protected:
  // Waits until `done` is set or `limit` has passed, and returns `done`. See Engine::drive().
  virtual bool drive(Duration limit, bool spin);
  // Returns true if `task` has finished without error. If it threw, fails the group; if a frame did
  // not match, tells the watch.
  bool has_succeeded(const Task& task);
  void report_mismatch();

 private:
  bool await_with_hooks(Duration limit);

  int waiters_ = 0;
};

// Runs users' code, and returns what it throws.
template <class Code>
std::exception_ptr thrown_by(const Code& code) try {
  code();
  return nullptr;
} catch (...) {
  if (!std::current_exception()) throw;  // the thread is being ended, as Python does at its exit
  return std::current_exception();
}

}  // namespace sennit
