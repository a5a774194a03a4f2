// What the watch says in a large job, and what it costs. The counts are those of
// docs/performance.md.
#include <gmock/gmock.h>

#include <bit>
#include <cstdio>

#include "scale/calls.hpp"

namespace sennit::test {
namespace {

using testing::HasSubstr;

constexpr long kScreenLines = 24;
constexpr std::size_t kScreenBytes = std::size_t{24} * 120;

void expect_one_screen(const std::string& text) {
  EXPECT_LT(std::ranges::count(text, '\n'), kScreenLines) << text;
  EXPECT_LT(text.size(), kScreenBytes) << text;
}

// A job of 8 ranks to a host that has made one call, and is about to make a second.
class Trouble {
 public:
  explicit Trouble(int size, std::vector<int> global_ranks = {})
      : cluster(placed(size, size / 8), hurried(), std::move(global_ranks)),
        victim(size / 3),
        data_(std::size_t(size)) {
    simulate(cluster, Kind::all_reduce, 8);
    cluster.reset_counts();
  }

  void all_reduce(int rank, Duration delay = 0s, std::size_t count = 8) {
    std::vector<std::uint8_t>& data = data_[std::size_t(rank)];
    data.assign(count, 1);
    cluster[rank].call(Kind::all_reduce, {}, std::span(data), delay);
  }

  // Returns how long the calls take to end, and keeps what was logged meanwhile.
  Duration run() {
    testing::internal::CaptureStderr();
    Duration time = kForever;
    const std::optional<Error> stuck = error_of([&] { time = cluster.run(); });
    log = testing::internal::GetCapturedStderr();
    EXPECT_FALSE(stuck) << log;
    return time;
  }

  // Checks that all but the `absent` ranks have failed for `cause`, and returns a failure.
  Failure expect_failure(Cause cause, int absent) {
    int failed = 0;
    Failure found;
    for (const Node& node : cluster.nodes) {
      if (!node.failure() || node.failure()->cause != cause) continue;
      found = *node.failure();
      ++failed;
    }
    EXPECT_EQ(failed, cluster.size() - absent);
    expect_one_screen(found.message);
    return found;
  }

  void expect_one_warning(const std::string& text) const {
    EXPECT_THAT(log, testing::HasSubstr("sennit: warning: " + text));
    EXPECT_LT(log.rfind("sennit: "), log.find('\n')) << log;
    EXPECT_EQ(log.rfind("sennit: "), log.find("sennit: ")) << log;
    expect_one_screen(log);
    for (const Node& node : cluster.nodes) EXPECT_FALSE(node.failure());
  }

  Cluster cluster;
  const int victim;
  std::string log;

 private:
  static Settings hurried() {
    Settings settings;
    settings.warn_after = 6s;
    settings.unreachable_after = 10s;
    return settings;
  }

  std::vector<std::vector<std::uint8_t>> data_;
};

Counts joining(int size) {
  int store_requests = 0;
  const Counts counts = simulate_joining(size, store_requests);
  EXPECT_LE(store_requests, counts.connections + 1);
  return counts;
}

Counts one_straggler(int size) {
  Trouble job(size);
  for (int rank = 0; rank < size; ++rank) job.all_reduce(rank, rank == job.victim ? 12s : 0s);
  job.run();
  job.expect_one_warning(concat("rank ", job.victim, " (host "));
  return job.cluster.most();
}

// The others do not come at quite the same time either.
Counts many_stragglers(int size) {
  Trouble job(size);
  for (int rank = 0; rank < size; ++rank) {
    const Duration jitter = 1ms * (mix(0, std::uint64_t(rank)) % 200);
    job.all_reduce(rank, rank % 100 == 37 ? 11s + 5 * jitter : jitter);
  }
  job.run();
  job.expect_one_warning("ranks 37, 137, 237");
  return job.cluster.most();
}

Counts a_death(int size) {
  Trouble job(size);
  job.cluster[job.victim].kill();
  for (int rank = 0; rank < size; ++rank) {
    if (rank != job.victim) job.all_reduce(rank);
  }
  EXPECT_LT(job.run(), 1s);
  EXPECT_EQ(job.expect_failure(Cause::dead, 1).ranks, std::vector{job.victim});
  return job.cluster.most();
}

Counts a_lost_host(int size) {
  Trouble job(size);
  for (int rank = 0; rank < size; ++rank) {
    rank / 8 == job.victim / 8 ? job.cluster[rank].cut_off() : job.all_reduce(rank);
  }
  EXPECT_LT(job.run(), 11s);
  EXPECT_THAT(job.log, HasSubstr(concat(job.victim / 8 * 8 + 7, " are unreachable")));
  EXPECT_THAT(job.expect_failure(Cause::unreachable, 8).message,
              HasSubstr(concat("host node", job.victim / 8, ',')));
  return job.cluster.most();
}

Counts a_disagreement(int size) {
  Trouble job(size);
  for (int rank = 0; rank < size; ++rank) job.all_reduce(rank, 0s, rank == job.victim ? 9 : 8);
  EXPECT_LT(job.run(), 1s);
  const Failure failure = job.expect_failure(Cause::disagreement, 0);
  EXPECT_EQ(failure.ranks, std::vector{job.victim});
  EXPECT_THAT(failure.message, HasSubstr("uint8[9]"));
  EXPECT_THAT(failure.message, HasSubstr("The calls before it"));
  return job.cluster.most();
}

Counts all_disagree(int size) {
  Trouble job(size);
  for (int rank = 0; rank < size; ++rank) job.all_reduce(rank, 0s, std::size_t(1 + (rank % 1000)));
  EXPECT_LT(job.run(), 1s);
  job.expect_failure(Cause::disagreement, 0);
  return job.cluster.most();
}

struct Case {
  const char* name;
  Counts (*run)(int size);
  std::size_t messages_per_connection;  // the most that a rank may send at 1,024 ranks
};

constexpr std::array kCases{Case{"joining", joining, 3},
                            Case{"one straggler", one_straggler, 8},
                            Case{"1% stragglers", many_stragglers, 10},
                            Case{"a death", a_death, 5},
                            Case{"a lost host", a_lost_host, 14},
                            Case{"a disagreement", a_disagreement, 5},
                            Case{"all disagree", all_disagree, 5}};

Counts count(const Case& which, int size) {
  const Counts most = which.run(size);
  std::printf("| %d | %s | %zu / %zu / %zu |\n", size, which.name, most.messages,
              most.message_bytes, most.connections);
  const auto levels = static_cast<std::size_t>(std::bit_width(static_cast<unsigned>(size - 1)));
  EXPECT_LE(most.connections, 4 * levels);
  EXPECT_LE(most.messages, which.messages_per_connection * 2 * levels);
  return most;
}

TEST(Control, MessagesAndSocketsAreFewAtAThousandRanks) {
  for (const Case& which : kCases) {
    SCOPED_TRACE(which.name);
    count(which, 1024);
  }
}

// Messages take up to 30 ms each, and long ones far longer, so waves meet and overtake each other.
void congest(Cluster& cluster, std::uint64_t seed) {
  cluster.message_time = [seed](std::size_t bytes) mutable {
    seed = mix(seed, bytes);
    return 1ms * (seed % 30) + 3us * bytes;
  };
}

TEST(Control, ADisagreementIsExplainedOnACongestedNetwork) {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    Trouble job(256);
    congest(job.cluster, seed);
    for (int rank = 0; rank < 256; ++rank) job.all_reduce(rank, 0s, 1 + std::size_t(rank));
    EXPECT_LT(job.run(), 4s);
    EXPECT_GT(job.expect_failure(Cause::disagreement, 0).ranks.size(), 2);
    EXPECT_LT(job.cluster.most().messages, 300);
  }
}

// As on a machine that is badly overloaded, a wave takes far longer than its processes first
// expect.
TEST(Control, ADeathIsNamedHoweverSlowTheMessagesAre) {
  for (const Duration slowest : {100ms, 200ms, 400ms, 800ms, 1600ms}) {
    Trouble job(256);
    job.cluster.message_time = [slowest, seed = std::uint64_t{0}](std::size_t) mutable {
      seed = mix(seed, 1);
      return slowest / 100 * static_cast<long>(seed % 100);
    };
    job.cluster[job.victim].kill();
    for (int rank = 0; rank < 256; ++rank) {
      if (rank != job.victim) job.all_reduce(rank);
    }
    // A query crosses a tree of up to 8 levels three times. Those that are cut short while the
    // patience doubles take as long again.
    EXPECT_LT(job.run(), 2 * 3 * 8 * slowest) << slowest.count();
    EXPECT_EQ(job.expect_failure(Cause::dead, 1).ranks, std::vector{job.victim});
  }
}

// A dead rank is named, whichever die next: the root of a wave, or the one that judges.
TEST(Control, ADeathIsNamedThoughOthersFollowDuringTheQuery) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    Trouble job(40);
    congest(job.cluster, seed);
    job.cluster[job.victim].kill();
    std::set<int> dead{job.victim};
    for (std::uint64_t i = 0; i < 6; ++i) {
      const int rank = static_cast<int>(mix(seed, i) % (i == 0 ? 3 : 40));
      if (!dead.insert(rank).second) continue;
      job.cluster.after(150ms + 1ms * (mix(i, seed + 7) % 250),
                        [&job, rank] { job.cluster[rank].kill(); });
    }
    for (int rank = 0; rank < 40; ++rank) {
      if (rank != job.victim) job.all_reduce(rank);
    }
    EXPECT_LT(job.run(), 2s) << seed;
    for (int rank = 0; rank < 40; ++rank) {
      if (dead.contains(rank)) continue;
      const Failure failure = job.cluster[rank].failure().value_or(Failure{});
      EXPECT_TRUE(failure.cause == Cause::dead && dead.contains(failure.ranks.at(0)))
          << failure.message;
    }
  }
}

// Rank 15 has not made the call, which proves that the dead rank cannot have finished it.
TEST(Control, ADeathIsNamedSoonThoughAnotherRankFallsSilentDuringTheQuery) {
  for (int silent = 0; silent < 15; ++silent) {
    for (Duration when = 140ms; when < 200ms && silent != 5; when += 4ms) {
      Trouble job(16);
      job.cluster.message_time = [](std::size_t) { return 3ms; };
      job.cluster[5].kill();
      for (int rank = 0; rank < 15; ++rank) {
        if (rank != 5) job.all_reduce(rank);
      }
      job.cluster.after(when, [&job, silent] { job.cluster[silent].cut_off(); });
      EXPECT_LT(job.run(), 1200ms) << silent;
      EXPECT_EQ(job.cluster[(silent + 2) % 4].failure().value_or(Failure{}).ranks, std::vector{5});
    }
  }
}

TEST(Control, OneRankWarnsWhateverTheOrderOfTheGlobalRanks) {
  Trouble job(8, {1, 0, 2, 3, 7, 6, 5, 4});
  for (int rank = 0; rank < 8; ++rank) job.all_reduce(rank, rank == 2 ? 11s : 0s);
  job.run();
  job.expect_one_warning("rank 2 (host ");
}

TEST(Control, FallsSilentAfterADisagreementThatCannotBeExplained) {
  Trouble job(8);
  std::array<std::uint8_t, 8> data{};
  job.cluster[0].call(Kind::broadcast, {}, std::span(data));  // both only send
  job.cluster[1].call(Kind::reduce, {}, std::span(data));
  job.cluster.after(130ms, [&job] { job.cluster[1].kill(); });
  job.cluster.run_for(5s);
  job.expect_failure(Cause::disagreement, 1);
  job.cluster.reset_counts();
  job.cluster.run_for(1min);
  EXPECT_EQ(job.cluster.most().messages, 0);
}

TEST(Slow, ControlMessagesLessThanDoubleAtSixteenTimesTheRanks) {
  for (const Case& which : kCases) {
    SCOPED_TRACE(which.name);
    const std::size_t before = count(which, 1024).messages;
    EXPECT_LT(count(which, 16384).messages, 2 * before);
  }
}

}  // namespace
}  // namespace sennit::test
