#include <gmock/gmock.h>

#include <barrier>
#include <ctime>
#include <numeric>
#include <thread>

#include "links/matcher.hpp"
#include "support/job.hpp"

namespace sennit::test {
namespace {

const CallOptions kPosted{.async = true};

std::vector<int> numbers(std::size_t count, int first) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

class SendRecv : public testing::TestWithParam<int> {
 protected:
  static void run(int ranks, const std::function<void(Group&)>& body) {
    Job{placed(ranks, GetParam() == 0 ? 1 : ranks)}.run(body);
  }
};

TEST_P(SendRecv, CarriesEverySizeBothWays) {
  run(2, [](Group& group) {
    const int other = 1 - group.rank();
    for (std::size_t bytes = 4; bytes <= 4 << 20; bytes *= 2) {
      for (const std::size_t count : {bytes / 4 - 1, bytes / 4, bytes / 4 + 1}) {
        const std::vector<int> own = numbers(count, group.rank());
        std::vector<int> got(count);
        if (group.rank() == 0) group.send(std::span(own), other);
        EXPECT_EQ(group.recv(std::span(got), other).source(), other);
        if (group.rank() == 1) group.send(std::span(own), other);
        ASSERT_TRUE(got == numbers(count, other)) << count;
      }
    }
  });
}

TEST_P(SendRecv, ARankThatOnlySendsToAPeerGetsItsCreditBack) {
  std::barrier step(3);
  run(3, [&](Group& group) {
    std::vector<std::byte> data(kEagerLimit);
    for (int round = 0; round < 100; ++round) {
      group.send(std::span(data), (group.rank() + 1) % 3);
      step.arrive_and_wait();
      const int source = (group.rank() + 2) % 3;
      EXPECT_EQ(group.recv(std::span(data), source).source(), source);
      step.arrive_and_wait();
    }
  });
}

TEST_P(SendRecv, AWaitMayBeLongerThanTheGroupsTimeout) {
  run(2, [](Group& group) {
    group.set_timeout(100ms);
    if (group.rank() == 0) {
      std::this_thread::sleep_for(500ms);
      group.send({}, 1);
    } else {
      EXPECT_NO_THROW(group.recv({}, 0, 0, kPosted).wait(60s));
    }
  });
}

TEST_P(SendRecv, MatchesByTagAndKeepsOrderWithinOne) {
  run(2, [](Group& group) {
    const std::array<std::size_t, 4> counts{3, 100'000, 5, 70'000};
    std::vector<std::vector<int>> data;
    std::vector<Work> works;
    for (int i = 0; i < 8; ++i) {
      const int message = group.rank() == 0 ? i : i ^ 1;  // the receiver takes odd tags first
      std::vector<int>& values = data.emplace_back(
          numbers(counts[static_cast<std::size_t>(message / 2)], group.rank() == 0 ? message : -1));
      if (group.rank() == 0) {
        works.push_back(group.send(std::span(values), 1, message % 2 - 1, kPosted));
      } else {
        group.recv(std::span(values), 0, message % 2 - 1);
        EXPECT_TRUE(values == numbers(values.size(), message)) << message;
      }
    }
    for (Work& work : works) work.wait();
  });
}

TEST_P(SendRecv, LongMessagesAreTakenInAnyOrderThoughOneHasSentItsHead) {
  const std::array<std::size_t, 4> counts{kEagerLimit / 4 + 1, kLongestHead / 4,
                                          kLongestHead / 4 + 1, kLongestHead};
  run(2, [&](Group& group) {
    std::array<std::size_t, 4> order{0, 1, 2, 3};
    int round = 0;
    do {
      std::array<std::vector<int>, 4> messages;
      std::vector<Work> works;
      for (std::size_t tag = 0; tag < 4 && group.rank() == 0; ++tag) {
        messages[tag] = numbers(counts[order[tag]], round + static_cast<int>(tag));
        works.push_back(group.send(std::span(messages[tag]), 1, std::int64_t(tag), kPosted));
      }
      if (round % 2 == 0) group.barrier();
      for (const std::size_t tag : order) {
        if (group.rank() == 0) break;
        std::vector<int> got(counts[order[tag]]);
        group.recv(std::span(got), 0, std::int64_t(tag));
        EXPECT_TRUE(got == numbers(got.size(), round + static_cast<int>(tag))) << round;
      }
      for (Work& work : works) work.wait();
      ++round;
    } while (std::ranges::next_permutation(order).found);
  });
}

TEST_P(SendRecv, ASendThatFitsItsHeadStillWaitsForItsReceive) {
  run(2, [](Group& group) {
    std::vector<int> values = numbers(kLongestHead / 8, group.rank());
    Work work;
    if (group.rank() == 0) work = group.send(std::span(values), 1, 0, kPosted);
    if (group.rank() == 0) {
      EXPECT_THROW(work.wait(50ms), Error);
    }
    group.barrier();
    if (group.rank() == 1) group.recv(std::span(values), 0);
    work.wait();
    EXPECT_TRUE(values == numbers(values.size(), 0));
  });
}

TEST_P(SendRecv, AReceiveThatWasPostedBeforeOtherCallsEndsWithNobodyWaiting) {
  run(2, [](Group& group) {
    std::vector<int> values = numbers(1 << 20, group.rank());
    Work work;
    if (group.rank() == 1) work = group.recv(std::span(values), 0, 0, kPosted);
    for (int call = 0; call < 2000; ++call) group.barrier();
    if (group.rank() == 0) group.send(std::span(values), 1);
    while (!work.done()) std::this_thread::sleep_for(1ms);
    EXPECT_TRUE(values == numbers(values.size(), 0));
  });
}

TEST_P(SendRecv, ARankThatIsBusyWithOtherCallsTakesAStreamOfMessages) {
  run(2, [](Group& group) {
    int value = 0;
    if (group.rank() == 0) {
      for (value = 0; value < 5000; ++value) group.send(std::span(&value, 1), 1, 0);
      group.send(std::span(&value, 1), 1, 1);
    }
    Group alone = group.subgroup(std::array{group.rank()}, {.name = concat("alone", group.rank())});
    if (group.rank() == 0) return;
    const Work last = group.recv(std::span(&value, 1), 0, 1, kPosted);
    while (!last.done()) alone.barrier();
    EXPECT_EQ(value, 5000);
  });
}

TEST_P(SendRecv, ShortSendsNeedNoReceiveAndMoreThanTheCreditStillArrive) {
  run(2, [](Group& group) {
    const int other = 1 - group.rank();
    std::vector<int> values = numbers(kEagerLimit / sizeof(int), group.rank());
    for (int i = 0; i < 8; ++i) group.send(std::span(values), other);
    const std::vector<int> posted = values;
    std::vector<Work> works(100);
    for (Work& work : works) work = group.send(std::span(posted), other, 0, kPosted);
    group.barrier();
    for (int i = 0; i < 108; ++i) {
      values.assign(values.size(), 0);
      group.recv(std::span(values), other);
      ASSERT_TRUE(values == numbers(values.size(), other));
    }
    for (Work& work : works) work.wait();
  });
}

TEST_P(SendRecv, ALongRunOfSendsOutlastsItsLinkAndItsCredit) {
  run(2, [](Group& group) {
    for (int i = 0; i < 20'000; ++i) {
      int value = group.rank() == 0 ? i : -1;
      group.rank() == 0 ? group.send(std::span(&value, 1), 1) : group.recv(std::span(&value, 1), 0);
      ASSERT_EQ(value, i);
    }
  });
}

TEST_P(SendRecv, TakesFromAnySourceAndFromItself) {
  run(3, [](Group& group) {
    for (const std::size_t count : {1U, 50'000U}) {
      const std::vector<int> own = numbers(count, group.rank());
      Work sending = group.send(std::span(own), 0, 0, kPosted);
      std::vector<int> sources;
      while (group.rank() == 0 && sources.size() < 3) {
        std::vector<int> got(count);
        sources.push_back(group.recv(std::span(got), kAnySource).source());
        EXPECT_TRUE(got == numbers(count, sources.back()));
      }
      if (group.rank() == 0) {
        EXPECT_THAT(sources, testing::UnorderedElementsAre(0, 1, 2));
      }
      sending.wait();
      group.barrier();
    }
  });
}

TEST_P(SendRecv, AnEarlierPostedReceiveGoesFirst) {
  run(2, [](Group& group) {
    int first = 1;
    int second = 2;
    Work early;
    if (group.rank() == 1) early = group.recv(std::span(&(first = 0), 1), 0, 0, kPosted);
    group.barrier();
    if (group.rank() == 0) {
      group.send(std::span(&first, 1), 1);
      group.send(std::span(&second, 1), 1);
    } else {
      group.recv(std::span(&(second = 0), 1), 0);
      early.wait();
    }
    EXPECT_EQ(first, 1);
    EXPECT_EQ(second, 2);
  });
}

TEST_P(SendRecv, AnUnmatchedMessageHoldsUpNothingElse) {
  run(2, [](Group& group) {
    std::vector<int> large = numbers(1 << 20, group.rank());
    Work sending;
    if (group.rank() == 0) sending = group.send(std::span(large), 1, 0, kPosted);
    std::vector<int> ones(300'000, 1);
    group.all_reduce(std::span(ones));
    EXPECT_EQ(std::ranges::count(ones, 2), std::ssize(ones));
    if (group.rank() == 1) group.recv(std::span(large), 0);
    sending.wait();
    EXPECT_TRUE(large == numbers(large.size(), 0));
  });
}

TEST_P(SendRecv, DifferentThreadsSendReceiveAndReduceAtOnce) {
  run(2, [](Group& group) {
    const int other = 1 - group.rank();
    constexpr int kTurns = 200;
    const auto count_at = [](int turn) { return std::size_t{1} << turn % 17; };
    const std::jthread sender([&] {
      for (int turn = 0; turn < kTurns; ++turn) {
        const std::vector<int> values = numbers(count_at(turn), turn);
        group.send(std::span(values), other);
      }
    });
    const std::jthread receiver([&] {
      for (int turn = 0; turn < kTurns; ++turn) {
        std::vector<int> values(count_at(turn));
        group.recv(std::span(values), other);
        EXPECT_TRUE(values == numbers(values.size(), turn));
      }
    });
    for (int turn = 0; turn < kTurns; ++turn) {
      std::vector<int> values(count_at(turn + 5), turn);
      group.all_reduce(std::span(values));
      EXPECT_EQ(std::ranges::count(values, 2 * turn), std::ssize(values));
    }
  });
}

TEST(Matching, TakesLinearTimeInWhateverOrderTagsCome) {
  constexpr int kCount = 30'000;
  Job{placed(1)}.run([](Group& group) {
    // Most of the messages are beyond the credit, and so are offered.
    const auto cost = [&group](bool receives_first, bool reversed, int source) {
      std::vector<int> sent(kCount);
      std::iota(sent.begin(), sent.end(), 0);
      std::vector<int> received(kCount);
      std::vector<Work> works;
      const std::clock_t began = std::clock();
      for (const bool receives : {receives_first, !receives_first}) {
        for (int index = 0; index < kCount; ++index) {
          const int tag = receives && reversed ? kCount - 1 - index : index;
          works.push_back(
              receives ? group.recv(std::span(&received[tag], 1), source, tag, {.async = true})
                       : group.send(std::span(&sent[tag], 1), 0, tag, {.async = true}));
        }
        // This comes after all that has been sent.
        group.send({}, 0, -1, {.async = true});
        group.recv({}, 0, -1);
      }
      for (Work& work : works) work.wait();
      EXPECT_EQ(received, sent);
      return std::clock() - began;
    };
    // Other work on the machine can only add to a sample.
    const auto least_cost = [&cost](auto... order) {
      return std::min({cost(order...), cost(order...), cost(order...)});
    };
    const std::clock_t in_order = least_cost(true, false, 0);
    for (const bool receives_first : {true, false}) {
      for (const int source : {0, kAnySource})
        EXPECT_LT(least_cost(receives_first, true, source), 8 * in_order);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Links, SendRecv, testing::Values(0, 1),
                         [](const auto& test) { return test.param == 0 ? "shm" : "tcp"; });

}  // namespace
}  // namespace sennit::test
