// Works out who is holding a call up: never a rank that is only waiting for another.
#pragma once

#include <optional>

#include "watch/evidence.hpp"

namespace sennit {

// A member that has gone without doing its part of `wait`, if that is certain. `spent` lists the
// ranks that the call waits for directly, and from which nothing more can arrive.
std::optional<Failure> find_deserter(const Evidence& evidence, const Wait& wait,
                                     const std::vector<int>& spent);

struct Blame {
  Cause cause = Cause::late;
  std::vector<int> ranks;  // global
  std::string summary;     // one line, which names those ranks and no others
  std::string details;     // further lines, each after a newline
};

// `wait` is a call of member `rank`.
Blame find_blame(const Evidence& evidence, int rank, const Wait& wait);

}  // namespace sennit
