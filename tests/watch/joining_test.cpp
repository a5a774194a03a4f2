// Faults that strike while a second group is being made, which the first helps to explain.
#include "watch/links.hpp"

namespace sennit::test {
namespace {

SENNIT_OVER_EACH_LINK(Joining);

TEST_P(Joining, AMemberThatHasDiedIsNamedAtOnce) {
  for (const bool uses_store : {true, false}) {
    const auto outcomes = ranks(6).run_joined([uses_store](Rank& own, Group& world) {
      if (own.rank == 3) die();
      const std::vector<int> members{5, 3, 0, 1, 2, 4};
      uses_store ? void(own.join("next", members))
                 : void(world.subgroup(members, {.name = "next"}));
    });
    expect_blame(outcomes, Cause::dead, 3, {"joining group \"next\""});
  }
}

TEST_P(Joining, AMemberThatHasDiedIsNamedWithNoGroupOpen) {
  const auto outcomes = ranks(3).run_joined([](Rank& own, Group& world) {
    if (own.rank == 1) die();
    world.close();
    (void)world.subgroup(std::array{0, 1, 2});
  });
  expect_blame(outcomes, Cause::dead, 1);
}

TEST_P(Joining, SubgroupsOfSimilarListsAreNotConfused) {
  expect_returned(ranks(3).run_joined([](Rank& own, Group& world) {
    for (const std::vector<int>& members : {std::vector{0, 2}, {0, 1, 2}, {2}, {1, 2}, {0, 2}}) {
      if (std::ranges::count(members, own.rank) == 0) continue;
      check_sum(own.groups.emplace_back(world.subgroup(members)));
    }
  }));
}

TEST_P(Joining, AFrozenMember) {
  const auto outcomes = ranks(3, {1}).run_joined([](Rank& own, Group& /*world*/) {
    if (own.rank == 1) freeze();
    own.job.options.timeout = kShortTimeout;
    own.join("next", {0, 1, 2});
  });
  expect_blame(outcomes, Cause::frozen, 1, {"timeout after 1 s in joining group \"next\""});
}

TEST_P(Joining, ARankThatMakesACallInsteadIsACycle) {
  const auto outcomes = ranks(2, {1}).run_joined([](Rank& own, Group& world) {
    own.job.options.timeout = kShortTimeout;
    own.rank == 0 ? void(own.join("next", {0, 1})) : void(world.barrier());
  });
  expect_error(outcomes[0], Cause::deadlock, {0, 1},
               {"rank 0 waits for rank 1 in joining group \"next\"",
                "rank 1 waits for rank 0 in barrier()"});
}

TEST_P(Joining, ARankThatWaitsToJoinIsNotBlamed) {
  const auto outcomes = ranks(3, {1, 2}).run_joined([](Rank& own, Group& world) {
    if (own.rank == 2) stay_away();
    if (own.rank == 1) own.join("next", {1, 2});
    world.barrier({.timeout = kShortTimeout});
  });
  expect_error(outcomes[0], Cause::late, {2});
}

TEST_P(Joining, AMemberThatHasClosedTheFirstGroupIsWaitedFor) {
  expect_returned(ranks(2).run_joined([](Rank& own, Group& world) {
    if (own.rank == 1) {
      world.close();
      std::this_thread::sleep_for(500ms);
    }
    Group next = world.subgroup(std::array{1, 0});
    check_sum(next);
  }));
}

}  // namespace
}  // namespace sennit::test
