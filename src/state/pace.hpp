// Sums up how a rank spends its steps, in terms that need no clock but its own.
#pragma once

#include <optional>
#include <span>

#include "state/timeline.hpp"

namespace sennit {

// Ranks that work in step take equally long for each. So one that computes for longer than the
// others spends less of the step in calls, whatever the hosts' clocks say and however slow the
// links are.
struct Pace {
  static auto fields(auto& self) {
    return std::tie(self.step_microseconds, self.in_calls, self.awaited, self.on_network,
                    self.remote, self.on_remote);
  }

  // The percentage of a step for which the rank is in some call.
  struct InCalls {
    static auto fields(auto& self) { return std::tie(self.low, self.mean, self.high); }

    std::uint8_t low = 0;  // the lower tercile of the steps
    std::uint8_t mean = 0;
    std::uint8_t high = 0;  // the upper tercile
  };

  // Means leave out the longest twentieth of the steps, such as those with a checkpoint.
  std::uint32_t step_microseconds = 0;  // the mean
  InCalls in_calls;
  std::int32_t awaited = -1;    // the global rank that it waits for longest, if that is known
  std::uint8_t on_network = 0;  // the percentage of all the time in which data crosses a network
  std::int32_t remote = -1;     // the global rank with which most of that time is spent
  std::uint8_t on_remote = 0;   // and the percentage for that rank alone
};

// Returns the pace of the latest steps, or nullopt if `calls` show too few.
std::optional<Pace> measure_pace(std::span<const TimedCall> calls);

// Returns the seconds for which some call waited for a peer.
double seconds_waited(std::span<const TimedCall> calls);

}  // namespace sennit
