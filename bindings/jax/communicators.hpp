// XLA's communicators, as groups of Sennit's.
//
// XLA asks for the communicator of some devices when it first needs one, in words that do not say
// which devices it means, and only the processes that lack it ask. Taking such requests for one
// collective would pair some wrongly. So sennit.jax rehearses each communicator when a program is
// compiled: it says who the members are, and runs a tiny program that makes XLA ask for it.
//
// XLA ignores the results of some calls, and would go on after an error. So the first error is
// kept, and is the result of every later call.
#pragma once

#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "sennit/sennit.h"

namespace sennit::jax {

inline constexpr int kSuccess = 0;
inline constexpr int kFailure = 1;

struct Communicator {
  // Returns the world's number for a member, or for any other one that Sennit refuses.
  [[nodiscard]] int in_world(int member) const;

  std::vector<int> members;  // as the world numbers them
  int rank = 0;
  // Messages go through the world, under this tag. Unlike a collective, they may leave out members,
  // which could then not help to make a group.
  std::int64_t tag = 0;

  std::atomic<std::thread::id> user{};  // the thread that is in a call, or has requests pending
  std::atomic<bool> is_rehearsed =
      false;  // the next collective is the rehearsal's, and does nothing
  // Only `user` touches these.
  int uses = 0;
  sennit_group* group = nullptr;  // made by the first real collective
};

void set_world(sennit_group* group);
sennit_group* world();
// Says that XLA's next request is for `members`.
void rehearse(std::vector<int> members, std::int64_t tag);
// Returns false, and expects nothing more, unless XLA has made that request and one collective.
[[nodiscard]] bool end_rehearsal();
// Answers that request. The communicator lasts as long as the process.
Communicator& split(int key);

// Starts a use of the communicator. Returns false if the call must fail.
[[nodiscard]] bool enter(Communicator& communicator);
// Makes the group of a communicator that is in use, unless it has one.
[[nodiscard]] sennit_status join(Communicator& communicator);
// Ends a use, whose last call of Sennit's gave `status`. Returns the result for XLA.
int leave(Communicator& communicator, sennit_status status);

// Both of these fail every group, on all its members, and return kFailure.
int fail(const std::string& reason);
int fail_for_unknown_use(const char* what);
// Returns the first error, or an empty string.
std::string failure();

}  // namespace sennit::jax
