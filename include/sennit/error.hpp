// The one exception type that Sennit throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "sennit/export.hpp"

namespace sennit {

enum class Cause : std::uint8_t {
  // These two leave the group usable.
  invalid_argument,  // refused before anything was sent; also a bad setting
  still_pending,     // Work::wait(timeout) ran out
  // These fail the group, on every member.
  disagreement,  // ranks made different calls
  dead,          // a rank's process ended before it did its part
  departed,      // a rank left the group before it did its part
  unreachable,   // no link to a rank carries data
  frozen,        // timed out: a rank's host answers, but its process does not
  late,          // timed out: a rank is alive, but has not made the call
  deadlock,      // timed out: ranks wait for each other in a cycle
  interrupted,   // a wait was interrupted, as by Ctrl-C
  aborted,       // a rank called abort()
  incompatible,  // a rank speaks another version of the protocol
  system,        // the operating system or a driver refused something
  // The group was closed, or belongs to the parent of this forked process.
  closed,
  // With SENNIT_CHECK_NAN, a reduction's input held a NaN. This fails the group, on every member.
  nan,
};

// The enumerator's name, such as "disagreement".
SENNIT_API std::string_view name(Cause cause);

class SENNIT_API Error : public std::runtime_error {
 public:
  // what() is "sennit: " and then `message`.
  Error(Cause cause, const std::string& message, std::vector<int> ranks = {});

  [[nodiscard]] Cause cause() const noexcept { return cause_; }
  // The ranks at fault, numbered as in the message (see GroupOptions::global_ranks).
  [[nodiscard]] const std::vector<int>& ranks() const noexcept { return ranks_; }

 private:
  Cause cause_;
  std::vector<int> ranks_;
};

}  // namespace sennit
