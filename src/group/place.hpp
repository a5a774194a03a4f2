// A turn in a sequence that is reserved for users' code, which a helper thread usually runs.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "group/operation.hpp"

namespace sennit {

// A place joins its sequence's queue like a collective. Once it is reached, it holds the sequence
// until its code has returned. Collectives that the code issues there wait until the place is
// reached, and then run at once and to their end. Code that starts early and issues none just
// leaves the queue.
//
// The engine's lock guards a place. Functions take the lock unless they say otherwise.
class Place final : public Operation, public Chained<Place> {
 public:
  // The argument is the error of the call that the code has waited for.
  using Code = std::function<void(std::exception_ptr)>;

  // What a place is used for decides when its code starts.
  enum class Use : std::uint8_t {
    body,        // when the place is reached. It makes one call out of several steps.
    completion,  // when a call has ended. It completes a binding's future.
    callback,    // when it is ready, in order with the sequence's other callbacks
  };

  Place(Member& member, Lane lane, Use use);

  // See detail::enqueue().
  static Work enqueue(Member& member, Lane lane, std::function<void()> body, bool is_awaited);
  // Has `code` run when the asynchronous `call` has ended. Returns false, and leaves `code`, if it
  // has ended already. A send or a receive has no sequence, so its completion is in no queue.
  static bool follow(Operation& call, Use use, Code& code);
  // Reserves a place for a callback that waits for the `awaited` operations of the sequence. The
  // place lives until the caller has called set_ready() and the code has returned.
  static Place& reserve(Member& member, Lane lane, std::vector<std::uint64_t> awaited, Code& code);

  // Returns the place whose code this thread is running, or null. These need no lock.
  static Place* current();
  static Place* current_in(const Member& member, Lane lane);

  // If a completion that waits for CPU collective `serial` has not started, drives the links for up
  // to `limit` until it is due. Then runs its code on this thread, unless keep_on_helper() forbids.
  static void complete_here(Member& member, std::uint64_t serial, Duration limit);
  static void keep_on_helper(Member& member, std::uint64_t serial);

  // The rest needs the lock.
  // Call this before waiting for operation `serial`. If that is queued behind this thread's own
  // place, the place moves behind it, since each would otherwise wait for the other.
  static void make_way_for(Member& member, Lane lane, std::uint64_t serial);
  // Waits until the place holds its sequence, or the sequence has failed.
  void await_reached();
  // Says that what the code waits for has ended with `outcome`.
  void set_ready(std::exception_ptr outcome);

  void start() override;
  void resume() override {}
  void stop() override;
  [[nodiscard]] const Place* as_place() const override { return this; }

  const Use use;
  std::uint64_t last_change;  // as in Attachment::last_change_seen(). Only its code uses it.
  bool is_ready = false;
  bool is_launched = false;
  bool runs_on_waiter = false;
  std::vector<std::uint64_t> awaited;  // the serials that the code waits for

 private:
  bool drive(Duration limit, bool spin) override;
  void join_queue(bool is_urgent);
  void set_reached();
  void launch();
  void launch_callbacks();
  void run();
  std::exception_ptr run_code();

  std::vector<Code> code_;
  std::exception_ptr outcome_;
  bool needs_helper_ = false;
  bool is_dormant_ = false;  // counted as such by the engine
  bool is_claimed_ = false;  // by a thread in complete_here()
  // These two are atomic only because Engine::drive() needs that.
  std::atomic<bool> is_reached_ = false;
  std::atomic<bool> is_due_ = false;  // its code would have been launched, but for the claim
};

}  // namespace sennit
