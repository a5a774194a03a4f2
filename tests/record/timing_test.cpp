// What the timeline says of real calls.
#include "record/recorded.hpp"
#include "support/network.hpp"

namespace sennit::test {
namespace {

using Timing = Recorded;

TEST(QuickClock, KeepsWithTheSteadyClock) {
  QuickClock clock;
  for (int reading = 0; reading < 300'000; ++reading) {
    const std::int64_t before = timestamp();
    const std::int64_t now = clock.now();
    ASSERT_GE(now, before - 20'000);
    ASSERT_LE(now, timestamp() + 20'000);
  }
}

TEST(Timelines, KeepTheLatestCallsAndAnyThatIsUpdated) {
  Timeline timeline;
  Timeline::Position first = timeline.begin({}, 1, 0, TimedCall::State::arrived);
  const TimedCall pending = timeline.at(first);
  for (std::uint64_t number = 2; number <= 100'000; ++number)
    timeline.begin({}, number, 0, TimedCall::State::done);
  timeline.update(first, pending);
  const std::vector<TimedCall> calls = timeline.calls();
  ASSERT_EQ(calls.size(), Timeline::kLength - 1);
  EXPECT_EQ(calls.front().number, 100'003 - Timeline::kLength);
  EXPECT_EQ(calls.end()[-2].number, 100'000);
  EXPECT_EQ(calls.back().number, 1);
}

TEST_F(Timing, NamesThePeerThatEachKindOfCallWaitedFor) {
  const std::vector<std::function<void(Group&, Buffer)>> calls{
      [](Group& world, Buffer data) { world.all_reduce(data.slice(0, 4)); },
      [](Group& world, Buffer data) { world.all_reduce(data); },
      [](Group& world, Buffer data) { world.all_reduce(data, Op::sum, {.async = true}).wait(); },
      [](Group& world, Buffer data) { world.broadcast(data, 0); },
      [](Group& world, Buffer data) { world.broadcast(data, 1); },
      [](Group& world, Buffer data) {
        world.rank() == 0 ? world.send(data, 1) : world.recv(data, 0);
      },
      [](Group& world, Buffer data) {
        world.rank() == 1 ? world.send(data.slice(0, 4), 0)
                          : world.recv(data.slice(0, 4), kAnySource);
      }};
  expect_returned(ranks(2).run_joined([&](Rank& /*own*/, Group& world) {
    std::vector<float> data(4 << 20);
    for (std::size_t index = 0; index < calls.size(); ++index) {
      while (world.rank() == 1) {
        std::this_thread::sleep_for(20ms);
        const std::vector<TimedCall> seen = recording_of(job(), 0).calls;
        if (seen.size() > index && seen[index].ended - seen[index].arrived > 0.2F) break;
      }
      calls[index](world, Buffer(std::span(data)));
    }
  }));
  const std::vector<TimedCall> timed = recording_of(job(), 0).calls;
  ASSERT_EQ(timed.size(), calls.size());
  for (const TimedCall& call : timed) {
    SCOPED_TRACE(&call - timed.data());
    EXPECT_TRUE(call.state == TimedCall::State::done);
    EXPECT_EQ(call.awaited, 1);
    EXPECT_GT(call.heard - call.arrived, 0.19F);
  }
}

TEST_F(Timing, CountsAnAsynchronousCollectiveOnlyWhileItIsWaitedFor) {
  expect_returned(ranks(2).run_joined([&](Rank& own, Group& world) {
    if (own.rank == 1) {
      own.await("posted");
      await_wait_of(0, 0.2);
    }
    const Work first = world.barrier({.async = true});
    Work second = world.barrier({.async = true});
    if (own.rank == 0) std::this_thread::sleep_for(300ms);
    own.announce("posted");
    second.wait();
  }));
  const TimedCall first = recording_of(job(), 0).calls.at(0);
  EXPECT_GT(first.arrived, 0.29F);
  EXPECT_GT(first.heard - first.arrived, 0.19F);
}

TEST_F(Timing, CountsAReceiveOnlyWhileItIsWaitedFor) {
  expect_returned(ranks(2).run_joined([](Rank& own, Group& world) {
    std::array<int, 1> data{};
    if (own.rank == 1) {
      own.await("posted");
      std::this_thread::sleep_for(200ms);
      world.send(std::span(data), 0);
      return;
    }
    const Work work = world.recv(std::span(data), 1, 0, {.async = true});
    own.announce("posted");
    while (!work.done()) std::this_thread::sleep_for(5ms);
  }));
  EXPECT_EQ(recording_of(job(), 0).seconds_waited, 0);
  EXPECT_GT(recording_of(job(), 0).calls.at(0).ended, 0.19F);
}

TEST_F(Timing, TellsASlowLinkFromASlowRank) {
  if (!Network::has_firewall()) GTEST_SKIP() << "it takes root's rights, iproute2 and nftables";
  const Network network;
  network.connect();
  network.slow_down(1, "net1", "4mbit");
  Processes three = ranks(3);
  three.job.placement = {0, 1, 0};
  three.job.environment["SENNIT_INTERFACES"] = "";
  expect_returned(three.run([&](Rank& own) {
    network.enter(own.rank % 2);
    Group& world = own.join();
    for (int step = 0; step < 12; ++step) {
      std::this_thread::sleep_for(5ms);
      check_sum(world, 1 << 15);
    }
  }));
  const Slowness found = record::examine(job()).slowness;
  EXPECT_EQ(found.straggler, std::nullopt) << found.text;
  EXPECT_THAT(found.link, testing::Contains(1)) << found.text;
}

}  // namespace
}  // namespace sennit::test
