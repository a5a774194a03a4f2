// The clock by which every deadline is measured.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "base/chain.hpp"

namespace sennit {

// A steady clock that stands still while the process is suspended, so that such time counts toward
// no timeout. See Heartbeat. Readings cannot be compared between processes.
struct Clock {
  using duration = std::chrono::steady_clock::duration;
  using rep = duration::rep;
  using period = duration::period;
  using time_point = std::chrono::time_point<Clock>;
  static constexpr bool is_steady = true;

  static time_point now() noexcept {
    // Pairs with the release store in Heartbeat::expect_within(): a thread that sees a later
    // `stops_at_` also sees the suspended time that was added before it.
    const time_point stop = stops_at_.load(std::memory_order_acquire);
    return std::min(unstopped(), stop);
  }

 private:
  friend class Heartbeat;

  static time_point unstopped() noexcept {
    const duration suspended = suspended_.load(std::memory_order_relaxed);
    return time_point(std::chrono::steady_clock::now().time_since_epoch() - suspended);
  }

  static inline std::atomic<duration> suspended_{};
  static inline std::atomic<time_point> stops_at_{time_point::max()};
};

using Duration = Clock::duration;
using Instant = Clock::time_point;
using namespace std::chrono_literals;

// A duration that is longer than any job, and safe to add to any Instant.
inline constexpr Duration kForever = std::chrono::years(100);

inline Duration bounded(std::chrono::milliseconds timeout) {
  return timeout < std::chrono::years(100) ? Duration(std::max(timeout, 0ms)) : kForever;
}

// Returns the steady clock's nanoseconds, which the processes of one host share. Unlike Clock, it
// goes on while the process is suspended.
inline std::int64_t timestamp() {
  return std::chrono::steady_clock::now().time_since_epoch() / 1ns;
}

// Detects that the process has been suspended. No signal tells a process that it was stopped or
// frozen, so a thread declares when it will next run. Once that thread is well overdue, the Clock
// stands still until the thread checks in. Thus no thread can see the lost time, whichever wakes
// first.
class Heartbeat : public Chained<Heartbeat> {
 public:
  Heartbeat();
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;
  ~Heartbeat();

  // Checks in, and declares that this function or the destructor will run again within `delay`.
  void expect_within(Duration delay);

 private:
  struct All;

  All& all_;
  Instant overdue_at_ = Instant::max();
};

}  // namespace sennit
