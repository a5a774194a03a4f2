// Rebuilds, from a job's records, the answers that a job query would have had at some moment. The
// watch's own reasoning then applies to them.
#pragma once

#include "record/job.hpp"
#include "watch/blame.hpp"
#include "watch/slowness.hpp"

namespace sennit::record {

// In seconds. A process that has shown no life for this long would not have answered.
inline constexpr double kSilenceTime = 2;

class Snapshot {
 public:
  // A call that was held up, and by whom.
  struct HoldUp {
    Blame blame;
    double seconds;
    std::string call;
  };

  // `time` is on the job's clock, or HUGE_VAL for all that the records have. The job must outlive
  // the Snapshot.
  Snapshot(const Job& job, double time);

  [[nodiscard]] bool is_silent(const Recording& recording) const;
  // Explains the longest wait of over a second, in which `waiter` was blocked, or else of any rank.
  // Returns nullopt if there is none, or if the records show nobody to be at fault for it.
  [[nodiscard]] std::optional<HoldUp> find_hold_up(const Recording* waiter) const;
  [[nodiscard]] std::optional<Failure> find_disagreement() const;
  [[nodiscard]] Slowness find_slowness() const;

 private:
  using Members = std::vector<std::pair<const Recording*, const GroupNote*>>;

  [[nodiscard]] Report report_of(const Recording& recording) const;
  void add_call(View& view, const Recording& recording, const TimedCall& call,
                double active_at) const;
  [[nodiscard]] ProcessId process_of(int global_rank) const;
  [[nodiscard]] Roster roster_of(const GroupNote& group) const;
  [[nodiscard]] std::optional<HoldUp> explain(const Recording& waiter, const GroupNote& group,
                                              const Wait& wait) const;
  [[nodiscard]] std::optional<HoldUp> explain_joining(const Recording& waiter,
                                                      const GroupNote& group) const;

  const Job& job_;
  double time_;
  std::map<int, const Recording*> by_rank_;
  std::map<std::uint64_t, Members> groups_;  // by id
  Reports reports_;
};

}  // namespace sennit::record
