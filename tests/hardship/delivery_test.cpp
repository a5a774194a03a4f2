// What a completed call has sent arrives, and what could not be sent does not count as sent.
#include <numeric>

#include "connect/links.hpp"
#include "hardship/faults.hpp"
#include "support/network.hpp"
#include "watch/links.hpp"

namespace sennit::test {
namespace {

Processes two_over_tcp() { return {{placed(2, 2), {.timeout = 5min}}}; }

TEST(WriteErrors, ThatPassLoseNothing) {
  for (const int error : {ENOBUFS, ENOMEM, EINTR}) {
    expect_returned(two_over_tcp().run_joined([error](Rank& own, Group& world) {
      for (const std::size_t count : {3, 3000, 1 << 20}) {
        check_sum(world);
        fail_tcp_writes(error, 5);
        check_sum(world, count);
      }
      // Joining goes over the watch's connection.
      fail_tcp_writes(error, 5);
      check_sum(own.join("next", {0, 1}));
    }));
  }
}

TEST(WriteErrors, ThatLastAreTheWritersFault) {
  for (const int error : {ENOBUFS, EPERM}) {
    const auto outcomes = two_over_tcp().run_joined([error](Rank& own, Group& world) {
      check_sum(world);
      if (own.rank == 1) fail_long_tcp_writes(error, INT_MAX, 4000);
      world.broadcast(floats(1000), 1);
    });
    expect_blame(outcomes, Cause::system, 1, {"cannot send over TCP", errno_text(error)});
    expect_error(outcomes[1], Cause::system, {1});
  }
}

TEST(WriteErrors, OfTheNetworkLoseNothing) {
  expect_returned(two_over_tcp().run_joined([](Rank& own, Group& world) {
    check_sum(world);
    if (own.rank == 1) fail_long_tcp_writes(EHOSTUNREACH, 1, 4000);
    check_sum(world, 1000);
    require(link_report(world, 1 - own.rank).reconnections == 1, "the connection was made again");
  }));
}

TEST(ControlConnections, OneThatClosesWithinAHostIsNoDeath) {
  expect_returned(Processes{{placed(2)}}.run_joined([](Rank& own, Group& world) {
    if (own.rank == 0) break_sockets(world, 1, Purpose::watch, close_socket);
    if (own.rank == 1) std::this_thread::sleep_for(1s);
    check_sum(world);
  }));
}

// Rank 1 sends over a slow link, and is killed as soon as its call has returned. Something that it
// has not read makes its kernel reset the connection then.
void expect_delivery(std::size_t count, const std::function<void(Group&, std::span<int>)>& call) {
  SENNIT_SKIP_UNDER_QEMU("SIOCOUTQNSD");
  if (!Network::is_possible()) GTEST_SKIP() << "it takes root's rights and iproute2";
  const Network network;
  network.connect();
  network.slow_down(1, "net1", "4mbit");
  const Processes two{{placed(2, 2), {.timeout = 5min}, {{"SENNIT_INTERFACES", "net1"}}}};
  const auto outcomes = two.run([&](Rank& own) {
    network.enter(own.rank);
    Group& world = own.join();
    check_sum(world);
    std::vector<int> sent(count);
    std::iota(sent.begin(), sent.end(), 0);
    std::vector<int> data = own.rank == 1 ? sent : std::vector<int>(count);
    if (own.rank == 0) {
      world.send(floats(1), 1, 99);
      std::this_thread::sleep_for(200ms);
    }
    call(world, data);
    if (own.rank == 1) die();
    require(data == sent, "all has arrived");
  });
  expect_returned(outcomes, {1});
  EXPECT_TRUE(outcomes[1].state == Outcome::State::died) << outcomes[1];
}

TEST(ARankThatIsKilled, LosesNothingOfALongSend) {
  expect_delivery(300'000, [](Group& group, std::span<int> data) {
    group.rank() == 1 ? group.send(data, 0) : group.recv(data, 1);
  });
}

TEST(ARankThatIsKilled, LosesNothingOfManyShortSends) {
  expect_delivery(100'000, [](Group& group, std::span<int> data) {
    for (std::size_t at = 0; at < data.size(); at += 1000) {
      const std::span piece = data.subspan(at, 1000);
      const CallOptions options{.async = at % 3000 == 0};
      (group.rank() == 1 ? group.send(piece, 0, 0, options) : group.recv(piece, 1)).wait();
    }
  });
}

TEST(ARankThatIsKilled, LosesNothingOfManyShortBroadcasts) {
  expect_delivery(100'000, [](Group& group, std::span<int> data) {
    for (std::size_t at = 0; at < data.size(); at += 1000)
      group.broadcast(data.subspan(at, 1000), 1);
  });
}

TEST(ARankThatIsKilled, LosesNothingOfAnAllReduce) {
  expect_delivery(200'000, [](Group& group, std::span<int> data) { group.all_reduce(data); });
}

}  // namespace
}  // namespace sennit::test
