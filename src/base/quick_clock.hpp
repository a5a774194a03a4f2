// Gives timestamps to calls that are so short that reading the steady clock would slow them.
#pragma once

#include "base/clock.hpp"

namespace sennit {

// For a few microseconds after it has read the steady clock, this extrapolates by the processor's
// time-stamp counter, which can be read without waiting for earlier instructions. A counter that
// jumps, or changes its rate, therefore costs no more accuracy than that. One thread at a time may
// use it.
class QuickClock {
 public:
  std::int64_t now() {
    const double since = static_cast<double>(ticks() - read_ticks_) * nanoseconds_per_tick_;
    return since > 0 && since < kLongestGuess ? read_ + static_cast<std::int64_t>(since) : read();
  }

 private:
  static constexpr double kLongestGuess = 20'000;           // in nanoseconds
  static constexpr std::int64_t kShortestBase = 1'000'000;  // over which the rate is measured

  static std::int64_t ticks() {
#ifdef __x86_64__
    return static_cast<std::int64_t>(__builtin_ia32_rdtsc() >> 1);
#else
    return 0;
#endif
  }

  // The counter is read first. If the thread loses its core in between, the next guess is then too
  // long to be used.
  [[gnu::noinline]] std::int64_t read() {
    read_ticks_ = ticks();
    read_ = timestamp();
    if (read_ - first_ > kShortestBase && read_ticks_ > first_ticks_) {
      nanoseconds_per_tick_ =
          static_cast<double>(read_ - first_) / static_cast<double>(read_ticks_ - first_ticks_);
    }
    return read_;
  }

  std::int64_t first_ = timestamp();
  std::int64_t first_ticks_ = ticks();
  std::int64_t read_ = 0;
  std::int64_t read_ticks_ = 0;
  double nanoseconds_per_tick_ = 0;
};

}  // namespace sennit
