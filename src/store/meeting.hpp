// What a store needs to know about the group that is being made through it.
#pragma once

#include <functional>
#include <string>

#include "base/clock.hpp"
#include "base/log.hpp"

namespace sennit::store {

struct Meeting {
  // Tells this meeting from others at the same place: of other jobs, or of other groups.
  std::string name;
  int ranks = 1;
  std::string secret{};  // empty means none
  Duration timeout = kForever;
  // Called at least every kWaitSlice during a wait. What it throws ends the wait.
  std::function<void()> check_interrupt = [] {};
  // When a client first says that rank 0 has not appeared.
  Duration warn_after = kForever;
  Log log{};
};

inline constexpr Duration kWaitSlice = 50ms;

}  // namespace sennit::store
