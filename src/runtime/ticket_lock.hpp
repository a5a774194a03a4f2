// A mutex that threads get in the order in which they asked.
#pragma once

#include <atomic>
#include <cstdint>

#include "runtime/futex.hpp"

namespace sennit {

// Fairness matters: a thread that polls the links would win an ordinary mutex back every time, and
// starve the other threads.
class TicketLock {
 public:
  void lock() {
    // Sequentially consistent with unlock(): either unlock() sees this ticket and wakes the
    // waiters, or this thread sees its ticket being served.
    const std::uint32_t ticket = next_.fetch_add(1);
    if (serving_.load() != ticket) [[unlikely]] {
      await_turn(ticket);
    }
  }

  void unlock() {
    // Sequentially consistent with lock(). Also releases the guarded state to the next holder's
    // load of `serving_`.
    const std::uint32_t turn = serving_.fetch_add(1) + 1;
    if (next_.load() != turn) [[unlikely]] {
      futex_wake_all(serving_);
    }
  }

  // Tells the holder whether other threads are waiting for the lock.
  [[nodiscard]] bool is_wanted() const {
    return next_.load(std::memory_order_relaxed) - serving_.load(std::memory_order_relaxed) > 1;
  }

  // Tells the holder its ticket, which counts how often the lock has been taken.
  [[nodiscard]] std::uint32_t ticket() const { return serving_.load(std::memory_order_relaxed); }

  // If other threads are waiting for the lock, lets them all go first and then takes it back.
  void give_way() {
    if (is_wanted()) {
      unlock();
      lock();
    }
  }

 private:
  [[gnu::noinline]] void await_turn(std::uint32_t ticket) {
    for (std::uint32_t turn = serving_.load(); turn != ticket; turn = serving_.load()) {
      futex_wait(serving_, turn);
    }
  }

  std::atomic<std::uint32_t> next_ = 0;
  std::atomic<std::uint32_t> serving_ = 0;
};

// Releases a held lock for a scope.
class Unlocked {
 public:
  explicit Unlocked(TicketLock& lock) : lock_(lock) { lock_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  TicketLock& lock_;
};

// A condition variable for a TicketLock. Both functions need the lock.
class Condition {
 public:
  // Releases `lock` and sleeps until notify_all(), for at most `limit`. May return early.
  void wait(TicketLock& lock, Duration limit) {
    const std::uint32_t seen = changes_.load(std::memory_order_relaxed);
    ++sleepers_;
    {
      const Unlocked unlocked(lock);
      futex_wait(changes_, seen, std::max(limit, Duration::zero()));
    }
    --sleepers_;
  }

  void notify_all() {
    if (sleepers_ == 0) return;
    changes_.fetch_add(1, std::memory_order_relaxed);
    futex_wake_all(changes_);
  }

 private:
  std::atomic<std::uint32_t> changes_ = 0;
  int sleepers_ = 0;
};

}  // namespace sennit
