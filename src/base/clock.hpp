// The clock by which every deadline is measured.
#pragma once

#include <chrono>

namespace sennit {

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using Instant = Clock::time_point;
using namespace std::chrono_literals;

// Longer than any job, and safe to add to any Instant.
inline constexpr Duration kForever = std::chrono::years(100);

inline Duration bounded(std::chrono::milliseconds timeout) {
  return timeout < std::chrono::years(100) ? Duration(timeout) : kForever;
}

}  // namespace sennit
