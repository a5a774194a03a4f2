// Probes, receives of any tag, and waits for any of several calls.
#include <gmock/gmock.h>

#include <latch>
#include <thread>

#include "links/matcher.hpp"
#include "sennit/detail.hpp"
#include "support/job.hpp"

namespace sennit::test {
namespace {

class AnyMessage : public testing::TestWithParam<int> {
 protected:
  static void run(int ranks, const std::function<void(Group&)>& body) {
    Job{placed(ranks, GetParam() == 0 ? 1 : ranks)}.run(body);
  }
  static constexpr std::size_t kLong = 3 * kEagerLimit;
};
INSTANTIATE_TEST_SUITE_P(Links, AnyMessage, testing::Values(0, 1));

TEST_P(AnyMessage, IsDescribedByAProbeAndTakenInOrder) {
  run(2, [](Group& group) {
    const std::vector<std::pair<std::int64_t, std::size_t>> messages{{9, kLong}, {-4, 0}, {5, 3}};
    const std::vector<float> sent(kLong, 1.5F);
    EXPECT_FALSE(group.probe(kAnySource, kAnyTag, 0ms));
    EXPECT_FALSE(group.probe(0, 1, 2ms));
    group.barrier();
    if (group.rank() == 1) {
      std::vector<Work> sends;
      sends.reserve(messages.size());
      for (const auto& [tag, count] : messages) {
        sends.push_back(group.send(std::span(sent).first(count), 0, tag, {.async = true}));
      }
      for (Work& send : sends) send.wait();
      return;
    }
    while (!group.probe(1, 5, 0ms)) std::this_thread::yield();
    for (const auto& [tag, count] : messages) {
      const MessageInfo info = group.probe().value_or(MessageInfo{});
      EXPECT_EQ(std::tuple(info.source, info.tag, info.dtype, info.count),
                std::tuple(1, tag, DType::float32, count));
      std::vector<float> got(count);
      EXPECT_EQ(group.recv(std::span(got), 1, kAnyTag).tag(), tag);
      EXPECT_TRUE(std::ranges::equal(got, std::span(sent).first(count)));
    }
  });
}

TEST_P(AnyMessage, GoesToTheEarliestReceiveThatMatchesIt) {
  run(2, [](Group& group) {
    std::array<int, 4> got{};
    const std::array<std::pair<int, std::int64_t>, 4> patterns{
        {{1, kAnyTag}, {kAnySource, kAnyTag}, {1, 0}, {kAnySource, 0}}};
    std::vector<Work> works;
    for (std::size_t i = 0; i < got.size() && group.rank() == 0; ++i) {
      works.push_back(group.recv(std::span(got).subspan(i, 1), patterns[i].first,
                                 patterns[i].second, {.async = true}));
    }
    group.barrier();
    for (int value = 1; value <= 5 && group.rank() == 1; ++value)
      group.send(std::span(&value, 1), 0);
    if (group.rank() == 1) return;
    group.probe();  // which sees only the fifth
    for (Work& work : works) work.wait();
    EXPECT_THAT(got, testing::ElementsAre(1, 2, 3, 4));
  });
}

TEST_P(AnyMessage, EndsEveryThreadsProbe) {
  run(2, [](Group& group) {
    int value = 0;
    if (group.rank() == 1) {
      group.recv(std::span(&value, 1), 0);
      return void(group.send(std::span(&value, 1), 0, 7));
    }
    std::vector<std::jthread> threads;
    for (const int source : {1, 1, kAnySource}) {
      threads.emplace_back(
          [&group, source] { EXPECT_EQ(group.probe(source).value_or(MessageInfo{}).tag, 7); });
    }
    group.send(std::span(&value, 1), 1);
  });
}

TEST_P(AnyMessage, EndsAWaitForAny) {
  run(3, [](Group& group) {
    std::array<int, 3> got{group.rank()};
    if (group.rank() > 0) {
      for (int round = 0; round < 50; ++round) {
        group.recv(std::span(got).last(1), 0);
        group.send(std::span(got).first(1), 0);
      }
      return;
    }
    const auto post = [&](int rank) {
      return group.recv(std::span(got).subspan(rank, 1), rank, 0, {.async = true});
    };
    std::array works{post(1), post(2)};
    EXPECT_EQ(error_of([&] { wait_any(works, 1ms); }).value_or(Error(Cause::system, "")).cause(),
              Cause::still_pending);
    for (int round = 0; round < 100; ++round) {
      const int rank = 1 + (round % 2);
      group.send(std::span(got).first(1), rank);
      ASSERT_EQ(wait_any(works), rank - 1);
      EXPECT_EQ(std::exchange(got[rank], 0), rank);
      works[rank - 1] = post(round < 98 ? rank : 0);
    }
  });
}

// Only rank 0's message has come when its callback waits.
TEST(AWaitForAny, OrdersACallbacksCollectivesAlikeWhicheverWorkHasEnded) {
  std::latch attached(2);
  Job{placed(2)}.run([&](Group& group) {
    const int rank = group.rank();
    std::array values{0, 1, 100, 0};
    const auto one = [&](std::size_t index) { return std::span(values).subspan(index, 1); };
    if (rank == 0) group.send(one(0), 0);
    std::array<Work, 2> works{group.recv(one(3), rank, 0, {.async = true})};
    std::latch posted(1);
    std::latch returned(1);
    // A body holds the sequence, so that the callback is attached to a pending call on both ranks.
    Work first = detail::enqueue(group, [&] { posted.wait(); });
    first.then([&](const std::exception_ptr& /*error*/) {
      wait_any(works);
      group.all_reduce(one(1));
      returned.count_down();
    });
    works[1] = group.all_reduce(one(2), Op::sum, {.async = true});
    attached.arrive_and_wait();
    posted.count_down();
    returned.wait();
    works[1].wait();
    EXPECT_EQ(std::pair(values[1], values[2]), std::pair(2, 200));
  });
}

TEST(AWaitForAny, SeesTheCallsOfAnotherRanksEngine) {
  std::array<Work, 2> works;
  std::latch posted(2);
  std::latch waited(1);
  std::array<int, 2> got{};
  Job{placed(2)}.run([&](Group& group) {
    const int rank = group.rank();
    works[rank] = group.recv(std::span(got).subspan(rank, 1), 1, 0, {.async = true});
    posted.arrive_and_wait();
    if (rank == 1) {
      std::this_thread::sleep_for(20ms);
      group.send(std::span(&rank, 1), 1);
      return waited.wait();
    }
    EXPECT_EQ(wait_any(works), 1U);
    waited.count_down();
  });
}

}  // namespace
}  // namespace sennit::test
