// Interprets the reports of a job query from the point of view of one group.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "connect/roster.hpp"
#include "watch/report.hpp"

namespace sennit {

// Evidence keeps references to the roster and the reports, which must outlive it.
class Evidence {
 public:
  Evidence(const Roster& roster, const Reports& reports);

  // Returns a member's view of the group, or null if it did not answer or is no longer in the
  // group.
  [[nodiscard]] const View* view(int rank) const;
  // Returns the departure of `rank`, or null unless some member knows that it has gone.
  [[nodiscard]] const Departure* departure(int rank) const;
  // Like departure(), but for any process, and merged from what all groups know of it.
  [[nodiscard]] const Departure* any_departure(ProcessId process) const;
  // Returns a member's call progress, from its farewell or its answer, or null if there is neither.
  [[nodiscard]] const CallProgress* progress(int rank) const;
  [[nodiscard]] bool has_answered(ProcessId process) const { return reports.contains(process); }
  // Returns why a process has not answered: it is dead, unreachable or frozen.
  [[nodiscard]] Cause why_silent(ProcessId process) const;
  // Returns true if either process reports that nothing gets through to the other.
  [[nodiscard]] bool is_link_down(ProcessId one, ProcessId other) const;
  // Returns true if a neighbour of `rank`, which would know if it had gone, has answered.
  [[nodiscard]] bool has_witness(int rank) const;

  const Roster& roster;
  const Reports& reports;

 private:
  std::map<ProcessId, Departure> from_this_group_;
  std::map<ProcessId, Departure> from_any_group_;
  std::set<ProcessId> cut_off_;
};

// Formats a call's number as 'call #12 of group "world"', or 'CUDA call #12 ...'.
std::string call_of(const std::string& group, Lane lane, std::uint64_t number);
// Formats a call as 'all_reduce(float32[8], SUM), call #12 of group "world"', or 'recv(...) in
// group "world"'.
std::string describe(const Record& call, Lane lane, const std::string& group);
// Formats a wait as its call, or as 'joining group "world"', followed by the place in the user's
// program if that is known.
std::string describe(const Wait& wait, const std::string& group);

}  // namespace sennit
