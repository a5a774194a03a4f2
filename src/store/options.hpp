// What a store needs to know about the group that is being made through it.
#pragma once

#include <functional>
#include <string>

#include "base/clock.hpp"
#include "base/log.hpp"
#include "net/tls.hpp"

namespace sennit::store {

struct StoreOptions {
  // Distinguishes this store from those of other jobs or groups at the same address.
  std::string name;
  int ranks = 1;
  std::string secret{};             // empty means none
  const TlsContext* tls = nullptr;  // null unless SENNIT_SECRET is set
  Duration timeout = kForever;
  // Called at least every kWaitSlice during a wait. What it throws ends the wait.
  std::function<void()> check_interrupt = [] {};
  // How long a client waits for rank 0 before its first warning.
  Duration warn_after = kForever;
  Log log{};
};

inline constexpr Duration kWaitSlice = 50ms;

}  // namespace sennit::store
