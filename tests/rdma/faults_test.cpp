// Deaths, and the faults of adapters and networks, in the middle of calls.
#include <random>

#include "rdma/adapters.hpp"

namespace sennit::test {
namespace {

SENNIT_EACH_WAY(Faults);

// Runs `fault` on another thread, once this process has read that many more long frames.
std::jthread after_reads(int count, std::function<void()> fault) {
  return std::jthread([until = Spy::reads + count, fault = std::move(fault)] {
    while (Spy::reads < until) usleep(200);
    fault();
  });
}

TEST_P(Faults, AKilledRankIsNamed) {
  const auto outcomes = RdmaRanks{.size = 3, .way = GetParam()}.run([](Rank& own, Group& world) {
    await_paths(world);
    if (own.rank == 1) after_reads(3, [] { kill(getpid(), SIGKILL); }).detach();
    while (true) check_sum(world, 1 << 20);
  });
  expect_blame(outcomes, Cause::dead, 1);
  EXPECT_EQ(outcomes[0].log + outcomes[2].log, "");
}

TEST_P(Faults, WhatASenderHasSentOutlivesIt) {
  for (const std::size_t size : {100, 60'000, 1 << 20}) {
    expect_returned(RdmaRanks{.way = GetParam()}.run([size](Rank& own, Group& world) {
      await_paths(world);
      std::vector data = pattern(size, own.rank);
      if (own.rank == 1 && size < 65'536) own.await("sent");
      if (own.rank == 1) usleep(300'000);
      world.broadcast(std::span(data), 0);
      own.announce("sent");
      if (own.rank == 0) kill(getpid(), SIGKILL);
      require(data == pattern(size, 0), "the data arrives");
    }),
                    {0});
  }
}

TEST_P(Faults, ACableIsLeftForTheOtherThenForTcpAndIsTakenBack) {
  if (!is_emulated()) GTEST_SKIP() << "it takes ports down";
  const auto outcomes = RdmaRanks{.cables = 2, .way = GetParam()}.run([](Rank& own, Group& world) {
    await_paths(world, 2);
    for (const int cable : {0, 1}) {
      const std::uint64_t before = bytes_by_tcp(world);
      const std::jthread cutter = after_reads(2, [&] {
        if (own.rank == 0) set_cable(cable, false);
      });
      sum_until(world, 2 << 20,
                [&] { return std::ssize(rdma_paths(world, 1 - own.rank)) == 1 - cable; });
      check_sum(world, 1 << 20);
      usleep(600'000);  // for the warning
      require((bytes_by_tcp(world) - before > 1 << 20) == (cable == 1),
              "TCP serves only in the end");
    }
    world.barrier();
    for (const int cable : {0, 1})
      if (own.rank == 0) set_cable(cable, true);
    await_paths(world, 2);
    require(link_report(world, 1 - own.rank).reconnections >= 2, "both are counted");
  });
  expect_returned(outcomes);
  const std::string log = outcomes[0].log + outcomes[1].log;
  expect_text(log, {"has stopped working", "Using another adapter", "Using TCP"});
  for (const char* port : {"rxe0", "rxe1", "rxe2", "rxe3"})
    EXPECT_LE(count_of(log, port), 1U) << log;
}

TEST(Adapters, OneThatCompletesNothingIsLeft) {
  const auto outcomes = RdmaRanks{}.run([](Rank& own, Group& world) {
    await_paths(world);
    world.barrier();
    Spy::swallows_requests = own.rank == 0;
    std::vector data = pattern(1 << 20, own.rank);
    world.broadcast(std::span(data), 0);
    require(data == pattern(data.size(), 0), "the data arrives");
    Spy::swallows_requests = false;
    sum_until(world, 3, [&] { return !own.log_of(0).empty(); });
    await_paths(world);
  });
  expect_returned(outcomes);
  expect_text(outcomes[0].log, {"has stopped working: nothing is acknowledged"});
}

TEST_P(Faults, DamageAndResetsAtRandomPointsChangeNoValue) {
  expect_returned(RdmaRanks{.way = GetParam()}.run([](Rank& own, Group& world) {
    std::mt19937 random(7);  // NOLINT(*-generator-seed, cert-msc*): the same on both ranks
    for (int round = 0; round < 4; ++round) {
      await_paths(world);
      const int writes = 1 + static_cast<int>(random() % 6);
      std::jthread breaker;
      if (round % 4 == own.rank) Spy::writes_until_damage = writes;
      if (round % 4 == 2 + own.rank) {
        breaker = after_reads(
            writes, [&] { break_sockets(world, 1 - own.rank, Purpose::data, reset_socket); });
      }
      for (const std::size_t count : {10, 1 << 19, 10'000, 3, 100'000, 1 << 19})
        check_sum(world, count);
    }
    require(link_report(world, 1 - own.rank).checksum_failures == 1, "the damage is counted");
  }));
}

}  // namespace
}  // namespace sennit::test
