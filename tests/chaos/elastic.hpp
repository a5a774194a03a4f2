// Kills and adds ranks at random times, and checks every value that the survivors get.
#pragma once

#include <cstdint>

namespace sennit::test {

struct ElasticTally {
  bool passed = false;
  int steps = 0;
  int kills = 0;
  int kills_in_changes = 0;
  int newcomers = 0;
};

// An even seed regroups from lists of handles, and an odd one shrinks by agreement. It prints what
// happened if that was wrong, or if `shows_all`. The caller must have no other threads or children.
ElasticTally play_elastic(std::uint64_t seed, bool shows_all);

}  // namespace sennit::test
