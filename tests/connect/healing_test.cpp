// A fault of the network fails no call, and is told from a death.
#include <poll.h>

#include "connect/links.hpp"
#include "connect/two_hosts.hpp"

namespace sennit::test {
namespace {

constexpr const char* kRefuseConnections = "iifname net1 tcp flags & (syn|ack) == syn ";

struct SocketFault {
  const char* name;
  void (*apply)(int);
};

class ABrokenConnection : public testing::TestWithParam<SocketFault> {
 protected:
  void SetUp() override {
    if (GetParam().apply != black_hole_socket) return;
    SENNIT_SKIP_UNDER_QEMU("TCP_INFO");
  }
  static Processes two(const Environment& environment = {}) {
    return {{placed(2, 2), {.timeout = 5min}, environment}};
  }
  static void strike(const Group& group, int rank) {
    for (const Purpose purpose : {Purpose::watch, Purpose::data}) {
      break_sockets(group, rank, purpose, GetParam().apply);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, ABrokenConnection,
                         testing::Values(SocketFault{"reset", reset_socket},
                                         SocketFault{"closed", close_socket},
                                         SocketFault{"silent", black_hole_socket}),
                         [](const auto& test) { return test.param.name; });

TEST_P(ABrokenConnection, IsMadeAgainWithoutAWord) {
  for (const char* secret : {"", "a secret"}) {
    const auto outcomes = two({{"SENNIT_SECRET", secret}}).run_joined([](Rank& own, Group& world) {
      check_sum(world);
      for (const std::size_t count : {3, 1 << 20}) {
        if (own.rank == (count == 3 ? 0 : 1)) strike(world, 1 - own.rank);
        check_sum(world, count);
        check_sum(own.join(concat("group-", count), {0, 1}));
      }
      require(link_report(world, 1 - own.rank).reconnections >= 4, "they are counted");
    });
    expect_returned(outcomes);
    EXPECT_EQ(outcomes[0].log + outcomes[1].log, "");
  }
}

TEST_P(ABrokenConnection, LosesNothingOfASenderThatHasGoneIdle) {
  for (const int source : {0, kAnySource}) {
    expect_returned(two().run_joined([source](Rank& own, Group& world) {
      check_sum(world);
      std::array value{own.rank == 0 ? 7 : 0};
      if (own.rank == 0) {
        own.await("deaf");
        world.send(std::span(value), 1);
        return own.announce("sent");
      }
      break_sockets(world, 0, Purpose::data, black_hole_socket);
      own.announce("deaf");
      own.await("sent");
      strike(world, 0);
      world.recv(std::span(value), source);
      require(value[0] == 7, "the message arrives");
    }));
  }
}

TEST_P(ABrokenConnection, LosesNothingOfARankThatLeaves) {
  Processes ranks = two();
  ranks.leave = true;
  expect_returned(ranks.run_joined([](Rank& own, Group& world) {
    check_sum(world);
    std::array value{own.rank == 0 ? 7 : 0};
    if (own.rank == 1) break_sockets(world, 0, Purpose::data, black_hole_socket);
    own.rank == 1 ? own.announce("deaf") : own.await("deaf");
    if (own.rank == 0) world.broadcast(std::span(value), 0);
    own.rank == 0 ? own.announce("sent") : own.await("sent");
    if (own.rank == 0) return;
    strike(world, 0);
    world.broadcast(std::span(value), 0);
    require(value[0] == 7, "the data arrives");
  }));
}

TEST_P(ABrokenConnection, ToAFrozenRankIsNeitherADeathNorAnOutage) {
  Processes ranks = two({{"SENNIT_UNREACHABLE_SECONDS", "3"}});
  ranks.absent = {1};
  expect_blame(ranks.run_joined([](Rank& own, Group& world) {
    check_sum(world);
    own.rank == 0 ? own.announce("summed") : own.await("summed");
    if (own.rank == 1) freeze();
    std::this_thread::sleep_for(200ms);
    strike(world, 1);
    world.barrier({.timeout = 5s});
  }),
               Cause::frozen, 1);
}

TEST(ALinkThatCannotBeMended, IsNotCalledADeadlock) {
  SENNIT_SKIP_UNDER_QEMU("TCP_INFO");
  const auto outcomes = Processes{{placed(2, 2)}}.run_joined([](Rank& own, Group& world) {
    check_sum(world);
    for (const int socket : descriptors("socket:")) {
      if (socket_option<int>(socket, SOL_SOCKET, SO_ACCEPTCONN) == 1) black_hole_socket(socket);
    }
    if (own.rank == 1) break_sockets(world, 0, Purpose::data, black_hole_socket);
    own.announce(concat("deaf-", own.rank));
    own.await(concat("deaf-", 1 - own.rank));
    std::array value{0};
    if (own.rank == 0) world.send(std::span(value), 1);
    world.recv(std::span(value), 1 - own.rank, 0, {.timeout = 3s});
  });
  for (const Outcome& outcome : outcomes) {
    EXPECT_EQ(name(outcome.cause), "unreachable") << outcome;
    EXPECT_EQ(count_of(outcome.log, "deadlock"), 0U) << outcome;
  }
}

TEST_F(TwoHosts, WarnOnceOfAlteredBytesAndGetTheRightSum) {
  network->connect();
  for (const char* secret : {"", "a secret"}) {
    network->firewall(1, "");
    const auto outcomes = run(2, {{"SENNIT_SECRET", secret}}, [this](Rank& own) {
      sum(own);
      Group& world = own.groups.front();
      for (std::uint64_t round = 1; round <= 3; ++round) {
        if (own.rank == 1) {
          network->firewall(
              1, "meta length > 1000 limit rate 1/hour burst 1 packets @th,4000,32 set 0x41424344");
        }
        world.barrier();
        check_sum(world, 1 << 16);
        require(link_report(world, 1 - own.rank).checksum_failures == own.rank * round,
                "it is counted");
      }
    });
    expect_returned(outcomes);
    expect_text(outcomes[1].log, {"warning: data from host", "damaged on its way through net1"});
    EXPECT_EQ(count_of(outcomes[0].log + outcomes[1].log, "warning"), 1U);
  }
}

TEST_F(TwoHosts, GiveUpOnAPathThatAltersTheSameDataEachTime) {
  network->connect();
  const auto outcomes = run(2, {{"SENNIT_UNREACHABLE_SECONDS", "2"}}, [this](Rank& own) {
    sum(own);
    if (own.rank == 1) network->firewall(1, "@th,4000,32 0x55555555 @th,4000,8 set 0");
    meet(own);
    std::vector<std::uint8_t> data(100'000, own.rank == 0 ? 0x55 : 0);
    own.groups.front().broadcast(std::span(data), 0);
    own.groups.front().barrier();
  });
  for (const Outcome& outcome : outcomes) {
    EXPECT_EQ(name(outcome.cause), "unreachable") << outcome;
    expect_text(outcome.message, {"no new one has carried data"});
  }
}

TEST_F(TwoHosts, KeepIdleConnectionsAliveThroughAFirewall) {
  network->connect();
  for (const int host : {0, 1}) network->forget_idle_connections(host, 3s);
  expect_returned(run(2, {}, [](Rank& own) {
    sum(own);
    std::this_thread::sleep_for(5500ms);
    check_sum(own.groups.front());
    require(link_report(own.groups.front(), 1 - own.rank).reconnections == 0, "none was lost");
  }));
}

TEST_F(TwoHosts, HealThoughOnlyOneAcceptsConnections) {
  SENNIT_SKIP_UNDER_QEMU("TCP_INFO");
  network->connect();
  for (const std::string verdict : {"drop", "reject with tcp reset"}) {
    network->firewall(1, kRefuseConnections + verdict);
    expect_returned(run(2, {}, [](Rank& own) {
      sum(own);
      Group& world = own.groups.front();
      for (const int breaker : {0, 1}) {
        for (const auto fault : {reset_socket, black_hole_socket}) {
          for (const Purpose purpose : {Purpose::watch, Purpose::data}) {
            if (own.rank == breaker) break_sockets(world, 1 - own.rank, purpose, fault);
          }
          check_sum(world, 1 << 16);
        }
      }
    }));
  }
}

// Both the outage and the wait for rank 1 outlast the limit, which in turn outlasts the longest
// pause between two dials.
TEST_F(TwoHosts, TakeBackWhatSeemedADeathWhileTheyWereIdle) {
  network->connect();
  const auto outcomes = run(2, {{"SENNIT_UNREACHABLE_SECONDS", "3"}}, [this](Rank& own) {
    sum(own);
    meet(own);
    network->firewall(own.rank,
                      "iifname net1 meta l4proto tcp tcp flags & rst == 0 reject with tcp reset");
    std::this_thread::sleep_for(6500ms);
    network->firewall(own.rank, "");
    own.announce(concat("open-", own.rank));
    own.await(concat("open-", 1 - own.rank));
    std::this_thread::sleep_for(own.rank == 0 ? 500ms : 5500ms);
    check_sum(own.groups.front());
  });
  expect_returned(outcomes);
  EXPECT_EQ(outcomes[0].log + outcomes[1].log, "");
}

// A process that dies with unread bytes resets its connection, which alone proves no death. So
// rank 0 is silent until rank 1 has read everything, and has died.
void die_with_nothing_unread(Rank& own) {
  const Group& world = own.groups.front();
  const auto has = [](int socket, short event, int milliseconds) {
    pollfd interest{socket, event, 0};
    return poll(&interest, 1, milliseconds) > 0;
  };
  if (own.rank == 0) {
    return break_sockets(world, 1, Purpose::watch, [&](int socket) {
      own.announce("silent");
      require(has(socket, POLLRDHUP, -1), "the connection ends");
    });
  }
  for (own.await("silent");; std::this_thread::sleep_for(10ms)) {
    break_sockets(world, 0, Purpose::watch, [&](int socket) {
      if (!has(socket, POLLIN, 100)) die();
    });
  }
}

// Rank 2 is in no group. It stands for a proxy, or for a program that has taken the port.
TEST(ADeath, IsNamedThoughSomethingElseAnswersAtItsPort) {
  const auto outcomes = Processes{{placed(3, 3), {.timeout = 5min}}, {2}}.run([](Rank& own) {
    if (own.rank == 2) {
      const auto entry = own.store("pair").get("sennit/1", 30s);
      const std::uint16_t port =
          decode<ProcessInfo>(entry.value_or("")).value_or(ProcessInfo{}).port;
      Descriptor listener;
      while (!listener) listener = try_listen({Ip::parse("127.0.0.1").value_or(Ip{}), port});
      own.announce("taken");
      while (true) {
        pollfd interest{listener.get(), POLLIN, 0};
        poll(&interest, 1, -1);
        try_accept(listener);
      }
    }
    Group& pair = own.join("pair", {0, 1});
    check_sum(pair);
    if (own.rank == 0) {
      own.announce("summed");
      own.await("taken");
      die_with_nothing_unread(own);
      return void(pair.barrier());
    }
    own.await("summed");
    for (const int socket : descriptors("socket:")) {
      if (socket_option<int>(socket, SOL_SOCKET, SO_ACCEPTCONN) == 1) close_socket(socket);
    }
    die_with_nothing_unread(own);
  });
  expect_error(outcomes[0], Cause::dead, {1});
}

TEST_F(TwoHosts, SayThatTheyLeaveDataBehindInAnOutage) {
  network->connect();
  const auto outcomes = run(2, {}, [this](Rank& own) {
    sum(own);
    network->firewall(own.rank, "iifname net1 drop");
    meet(own);
    if (own.rank == 1) return;
    const std::array value{7};
    own.groups.front().send(std::span(value), 1);
    own.groups.front().close();
  });
  expect_text(outcomes[0].log,
              {"rank 0 leaves group \"world\" before its last data has reached rank 1"});
}

TEST_F(TwoHosts, KeepALastConnectionThatNoNewOneCanReplace) {
  network->connect();
  expect_returned(run(2, {}, [this](Rank& own) {
    sum(own);
    network->firewall(own.rank, "iifname net1 drop");
    meet(own);
    Work work = own.groups.front().barrier({.async = true});
    std::this_thread::sleep_for(2500ms);
    network->firewall(own.rank, concat(kRefuseConnections, "drop"));
    work.wait();
  }));
}

// The call's timeout and SENNIT_UNREACHABLE_SECONDS are longer than the test's patience.
TEST_F(TwoHosts, NameADeathThoughTheDeadHostAcceptsNoConnections) {
  network->connect();
  for (const int host : {0, 1})
    network->add_dead_end(host, "eth0", concat("10.66.0.", host + 1, "/24"));
  for (const std::string& rule : {std::string(), concat(kRefuseConnections, "drop")}) {
    network->firewall(1, rule);
    expect_blame(run(2, {},
                     [](Rank& own) {
                       sum(own);
                       meet(own);
                       die_with_nothing_unread(own);
                       own.groups.front().barrier();
                     }),
                 Cause::dead, 1);
  }
}

TEST_F(TwoHosts, CallAResetUnreachableIfTheDeadHostAcceptsNoConnections) {
  network->connect();
  network->firewall(1, concat(kRefuseConnections, "drop"));
  const auto outcomes = run(2, {{"SENNIT_UNREACHABLE_SECONDS", "2"}}, [](Rank& own) {
    sum(own);
    Group& world = own.groups.front();
    meet(own);
    if (own.rank == 0) {
      own.await("deaf");
      return void(world.barrier());
    }
    break_sockets(world, 0, Purpose::watch, [&](int socket) {
      own.announce("deaf");
      pollfd probe{socket, POLLIN, 0};
      poll(&probe, 1, -1);
      die();
    });
  });
  expect_error(outcomes[0], Cause::unreachable, {1}, {"reset"});
}

}  // namespace
}  // namespace sennit::test
