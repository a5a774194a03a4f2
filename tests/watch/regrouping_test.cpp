// Survivors' agreement, and groups that are made from handles.
#include "sennit/detail.hpp"
#include "watch/links.hpp"

namespace sennit::test {
namespace {

SENNIT_OVER_EACH_LINK(Regrouping);

std::vector<int> agree(const Group& group, const std::vector<int>& excluded,
                       std::chrono::milliseconds timeout = 5min) {
  return detail::agree_on_survivors(group, excluded, timeout);
}

// Among 20 ranks, most are no neighbour of a given one, and the dead leave a gap of four.
TEST_P(Regrouping, DeathsThatNobodyNamesAreFoundAndAgreedOn) {
  const std::set<int> dead{0, 7, 8, 9, 10, 19};
  const auto outcomes = ranks(20).run_joined([&](Rank& own, Group& world) {
    if (dead.contains(own.rank)) kill(getpid(), SIGKILL);
    const std::vector<int> left = agree(world, {});
    require(left == std::vector{1, 2, 3, 4, 5, 6, 11, 12, 13, 14, 15, 16, 17, 18}, "all agree");
    check_sum(own.groups.emplace_back(detail::shrink(world, left, {})), 5000);
  });
  expect_returned(outcomes, dead);
}

TEST_P(Regrouping, ADeathAfterTheAgreementGivesAllAGroupThatShrinksAgain) {
  const auto outcomes = ranks(6).run_joined([](Rank& own, Group& world) {
    if (own.rank == 5) kill(getpid(), SIGKILL);
    const std::vector<int> left = agree(world, {5});
    own.announce(concat("agreed-", own.rank));
    if (own.rank == 2) {
      for (const int rank : left) own.await(concat("agreed-", rank));
      kill(getpid(), SIGKILL);
    }
    Group& five = own.groups.emplace_back(detail::shrink(world, left, {}));
    require(five.size() == 5, "the dead rank is a member");
    try {
      five.barrier();
      require(false, "the group has failed");
    } catch (const Error& error) {
      require(error.cause() == Cause::dead && error.ranks() == std::vector{2}, error.what());
    }
    Group& four = own.groups.emplace_back(detail::shrink(five, agree(five, {2}), {}));
    require(four.size() == 4, "four are left");
    check_sum(four);
  });
  expect_returned(outcomes, {2, 5});
}

TEST_P(Regrouping, AFrozenRankIsNamedByAll) {
  const auto outcomes = ranks(9, {4}).run_joined([](Rank& own, Group& world) {
    if (own.rank == 4) kill(getpid(), SIGSTOP);
    agree(world, {}, kShortTimeout);
  });
  expect_blame(outcomes, Cause::late, 4, {"has not made the call, or is stopped"});
}

TEST_P(Regrouping, ALoneSurvivorNeedNotHaveBeenConnectedToTheDead) {
  const auto outcomes = ranks(6).run_joined([](Rank& own, Group& world) {
    if (own.rank != 0) kill(getpid(), SIGKILL);
    require(agree(world, {}) == std::vector{0}, "one is left");
  });
  expect_returned(outcomes, {1, 2, 3, 4, 5});
}

TEST_P(Regrouping, ARankThatStopsAfterItHasAnsweredIsWarnedOf) {
  Processes four = ranks(4, {2});
  four.job.environment["SENNIT_WARN_SECONDS"] = "1";
  expect_returned(four.run_joined([](Rank& own, Group& world) {
    if (own.rank == 1 || own.rank == 2) std::thread([&world] { agree(world, {}); }).detach();
    if (own.rank == 2) {
      std::this_thread::sleep_for(300ms);
      kill(getpid(), SIGSTOP);
    }
    while (own.log_of(1).find("warning: rank 2 ") == std::string::npos) usleep(10'000);
  }),
                  {2});
}

TEST_P(Regrouping, ANewcomerJoinsByItsHandle) {
  const auto outcomes = ranks(3).run([](Rank& own) {
    // NOLINTBEGIN(concurrency-mt-unsafe): there is one thread
    setenv("SENNIT_LINKS", GetParam().c_str(), 1);
    setenv("SENNIT_INTERFACES", "lo", 1);
    // NOLINTEND(concurrency-mt-unsafe)
    const auto file = [&](int process) { return concat(own.folder, "/handle-", process); };
    std::ofstream(file(own.rank)) << Group::own_handle();
    own.announce(concat("published-", own.rank));
    const auto join = [&](int epoch, const std::vector<int>& members) {
      std::vector<std::string> handles;
      for (const int process : members) {
        own.await(concat("published-", process));
        handles.push_back(contents_of(file(process)));
      }
      Group& group = own.groups.emplace_back(Group::from_handles(handles, epoch));
      require(members[group.rank()] == own.rank, "the ranks are as listed");
      check_sum(group, 5000);
    };
    if (own.rank != 2) join(0, {0, 1});
    if (own.rank == 0) kill(getpid(), SIGKILL);
    join(1, {2, 1});
  });
  expect_returned(outcomes, {0});
}

}  // namespace
}  // namespace sennit::test
