// Works out who is holding a call up: never a rank that is only waiting for another.
#pragma once

#include <string>
#include <vector>

#include "watch/evidence.hpp"

namespace sennit {

struct Blame {
  Cause cause = Cause::late;
  std::vector<int> ranks;      // global
  std::string summary;         // one line, which names those ranks and no others
  std::string details;         // further lines, each after a newline
  bool is_certain = false;     // if so, there is no point in waiting for the timeout
  bool has_only_gone = false;  // every rank that could end the wait has gone, or is stuck behind it
  bool is_speaker = false;     // of all ranks that find this cycle, this is the one that reports it
};

// Finds the ranks that hold up `wait`, in which member `rank` waits in the group named `group`. If
// `wait` is for joining and all the missing members are joining too, no rank is blamed.
Blame find_blame(const Evidence& evidence, int rank, const Wait& wait, const std::string& group);

}  // namespace sennit
