// XLA's communicators, as groups of Sennit's.
//
// XLA ignores the results of some calls, and would go on after an error. So the first error is
// kept, and is the result of every later call.
#pragma once

#include <atomic>
#include <string>
#include <thread>

#include "sennit/sennit.h"

namespace sennit::jax {

inline constexpr int kSuccess = 0;
inline constexpr int kFailure = 1;

struct Communicator {
  sennit_group* group = nullptr;  // null if it could not be made
  int rank = 0;
  std::atomic<std::thread::id> user{};  // the thread that is in a call, or has requests pending
  int uses = 0;                         // how many of those; only `user` touches this
};

Communicator& world();
// Returns the group of the processes that give the same colour. It lasts as long as the process.
Communicator& split(int colour, int key);

// Starts a use of the communicator. Returns false if the call must fail.
[[nodiscard]] bool enter(Communicator& communicator);
// Ends a use, whose last call of Sennit's gave `status`. Returns the result for XLA.
int leave(Communicator& communicator, sennit_status status);

// Both of these fail every group, on all its members, and return kFailure.
int fail(const std::string& reason);
int fail_for_unknown_use(const char* what);
// Returns the first error, or an empty string.
std::string failure();

}  // namespace sennit::jax
