// Sorts records into the jobs that wrote them, and puts each job's records on one clock.
#pragma once

#include <map>

#include "record/reader.hpp"

namespace sennit::record {

// The processes that are linked by groups in common.
struct Job {
  // Returns the largest group, as one of its members has noted it.
  [[nodiscard]] const GroupNote& world() const { return recordings.front().world(); }
  // Returns the global rank by which a process is known.
  [[nodiscard]] int rank_of(const Recording& recording) const;
  // Returns the global ranks of the world's members that have no record.
  [[nodiscard]] std::vector<int> unrecorded() const;

  std::vector<Recording> recordings;  // never empty
  double started_utc = 0;             // in seconds from 1970; the job's clock counts from then
};

// Returns the jobs, oldest first.
std::vector<Job> sort_into_jobs(std::vector<Recording> recordings);

// Sets `started_utc`, and each record's `offset`. Records from one host are put together exactly.
// Hosts are put together by the collectives that ended on both, so their clocks need not agree.
void align_clocks(Job& job);

}  // namespace sennit::record
