// Which ranks and links are called slow, in jobs whose times are made up.
#include <gmock/gmock.h>

#include <functional>

#include "watch/slowness.hpp"

namespace sennit::test {
namespace {

// Ranks that compute, and then meet in calls. Each has a clock of its own.
class MadeUpJob {
 public:
  explicit MadeUpJob(int size) : calls_(size), now_(size) {}

  void compute(const std::function<double(int rank)>& seconds) {
    for (std::size_t rank = 0; rank < now_.size(); ++rank)
      now_[rank] += seconds(static_cast<int>(rank));
  }
  // Its data takes `data` seconds, and comes from `remote(rank)`.
  void meet(
      std::uint64_t count, double data = 1e-5,
      const std::function<int(int rank)>& remote = [](int) { return -1; }) {
    const double last = std::ranges::max(now_);
    const auto slowest = static_cast<int>(std::ranges::max_element(now_) - now_.begin());
    for (int rank = 0; double& now : now_) {
      TimedCall& call = calls_[rank].emplace_back();
      call.began = static_cast<std::int64_t>(1e9 * (now + (1000 * rank)));
      call.count = count;
      call.heard = static_cast<float>(last - now);
      call.ended = static_cast<float>(last + data - now);
      call.awaited = slowest;
      call.remote = remote(rank++);
      call.state = TimedCall::State::done;
      now = last + data + 2e-5;
    }
  }

  // A call of one rank, which waits for `awaited` until `until` if that is later. Returns its end.
  double wait(int rank, std::uint64_t count, int awaited = -1, double until = 0) {
    TimedCall& call = calls_[rank].emplace_back();
    call.began = static_cast<std::int64_t>(1e9 * (now_[rank] + (1000 * rank)));
    call.count = count;
    call.heard = call.ended = static_cast<float>(std::max(until - now_[rank], 0.0));
    call.awaited = awaited;
    call.state = TimedCall::State::done;
    return now_[rank] = std::max(now_[rank], until) + 1e-5;
  }
  double work(int rank, double seconds) { return now_[rank] += seconds; }
  // Adds a call that another thread waits in from start to end.
  void listen(int rank) {
    TimedCall call = calls_[rank].front();
    call.heard = call.ended = 1e4;
    calls_[rank].insert(calls_[rank].begin(), call);
  }

  [[nodiscard]] Slowness judge() const {
    const int size = static_cast<int>(now_.size());
    const Roster roster{"world", 0, {}, std::make_shared<MemberTable>(size)};
    Reports reports;
    for (int rank = 0; rank < size; ++rank) {
      MemberInfo member;
      member.process.id = rank + 1;
      member.process.host = concat('h', rank);
      roster.table->set(rank, member);
      reports[rank + 1].pace = measure_pace(calls_[rank]);
    }
    return find_slowness(Evidence(roster, reports));
  }

 private:
  std::vector<std::vector<TimedCall>> calls_;
  std::vector<double> now_;
};

// Each step takes 10 ms of work, and 30 ms more on the ranks that are late in it.
Slowness judge(int size, const std::function<bool(int rank, int step)>& is_late,
               const std::vector<std::uint64_t>& counts = {1}, int steps = 90) {
  MadeUpJob job(size);
  for (int step = 0; step < steps; ++step) {
    job.compute([&](int rank) { return is_late(rank, step) ? 0.04 : 0.01; });
    for (const std::uint64_t count : counts) job.meet(count != 0 ? count : 100 + step);
  }
  return job.judge();
}

bool rank_one(int rank, int /*step*/) { return rank == 1; }

TEST(Straggler, IsNamedWithWhatItCosts) {
  for (const int size : {2, 3, 64}) {
    EXPECT_EQ(
        judge(size, rank_one).text,
        "rank 1 (host h1, pid 0) is a straggler: the others wait 30 ms for it in each step of "
        "40 ms, which is 75% of the job's time");
  }
}

TEST(Straggler, IsFoundHoweverAStepIsMadeOfCalls) {
  EXPECT_EQ(judge(3, rank_one, std::vector<std::uint64_t>(50, 7)).straggler, 1);
  EXPECT_EQ(judge(3, rank_one, {1, 2, 2, 2, 2, 3, 4, 4, 4}).straggler, 1);
  EXPECT_EQ(judge(3, rank_one, {0}).straggler, 1);  // no two calls alike
}

TEST(Straggler, IsFoundInAStepOfManyLayers) {
  MadeUpJob job(4);
  for (int step = 0; step < 20; ++step) {
    job.compute([](int rank) { return rank == 2 ? 0.2 : 0.0; });
    for (int layer = 0; layer < 100; ++layer) {
      job.compute([](int /*rank*/) { return 0.003; });
      job.meet(4096);
    }
    job.meet(1);
  }
  EXPECT_EQ(job.judge().straggler, 2);
}

TEST(Straggler, NeedNotBeLateAtEveryStepOrAlone) {
  EXPECT_EQ(judge(3, [](int rank, int step) { return rank == 1 && step % 5 != 0; }).straggler, 1);
  EXPECT_THAT(judge(8, [](int rank, int /*step*/) { return rank == 1 || rank == 6; }).text,
              testing::AllOf(testing::HasSubstr("rank 1"), testing::HasSubstr("rank 6")));
}

TEST(Straggler, IsJudgedByTheLatestSteps) {
  EXPECT_EQ(judge(
                3, [](int rank, int step) { return rank == (step < 2000 ? 0 : 2); }, {1}, 2300)
                .straggler,
            2);
}

TEST(Straggler, IsNoneOfRanksThatTakeTurnsOrAreLateNowAndThen) {
  for (const int size : {2, 3, 5}) {
    EXPECT_EQ(judge(size, [=](int rank, int step) { return rank == step % size; }).text, "");
    EXPECT_EQ(judge(size, [](int rank, int step) { return rank == 0 && step % 4 == 0; }).text, "");
    EXPECT_EQ(judge(size, [](int /*rank*/, int /*step*/) { return true; }).text, "");
  }
  EXPECT_EQ(judge(3, rank_one, {1}, 5).text, "");
}

TEST(Straggler, IsFoundBesideAListeningThreadACheckpointAndALastEvaluation) {
  MadeUpJob job(2);
  for (int step = 0; step < 280; ++step) {
    job.compute([=](int rank) {
      return step >= 80 ? 0.003 : rank == 1 ? 0.04 : step == 40 ? 9 : 0.01;
    });
    job.meet(step < 80 ? 1000 : 2);
  }
  for (const int rank : {0, 1}) job.listen(rank);
  EXPECT_EQ(job.judge().straggler, 1);
}

TEST(Straggler, IsThePipelinesSlowStageAndNotItsFirst) {
  constexpr int kStages = 4;
  MadeUpJob job(kStages);
  for (int pass = 0; pass < 30; ++pass) {
    const int direction = pass % 2 == 0 ? 1 : -1;
    for (int batch = 0; batch < 4; ++batch) {
      double sent = 0;
      for (int rank = direction > 0 ? 0 : kStages - 1; rank >= 0 && rank < kStages;
           rank += direction) {
        if (sent > 0) job.wait(rank, 2 + direction, rank - direction, sent);
        job.work(rank, rank == 1 ? 0.015 : 0.005);
        sent = job.wait(rank, 12 + direction);
      }
    }
  }
  const Slowness found = job.judge();
  EXPECT_EQ(found.straggler, 1);
  EXPECT_THAT(found.text, testing::Not(testing::HasSubstr("Also")));
}

TEST(Straggler, IsNoneOfEqualWorkersOrOfRanksThatNobodyWaitsFor) {
  EXPECT_EQ(judge(3, [](int rank, int /*step*/) { return rank != 0; }).text, "");
  MadeUpJob job(4);
  for (int step = 0; step < 50; ++step) {
    for (int turn = 0; turn < 2; ++turn) job.wait(1 - turn, 1 + turn, turn, job.work(turn, 0.01));
    for (const int rank : {2, 3}) job.wait(rank, 1, 5 - rank, job.work(rank, 0.02) + 1e-4);
  }
  EXPECT_EQ(job.judge().text, "");
}

Slowness judge_network(const std::function<int(int rank)>& remote, double data) {
  MadeUpJob job(8);
  for (int step = 0; step < 30; ++step) {
    job.compute([](int /*rank*/) { return 0.01; });
    job.meet(1, data, remote);
  }
  return job.judge();
}

TEST(SlowLink, IsNamedOnlyIfItStandsOut) {
  const auto to_five = [](int rank) { return rank == 5 ? 0 : 5; };
  const Slowness found = judge_network(to_five, 0.03);
  EXPECT_EQ(found.straggler, std::nullopt);
  EXPECT_EQ(found.link, (std::vector{0, 5}));
  EXPECT_THAT(found.text, testing::HasSubstr("its data takes 7"));
  EXPECT_EQ(judge_network(to_five, 0.001).text, "");
  const Slowness even = judge_network([](int rank) { return (rank + 1) % 8; }, 0.03);
  EXPECT_TRUE(even.link.empty());
  EXPECT_THAT(even.text, testing::HasSubstr("no one link stands out"));
}

TEST(Waits, ThatOverlapCountOnce) {
  std::vector<TimedCall> calls(2);
  calls[1].began = 1'000'000'000;
  for (TimedCall& call : calls) call.heard = call.ended = 2;
  EXPECT_DOUBLE_EQ(seconds_waited(calls), 3);
}

}  // namespace
}  // namespace sennit::test
