// How two hosts find each other, or say why they cannot.
#include "connect/two_hosts.hpp"

namespace sennit::test {
namespace {

TEST_F(TwoHosts, FindTheOneWorkingInterfaceAmongDecoys) {
  for (const int host : {0, 1}) {
    network->add_dead_end(host, "docker0", "172.17.0.1/16");
    network->add_dead_end(host, "eth0", concat("10.66.0.", host + 1, "/24"));
  }
  network->connect();
  const auto outcomes = run(4, {{"SENNIT_LOG", "info"}});
  expect_returned(outcomes);
  expect_text(outcomes[0].log, {"rank 2: shared memory", "ranks 1, 3: TCP, since another host",
                                "TCP goes through net1 (10.77.0.1)"});
}

TEST_F(TwoHosts, NeedOnlyIpv6) {
  network->connect("net1", {"fd77::1/64", "fd77::2/64"});
  expect_returned(run(2, {}));
}

TEST_F(TwoHosts, UseTheInterfaceThatIsNamed) {
  network->connect();
  network->connect("net2", {"10.78.0.1/24", "10.78.0.2/24"});
  for (const char* variable : {"SENNIT_INTERFACES", "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"}) {
    const auto outcomes = run(2, {{variable, "net2"}, {"SENNIT_LOG", "info"}});
    expect_returned(outcomes);
    expect_text(outcomes[1].log, {"TCP goes through net2 (10.78.0.2)\n"});
  }
}

TEST_F(TwoHosts, WarnOfAnotherLibrarysInterfaceThatIsNoUse) {
  network->connect();
  for (const auto& [interface, warning] :
       {std::pair{"eth7", "matches no interface"}, {"lo", "Using net1 instead"}}) {
    const auto outcomes = run(2, {{"NCCL_SOCKET_IFNAME", interface}});
    expect_returned(outcomes);
    expect_text(outcomes[0].log, {"warning: NCCL_SOCKET_IFNAME=", warning});
    EXPECT_EQ(std::ranges::count(outcomes[0].log, '\n'), 1) << outcomes[0].log;
  }
}

TEST_F(TwoHosts, ObeyTheirOwnSettingStrictly) {
  network->connect();
  for (const Outcome& outcome : run(2, {{"SENNIT_INTERFACES", "eth7"}})) {
    expect_error(outcome, Cause::invalid_argument, {}, {"eth7", "net1 (10.77.0."});
  }
  for (const Outcome& outcome : run(2, {{"SENNIT_INTERFACES", "lo"}})) {
    EXPECT_EQ(outcome.cause, Cause::unreachable) << outcome;
    expect_text(outcome.message, {"another host's loopback", "SENNIT_INTERFACES"});
  }
}

TEST_F(TwoHosts, NameAFirewallAndPassItOnARangeOfPorts) {
  network->connect();
  for (const int host : {0, 1}) {
    network->firewall(host,
                      "iifname net1 tcp dport != 40000-40002 tcp flags & (syn|ack) == syn drop");
  }
  expect_returned(run(4, {{"SENNIT_PORTS", "40000-40002"}}));
  expect_returned(run(4, {}, [](Rank& own) {
    for (const auto& [variable, value] : Environment{{"RANK", concat(own.rank)},
                                                     {"WORLD_SIZE", "4"},
                                                     {"MASTER_ADDR", "10.77.0.1"},
                                                     {"MASTER_PORT", "29500"},
                                                     {"SENNIT_PORTS", "40000-40002"},
                                                     {"SENNIT_INTERFACES", ""}}) {
      setenv(variable.c_str(), value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    }
    check_sum(own.groups.emplace_back(Group::from_environment()));
  }));
  timeout = 1s;
  const auto outcomes = run(2, {}, [](Rank& own) {
    meet(own);
    own.join();
  });
  expect_error(outcomes[0], Cause::unreachable, {1},
               {"10.77.0.2:", "(net1): no answer", "SENNIT_PORTS"});
}

TEST_F(TwoHosts, NeedOnlyOneOfThemToAcceptConnections) {
  network->connect();
  for (const std::string verdict : {"drop", "reject with tcp reset"}) {
    network->firewall(1, "iifname net1 tcp flags & (syn|ack) == syn " + verdict);
    expect_returned(run(6, {{"SENNIT_UNREACHABLE_SECONDS", "1.5"}}, [](Rank& own) {
      Group& world = own.join();
      // Ranks 0 and 3 have no control connection, and the waiting rank is the one that cannot dial.
      int value = own.rank;
      for (const Duration lateness : {0s, 2s}) {
        if (own.rank == 3) std::this_thread::sleep_for(lateness);
        if (own.rank == 3) world.send(std::span(&value, 1), 0);
        if (own.rank == 0) world.recv(std::span(&value, 1), 3);
      }
      check_sum(world);
    }));
  }
}

TEST_F(TwoHosts, AvoidAPathThatLosesLargePackets) {
  network->connect();
  for (const int host : {0, 1}) network->firewall(host, "iifname net1 meta length > 1000 drop");
  timeout = 1s;
  const auto outcomes = run(2, {}, [](Rank& own) {
    meet(own);
    if (own.rank == 1) own.job.options.timeout *= 2;
    own.join();
  });
  expect_text(outcomes[0].message, {"connected, but no greeting came back", "MTU"});
  timeout = 5min;
  network->connect("net2", {"10.78.0.1/24", "10.78.0.2/24"});
  expect_returned(run(2, {}));
}

TEST_F(TwoHosts, ReportACutLinkLongBeforeTheTimeout) {
  SENNIT_SKIP_UNDER_QEMU("TCP_INFO");
  network->connect();
  const auto outcomes = run(2, {{"SENNIT_UNREACHABLE_SECONDS", "1"}}, [this](Rank& own) {
    sum(own);
    meet(own);
    if (own.rank == 0) network->firewall(0, "iifname net1 drop");
    while (true) check_sum(own.groups.front());
  });
  for (const int rank : {0, 1}) {
    expect_error(outcomes[rank], Cause::unreachable, {1 - rank}, {"SENNIT_UNREACHABLE_SECONDS"});
  }
}

TEST_F(TwoHosts, TellACutLinkFromAFrozenRankAtTheTimeout) {
  SENNIT_SKIP_UNDER_QEMU("TCP_INFO");
  network->connect();
  const auto outcomes = run(2, {}, [this](Rank& own) {
    sum(own);
    if (own.rank == 1) network->ip(1, "link set net1 down");
    meet(own);
    own.groups.front().barrier({.timeout = 500ms});
  });
  for (const int rank : {0, 1}) {
    expect_error(outcomes[rank], Cause::unreachable, {1 - rank}, {"is unreachable: timeout"});
  }
}

TEST_F(TwoHosts, RideOutAnOutage) {
  network->connect();
  const auto outcomes = run(2, {}, [this](Rank& own) {
    sum(own);
    if (own.rank == 1) network->firewall(1, "iifname net1 drop");
    meet(own);
    Work work = own.groups.front().barrier({.async = true});
    std::this_thread::sleep_for(1200ms);
    if (own.rank == 1) network->firewall(1, "");
    work.wait();
    check_sum(own.groups.front());
  });
  expect_returned(outcomes);
  EXPECT_EQ(outcomes[0].log + outcomes[1].log, "");
}

}  // namespace
}  // namespace sennit::test
