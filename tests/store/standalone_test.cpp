// Whole groups made through the stores.
#include <gtest/gtest.h>

#include <functional>
#include <future>
#include <vector>

#include "base/clock.hpp"
#include "sennit/group.hpp"
#include "store/helpers.hpp"

namespace sennit::store {
namespace {

void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::future<void>> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.push_back(std::async(std::launch::async, body, i));
  for (std::future<void>& thread : threads) thread.get();
}

int sum_of(Group group, int value) {
  group.all_reduce(std::span(&value, 1));
  return value;
}

class Standalone : public testing::Test {
 protected:
  TemporaryDirectory directory;
  TestPort port;
  std::string file = "file://" + directory.path;
  std::string tcp = concat("tcp://127.0.0.1:", port.number());
};

TEST_F(Standalone, GroupsFollowEachOtherAtOneAddress) {
  for (const std::string& address : {file, tcp}) {
    on_threads(5, [&](int rank) {
      std::vector<Group> groups;
      while (groups.size() < 4)
        groups.push_back(Group::from_address(address, rank, 5, {.timeout = 30s}));
      for (Group& group : groups) EXPECT_EQ(sum_of(std::move(group), 1 << rank), 31) << address;
    });
  }
}

TEST_F(Standalone, GroupsWithDifferentNamesMeetAtOnce) {
  for (const std::string& address : {file, tcp}) {
    on_threads(4, [&](int thread) {
      const bool is_first = thread < 2;
      const GroupOptions options{.name = is_first ? "first" : "second", .timeout = 30s};
      EXPECT_EQ(sum_of(Group::from_address(address, thread % 2, 2, options), 1 << thread),
                is_first ? 3 : 12)
          << address;
    });
  }
}

TEST_F(Standalone, ARankThatNeverJoinsIsNamed) {
  for (const std::string& address : {file, tcp}) {
    for (const int rank : {0, 1}) {
      EXPECT_THAT(
          [&] {
            return Group::from_address(address, rank, 2, {.name = concat(rank), .timeout = 300ms});
          },
          testing::Throws<Error>(testing::Property(&Error::ranks, testing::ElementsAre(1 - rank))))
          << address;
    }
  }
}

TEST_F(Standalone, WaitingForRankZeroCanBeInterrupted) {
  const GroupOptions options{
      .hooks = {.check_interrupt = [] { throw Error(Cause::interrupted, "stop"); }}};
  EXPECT_THAT([&] { return Group::from_address(tcp, 1, 2, options); },
              throws_saying(Cause::interrupted, "stop"));
}

TEST_F(Standalone, BadRanksAreRefusedAtOnce) {
  EXPECT_THAT([&] { return Group::from_address(tcp, 2, 2); },
              throws_saying(Cause::invalid_argument, "rank 2 is not in a group of size 2"));
}

}  // namespace
}  // namespace sennit::store
