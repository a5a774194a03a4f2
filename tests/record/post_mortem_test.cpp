// The verdicts on jobs that have ended in various ways. The chaos test has many more.
#include <set>

#include "record/recorded.hpp"
#include "record/snapshot.hpp"

namespace sennit::test {
namespace {

using Verdicts = Recorded;

TEST_F(Verdicts, AGoodJobHasNoCause) {
  Processes three = ranks(3);
  three.leave = true;
  expect_returned(three.run_joined([](Rank& /*own*/, Group& world) { check_sum(world); }));
  expect_verdict(job(), {}, {}, {"in good order"});
}

TEST_F(Verdicts, ARunningJobHasNotFailed) {
  expect_returned(ranks(2).run_joined([&](Rank& own, Group& world) {
    if (own.rank == 1) {
      await_wait_of(0, 1.5);
      const record::PostMortem found = record::examine(job());
      require(!found.cause && found.blamed == std::vector{1}, "rank 1 holds it up");
      require(found.details.ends_with("still running."), "it runs");
    }
    world.barrier();
  }));
}

// Rank 0 waits for rank 1, which waits in another group for rank 2.
TEST_F(Verdicts, TheAbsentRankIsBlamedThroughOtherGroupsWhenAWaiterDiesFirst) {
  std::ignore = ranks(3, {1}).run_joined([&](Rank& own, Group& world) {
    Group* left =
        own.rank < 2 ? &own.groups.emplace_back(world.subgroup(std::array{0, 1})) : nullptr;
    Group* right =
        own.rank > 0 ? &own.groups.emplace_back(world.subgroup(std::array{1, 2}, {.name = "right"}))
                     : nullptr;
    if (own.rank == 2) return own.await("seen");
    if (own.rank == 1) return void(right->barrier());
    std::thread([left] { left->barrier(); }).detach();
    await_wait_of(0, 1.5);
    await_wait_of(1, 1.5);
    own.announce("seen");
    die();
  });
  expect_verdict(job(), Cause::late, {2},
                 {"rank 1 waits for rank 2 in barrier(), call #1 of group \"right\""});
}

TEST_F(Verdicts, AnAbsentRankThatDiesFirstIsDead) {
  std::ignore = ranks(2).run_joined([&](Rank& own, Group& world) {
    check_sum(world, 7);
    if (own.rank == 0) return void(world.barrier());
    await_wait_of(0, 1.5);
    die();
  });
  expect_verdict(job(), Cause::dead, {1}, {"int32[7]", "Others had been waiting for it"});
}

TEST_F(Verdicts, CallsThatHoldNothingUpDoNotExcuseADeath) {
  std::ignore = ranks(2).run_joined([&](Rank& own, Group& world) {
    static std::array<int, 1> data{};
    Group& side = own.groups.emplace_back(world.subgroup(std::array{0, 1}));
    std::thread([&] { error_of([&] { side.recv(std::span(data), 1 - own.rank); }); }).detach();
    const Work unheeded = own.rank == 1 ? side.barrier({.async = true}) : Work();
    for (int step = 0; step < 30 || own.rank == 0; ++step, usleep(50'000)) check_sum(world);
    die();
  });
  expect_verdict(job(), Cause::dead, {1}, {"died first"});
}

TEST_F(Verdicts, AFailureThatWasSurvivedDoesNotHideALaterDeath) {
  std::ignore = ranks(2).run_joined([&](Rank& own, Group& world) {
    Group side = world.subgroup(std::array{0, 1});
    world.barrier();
    own.rank == 0 ? side.abort() : void(error_of([&] { side.barrier(); }));
    for (int step = 0; step < 30 || own.rank == 0; ++step, usleep(50'000)) check_sum(world);
    die();
  });
  expect_verdict(job(), Cause::dead, {1}, {"survived an earlier failure: rank 0"});
}

// Rank 0 dies, and the others go on without it.
Group& go_on(Rank& own, Group& world) {
  if (own.rank == 0) die();
  require(error_of([&] { world.barrier(); }).has_value(), "the world fails");
  Group& rest = own.groups.emplace_back(world.subgroup(std::array{1, 2, 3}));
  check_sum(rest);
  return rest;
}

TEST_F(Verdicts, SurvivorsThatGoOnAreSaidTo) {
  Processes four = ranks(4);
  four.leave = true;
  expect_returned(four.run_joined(go_on), {0});
  expect_verdict(job(), Cause::dead, {0}, {"died before doing its part", "Some ranks went on"});
}

TEST_F(Verdicts, ADeathThatWasSurvivedDoesNotHideALaterOne) {
  std::ignore = ranks(4).run_joined([](Rank& own, Group& world) {
    Group& rest = go_on(own, world);
    if (own.rank == 3) die();
    rest.barrier();
  });
  expect_verdict(job(), Cause::dead, {3}, {"survived an earlier failure: rank 0"});
}

TEST_F(Verdicts, ADeathIsKnownWithoutTheDeadRanksRecord) {
  std::ignore = ranks(2).run_joined([&](Rank& own, Group& /*world*/) {
    if (own.rank == 1) {
      for (const auto& file : std::filesystem::directory_iterator(folder.path)) {
        if (count_of(file.path().filename(), concat('-', getpid(), '-')) > 0)
          std::filesystem::remove(file);
      }
      own.announce("removed");
      die();
    }
    own.await("removed");
    while (recording_of(job(), 0).notes.losses.empty()) std::this_thread::sleep_for(20ms);
  });
  expect_verdict(job(), Cause::dead, {1}, {"Its record is lost"});
}

TEST_F(Verdicts, ARankThatLeftBeforeTheOthersWereKilledIsNamed) {
  expect_returned(ranks(3).run_joined([](Rank& own, Group& world) {
    check_sum(world);
    if (own.rank == 1) return world.close();
    own.await_end_of(1);
    std::this_thread::sleep_for(300ms);
  }));
  expect_verdict(job(), Cause::departed, {1}, {"left its group first"});
}

TEST_F(Verdicts, AFrozenRankIsNamed) {
  std::ignore = ranks(3, {0, 1}).run_joined([&](Rank& own, Group& world) {
    if (own.rank == 1) freeze();
    std::thread([&world] { error_of([&] { world.barrier(); }); }).detach();
    if (own.rank == 0) stay_away();
    const auto silence = [this] {
      const record::Job now = job();
      return recording_of(now, 0).last_sign - recording_of(now, 1).last_sign;
    };
    while (silence() < 3s / 1ns) std::this_thread::sleep_for(50ms);
    await_wait_of(0, 1.5);
    kill(recording_of(job(), 0).notes.pid, SIGSTOP);
    for (const int rank : {0, 1, 2}) kill(recording_of(job(), rank).notes.pid, SIGKILL);
  });
  expect_verdict(job(), Cause::frozen, {1}, {"is frozen"});
}

TEST_F(Verdicts, ADeadlockIsShown) {
  std::ignore = ranks(2).run_joined([&](Rank& own, Group& world) {
    std::thread([&] {
      for (const int rank : {0, 1}) await_wait_of(rank, 1.5);
      if (own.rank == 0) die();
    }).detach();
    std::array<int, 1> data{};
    world.recv(std::span(data), 1 - own.rank);
  });
  expect_verdict(job(), Cause::deadlock, {0, 1}, {"rank 1 waits for rank 0 in recv("});
}

TEST_F(Verdicts, ARankThatNeverCameIsBlamedForAJobKilledWhileItJoined) {
  std::ignore = ranks(3, {0, 2}).run([&](Rank& own) {
    if (own.rank != 1) own.join();
    const auto has_waited = [](const record::Recording& one) {
      return one.last_sign - one.notes.groups[0].began > 2s / 1ns;
    };
    while (std::ranges::count_if(record::read_folder(folder.path).recordings, has_waited) < 2) {
      std::this_thread::sleep_for(50ms);
    }
  });
  expect_verdict(job(), Cause::late, {1}, {"has not joined"});
}

TEST_F(Verdicts, RanksThatNoneSawDieAreNotBlamed) {
  std::ignore = ranks(3).run_joined([&](Rank& own, Group& world) {
    check_sum(world);
    if (own.rank != 0) return;
    for (const int rank : {1, 2}) own.await_end_of(rank);
  });
  record::Job killed = job();
  for (record::Recording& recording : killed.recordings) {
    recording.notes.losses.clear();
    recording.last_sign = killed.recordings.front().last_sign;
  }
  expect_verdict(killed, Cause::dead, {}, {"all ranks ended together"});
  killed.recordings.resize(1);
  expect_verdict(killed, Cause::dead, {}, {"no record shows who was first"});
}

// Returns the job as if it had ended 1 ms after the death of rank 3 was seen, with only the ranks
// in `failed` having noted a failure of their last group.
record::Job end_at_once(record::Job job, const std::set<int>& failed) {
  const std::uint64_t dead = recording_of(job, 3).notes.process;
  std::int64_t seen = INT64_MAX;
  for (const record::Recording& recording : job.recordings) {
    for (const record::LossNote& loss : recording.notes.losses) {
      if (loss.process == dead) seen = std::min(seen, loss.time);
    }
  }
  require(seen != INT64_MAX, "the death was seen");
  const std::int64_t end = seen + (1ms / 1ns);
  for (record::Recording& recording : job.recordings) {
    recording.last_sign = std::min(recording.last_sign, end);
    std::optional<record::FailureNote>& failure = recording.notes.groups.back().failure;
    failure.reset();
    if (!failed.contains(job.rank_of(recording))) continue;
    recording.last_sign = end;
    failure = {end, Cause::dead, "rank 3 died", {3}};
  }
  return job;
}

TEST_F(Verdicts, ADeathThatHalfOfTheRanksNamedIsBlamedThoughTheyExitedAtOnce) {
  std::ignore = ranks(4).run_joined([](Rank& own, Group& world) {
    check_sum(world);
    own.rank == 3 ? die() : void(world.barrier());
  });
  expect_verdict(end_at_once(job(), {1, 2}), Cause::dead, {3},
                 {"died first", "may have been killed from outside"});
  expect_verdict(end_at_once(job(), {1}), Cause::dead, {}, {"all ranks ended together"});
}

TEST_F(Verdicts, AJobThatHasShrunkMayHaveBeenKilledAsAWhole) {
  std::ignore = ranks(4).run_joined([](Rank& own, Group& world) {
    Group& rest = go_on(own, world);
    own.rank == 3 ? die() : void(rest.barrier());
  });
  expect_verdict(end_at_once(job(), {1, 2}), Cause::dead, {3},
                 {"died first", "may have been killed from outside"});
}

TEST_F(Verdicts, ALongCallThatEndedLastIsNoHoldUp) {
  std::ignore = ranks(2).run_joined([&](Rank& own, Group& world) {
    std::array<int, 1> data{};
    if (own.rank == 1) await_wait_of(0, 1.2);
    own.rank == 0 ? world.recv(std::span(data), 1) : world.send(std::span(data), 0);
  });
  const record::Job killed = job();
  const record::Recording& waiter = recording_of(killed, 0);
  EXPECT_FALSE(record::Snapshot(killed, waiter.at(waiter.last_sign)).find_hold_up(nullptr));
}

TEST_F(Verdicts, ADisagreementIsFoundInTheCallsThoughNoRankLivedToRaiseIt) {
  std::ignore =
      ranks(3).run_joined([](Rank& own, Group& world) { check_sum(world, own.rank == 2 ? 9 : 8); });
  record::Job cut_short = job();
  for (record::Recording& recording : cut_short.recordings)
    recording.notes.groups[0].failure.reset();
  const auto has_call = [](const record::Recording& one) { return !one.calls.empty(); };
  // A rank that was slow to start may have had the error before it made its call.
  const bool have_all = std::ranges::all_of(cut_short.recordings, has_call);
  const int other = has_call(recording_of(cut_short, 0)) ? 0 : 1;
  expect_verdict(cut_short, Cause::disagreement, have_all ? std::vector{2} : std::vector{other, 2},
                 {"int32[8]", "int32[9]"});
}

}  // namespace
}  // namespace sennit::test
