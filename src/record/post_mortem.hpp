// Says from its records what became of a job.
#pragma once

#include "record/job.hpp"
#include "watch/slowness.hpp"

namespace sennit::record {

struct PostMortem {
  std::optional<Cause> cause;  // empty unless the job has failed
  std::vector<int> blamed;     // global ranks
  std::string verdict;         // one line
  std::string details;         // further lines
  Slowness slowness{};
};

PostMortem examine(const Job& job);

}  // namespace sennit::record
