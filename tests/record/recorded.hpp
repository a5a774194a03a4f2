// Runs jobs that keep a record, and reads it.
#pragma once

#include "record/post_mortem.hpp"
#include "support/expectations.hpp"

namespace sennit::test {

inline std::vector<record::Job> jobs_in(const std::string& folder) {
  return record::sort_into_jobs(record::read_folder(folder).recordings);
}

inline const record::Recording& recording_of(const record::Job& job, int rank) {
  for (const record::Recording& recording : job.recordings) {
    if (job.rank_of(recording) == rank) return recording;
  }
  throw std::logic_error(concat("rank ", rank, " has no record"));
}

class Recorded : public testing::Test {
 protected:
  [[nodiscard]] Processes ranks(int count, std::set<int> absent = {}) const {
    // Ranks that are killed within moments of a death seem to have been killed with it.
    return {.job = {placed(count), {.timeout = 5min}, {{"SENNIT_RECORD", folder.path}}},
            .absent = std::move(absent),
            .linger = 200ms};
  }

  [[nodiscard]] record::Job job() const {
    std::vector<record::Job> jobs = jobs_in(folder.path);
    require(jobs.size() == 1, "the folder holds one job");
    return std::move(jobs.front());
  }

  // Returns once the record shows that `rank` has waited this long in all.
  void await_wait_of(int rank, double seconds) const {
    while (recording_of(job(), rank).seconds_waited < seconds) std::this_thread::sleep_for(50ms);
  }

  static void expect_verdict(const record::Job& job, std::optional<Cause> cause,
                             const std::vector<int>& blamed,
                             const std::vector<std::string>& parts) {
    const record::PostMortem found = record::examine(job);
    const std::string text = concat(found.verdict, '\n', found.details);
    if (!GTEST_FLAG_GET(print_time)) std::cout << text << '\n' << std::flush;
    EXPECT_EQ(found.cause ? name(*found.cause) : "", cause ? name(*cause) : "") << text;
    EXPECT_EQ(found.blamed, blamed) << text;
    expect_text(text, parts);
  }

  TemporaryFolder folder;
};

}  // namespace sennit::test
