// For tests whose ranks are forked processes.
#pragma once

#include <gmock/gmock.h>

#include <iostream>

#include "support/processes.hpp"
#include "support/skips.hpp"

namespace sennit::test {

// Such tests mostly sleep, so this stands in for GoogleTest's main() and runs them in several
// processes at once. With a filter it uses one.
inline int run_side_by_side(int count, char** words) {
  constexpr int kShards = 12;
  testing::InitGoogleMock(&count, words);
  if (GTEST_FLAG_GET(filter) != "*" || GTEST_FLAG_GET(list_tests)) return RUN_ALL_TESTS();
  for (int shard = 0; shard < kShards; ++shard) {
    const pid_t pid = fork();
    if (pid < 0) return 1;
    if (pid > 0) continue;
    // NOLINTBEGIN(concurrency-mt-unsafe): there is one thread
    setenv("GTEST_TOTAL_SHARDS", std::to_string(kShards).c_str(), 1);
    setenv("GTEST_SHARD_INDEX", std::to_string(shard).c_str(), 1);
    // NOLINTEND(concurrency-mt-unsafe)
    return RUN_ALL_TESTS();
  }
  int failures = 0;
  for (int status = 0; wait(&status) > 0;) failures += status != 0 ? 1 : 0;
  return failures == 0 ? 0 : 1;
}

inline void expect_returned(const std::vector<Outcome>& outcomes,
                            const std::set<int>& except = {}) {
  for (int rank = 0; rank < std::ssize(outcomes); ++rank) {
    if (except.contains(rank)) continue;
    EXPECT_TRUE(outcomes[rank].state == Outcome::State::returned)
        << "rank " << rank << ' ' << outcomes[rank];
  }
}

inline std::size_t count_of(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

inline void expect_text(const std::string& text, const std::vector<std::string>& parts) {
  for (const std::string& part : parts) EXPECT_THAT(text, testing::HasSubstr(part));
}

// With --gtest_print_time=0 it also prints the message, to be read by a person.
inline void expect_error(const Outcome& outcome, Cause cause, const std::vector<int>& ranks,
                         const std::vector<std::string>& parts = {}) {
  if (!GTEST_FLAG_GET(print_time)) std::cout << outcome << '\n' << std::flush;
  ASSERT_TRUE(outcome.state == Outcome::State::threw) << outcome;
  EXPECT_EQ(name(outcome.cause), name(cause)) << outcome;
  EXPECT_EQ(outcome.ranks, ranks) << outcome;
  expect_text(outcome.message, parts);
}

// Every rank but the culprit has an error whose first line names the culprit and no other rank.
inline void expect_blame(const std::vector<Outcome>& outcomes, Cause cause, int culprit,
                         const std::vector<std::string>& parts = {}) {
  for (int rank = 0; rank < std::ssize(outcomes); ++rank) {
    if (rank == culprit) continue;
    SCOPED_TRACE(concat("on rank ", rank));
    expect_error(outcomes[rank], cause, {culprit}, parts);
    const std::string line = outcomes[rank].first_line();
    EXPECT_THAT(line, testing::HasSubstr(concat("rank ", culprit, ' ')));
    EXPECT_EQ(line.find("rank"), line.rfind("rank")) << line;
  }
}

// Throws unless the group sums `count` elements rightly.
inline void check_sum(Group& group, std::size_t count = 3) {
  std::vector<std::int32_t> data(count);
  for (std::size_t i = 0; i < count; ++i) data[i] = static_cast<std::int32_t>(i) + group.rank();
  group.all_reduce(std::span(data));
  const int size = group.size();
  for (std::size_t i = 0; i < count; ++i) {
    if (data[i] == static_cast<std::int32_t>(i) * size + size * (size - 1) / 2) continue;
    require(false, "the sum is right");
  }
}

// This process's descriptors whose targets start with `kind`, such as "socket:".
inline std::vector<int> descriptors(std::string_view kind = "") {
  std::vector<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed_meanwhile;
    if (std::filesystem::read_symlink(entry, closed_meanwhile).native().starts_with(kind)) {
      numbers.push_back(std::stoi(entry.path().filename()));
    }
  }
  return numbers;
}

inline void die() { kill(getpid(), SIGKILL); }
inline void freeze() { kill(getpid(), SIGSTOP); }

}  // namespace sennit::test
