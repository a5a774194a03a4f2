#include "watch/links.hpp"

namespace sennit::test {
namespace {

SENNIT_OVER_EACH_LINK(Disagreement);

// Ranks 0 and 1 pass false, and rank 2 true.
struct Mistake {
  void (*call)(Group&, bool is_odd);
  std::vector<std::string> mentions;
};

void expect_all_see(const Processes& three, const std::vector<Mistake>& mistakes) {
  for (const Mistake& mistake : mistakes) {
    const auto outcomes = three.run_joined([&](Rank& own, Group& world) {
      mistake.call(world, own.rank == 2);
      // A rank that only sends learns in its next call.
      world.barrier();
    });
    for (const Outcome& outcome : outcomes) {
      EXPECT_EQ(outcome.cause, Cause::disagreement) << outcome;
      EXPECT_THAT(outcome.ranks, testing::Contains(2)) << outcome;
      expect_text(outcome.message, {"ranks disagree about", "call #1 of group \"world\""});
      expect_text(outcome.message, mistake.mentions);
    }
  }
}

TEST_P(Disagreement, AboutCounts) {
  expect_all_see(
      ranks(3),
      {{[](Group& group, bool odd) { group.all_reduce(floats(odd ? 0 : 1)); }, {"[0]", "[1]"}},
       {[](Group& group, bool odd) { group.all_reduce(floats(odd ? 3000000 : 7)); },
        {"[7]", "[3000000]"}},
       {[](Group& group, bool odd) { group.broadcast(floats(odd ? 5 : 0), 0); }, {"[0]", "[5]"}},
       {[](Group& group, bool odd) { group.all_gather(floats(odd ? 2 : 4), floats(odd ? 6 : 12)); },
        {"all_gather(float32[2])", "all_gather(float32[4])"}},
       {[](Group& group, bool odd) { group.gather(floats(odd ? 2 : 4), floats(odd ? 6 : 12), 0); },
        {"about gather", "rank 2 sends float32[2]", "rank 0 expects float32[4]"}},
       {[](Group& group, bool odd) {
          group.gather(floats(odd ? 2 : 4), floats(12), 0, {.has_equal_parts = true});
        },
        {"gather(float32[2], root=0)"}},
       {[](Group& group, bool odd) {
          odd ? group.scan(floats(2)) : group.exclusive_scan(floats(2));
        },
        {" scan(float32[2], SUM)", "exclusive_scan(float32[2], SUM)"}},
       {[](Group& group, bool odd) { group.scatter(floats(odd ? 6 : 12), floats(odd ? 2 : 4), 2); },
        {"about scatter", "rank 2 sends float32[2]", "expects float32[4]"}}});
}

TEST(PartsThatAreRelayed, AreComparedByTheirReceivers) {
  for (const bool gathers : {true, false}) {
    const auto outcomes = Processes{{placed(5, 2)}}.run_joined([&](Rank& own, Group& world) {
      const Buffer part = floats(own.rank == 4 ? 1000 : 2);
      gathers ? world.gather(part, floats(10), 0) : world.scatter(floats(10), part, 0);
      world.barrier();
    });
    for (const Outcome& outcome : outcomes) {
      expect_error(outcome, Cause::disagreement, {0, 4}, {"float32[1000]", "float32[2]"});
    }
  }
}

TEST_P(Disagreement, AboutArgumentsThatLeaveTheBytesAlike) {
  expect_all_see(
      ranks(3),
      {{[](Group& group, bool odd) {
          group.all_reduce(floats(8, odd ? DType::int32 : DType::float32));
        },
        {"float32[8]", "int32[8]"}},
       {[](Group& group, bool odd) { group.all_reduce(floats(8), odd ? Op::max : Op::sum); },
        {"SUM", "MAX"}},
       {[](Group& group, bool odd) {
          group.reduce_scatter(floats(6), floats(2), odd ? Op::min : Op::sum);
        },
        {"SUM", "MIN"}},
       {[](Group& group, bool odd) {
          const std::vector parts{floats(odd ? 1 : 2), floats(odd ? 2 : 1), floats(3)};
          group.all_gather(floats(parts[group.rank()].count), parts);
        },
        {"uneven parts"}},
       {[](Group& group, bool odd) { odd ? group.barrier() : group.all_reduce(floats(0)); },
        {"barrier()", "all_reduce("}}});
}

TEST_P(Disagreement, InWhichNoDataFlows) {
  expect_all_see(
      ranks(3),
      {{[](Group& group, bool odd) { group.broadcast(floats(8), odd ? 0 : 2); },
        {"root=0", "root=2"}},
       {[](Group& group, bool odd) { group.reduce(floats(8), odd ? 0 : 2); }, {"root=0", "root=2"}},
       {[](Group& group, bool /*odd*/) { group.broadcast(floats(8), group.rank()); }, {"root=2"}},
       {[](Group& group, bool odd) {
          const std::vector none{floats(0), floats(0), floats(0)};
          const std::vector one{floats(1), floats(0), floats(0)};
          group.all_to_all(floats(0), odd ? one : none);
        },
        {"rank 0 sends float32[0]", "rank 2 expects float32[1]"}}});
}

TEST_P(Disagreement, AboutALastCallThatEveryoneFinishedIsStillFound) {
  const auto outcomes = ranks(2).run_joined([](Rank& own, Group& world) {
    world.broadcast(floats(8), own.rank);
    // No collective follows, so only the watch can compare.
    world.recv(floats(1), 1 - own.rank);
  });
  for (const Outcome& outcome : outcomes) {
    expect_error(outcome, Cause::disagreement, {0, 1}, {"root=0", "root=1"});
  }
}

TEST_P(Disagreement, ThatNoCallIsLeftToReportIsAWarningOnClosing) {
  for (const Duration pause : {0ms, 400ms}) {
    const auto outcomes = ranks(2).run_joined([pause](Rank& own, Group& world) {
      own.join("keeps the control connection open", {0, 1});
      world.broadcast(floats(8), own.rank);
      own.announce(concat("sent-", own.rank));
      own.await(concat("sent-", 1 - own.rank));
      if (own.rank == 1) world.close();
      // Joining uses the control connection, so it ends after the farewell has come.
      own.join("last", {0, 1});
      std::this_thread::sleep_for(pause);
      world.close();
    });
    expect_returned(outcomes);
    expect_text(outcomes[0].log, {"warning: ranks disagree about call #1", "root=0", "root=1"});
  }
}

TEST_P(Disagreement, ASkippedCallShowsWhereTheSidesParted) {
  Processes four = ranks(4);
  four.job.options.global_ranks = {10, 11, 12, 13};
  four.job.options.hooks.call_site = [] { return std::string("train.py:42"); };
  const auto outcomes = four.run_joined([](Rank& own, Group& world) {
    world.broadcast(floats(10), 0);
    world.all_reduce(floats(20));
    // The odd one comes last, so that the majority is known.
    for (int rank = 0; rank < 3 && own.rank == 3; ++rank) own.await(concat("called-", rank));
    if (own.rank == 3) world.barrier();
    const std::array<std::int64_t, 2> shape{5, 6};
    Work work = world.all_reduce(floats(30), {}, {.async = true, .shape = shape});
    own.announce(concat("called-", own.rank));
    work.wait();
  });
  for (const Outcome& outcome : outcomes) {
    expect_error(outcome, Cause::disagreement, {13},
                 {"sennit: ranks disagree about call #3 of group \"world\"\n",
                  "\n  ranks 10-12:  all_reduce(float32[30] shaped 5x6, SUM)",
                  "\n  rank 13:      barrier()     host h0, pid ", "at train.py:42",
                  "\n  #1  broadcast(float32[10], root=0)\n  #2  all_reduce(float32[20], SUM)\n"});
  }
}

TEST_P(Disagreement, ASenderThatRanFarAheadStillRemembersTheCall) {
  const auto outcomes = ranks(2).run_joined([](Rank& own, Group& world) {
    if (own.rank == 1) own.await("ahead");
    for (int call = 1; call <= 200; ++call)
      world.broadcast(floats(call == 3 ? 7 + own.rank : 1), 0);
    own.announce("ahead");
    world.barrier();
  });
  for (const Outcome& outcome : outcomes) {
    expect_error(outcome, Cause::disagreement, {0, 1}, {"call #3 ", "[7]", "[8]"});
  }
}

TEST_P(Disagreement, BetweenASendAndItsReceive) {
  for (const std::size_t count : {100, 100000}) {
    const auto outcomes = ranks(3).run_joined([count](Rank& own, Group& world) {
      if (own.rank == 0) world.send(floats(count), 1, 7);
      if (own.rank == 1) world.recv(floats(200), 0, 7);
      world.barrier();
    });
    for (const Outcome& outcome : outcomes) {
      expect_error(
          outcome, Cause::disagreement, {0, 1},
          {"tag 7", concat("rank 0 sends float32[", count, ']'), "rank 1 expects float32[200]"});
    }
  }
}

TEST_P(Disagreement, SticksToItsGroupAndSparesOthers) {
  expect_returned(ranks(2).run_joined([](Rank& own, Group& world) {
    Group& spare = own.join("spare", {0, 1});
    const auto first = error_of([&] { world.all_reduce(floats(1 + own.rank)); });
    const auto next = error_of([&] { world.barrier(); });
    require(first && next && std::string(first->what()) == next->what(), "the error sticks");
    check_sum(spare);
    world.close();
    require(own.log_of(own.rank).empty(), "an error that was raised is not also a warning");
  }));
}

TEST_P(Disagreement, SparesEarlierCalls) {
  expect_returned(ranks(3).run_joined([](Rank& own, Group& world) {
    if (own.rank == 2) own.await("failed");
    int value = own.rank == 0 ? 42 : 0;
    world.broadcast(std::span(&value, 1), 0);
    require(value == 42, "the earlier call has its data");
    require(error_of([&] { world.all_reduce(floats(1 + own.rank)); }).has_value(), "it fails");
    own.announce("failed");
  }));
}

}  // namespace
}  // namespace sennit::test
