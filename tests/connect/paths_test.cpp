// How a link uses several interfaces.
#include "connect/links.hpp"
#include "connect/two_hosts.hpp"

namespace sennit::test {
namespace {

constexpr const char* kRefuseOnNet2 =
    "iifname net2 tcp flags & (syn|ack) == syn reject with tcp reset";

class TwoInterfaces : public TwoHosts {
 protected:
  void SetUp() override {
    TwoHosts::SetUp();
    if (IsSkipped()) return;
    network->connect();
    network->connect("net2", {"10.78.0.1/24", "10.78.0.2/24"});
  }

  static bool uses(Rank& own, const std::string& interface) {
    return path_report(own.groups.front(), 1 - own.rank, interface).connections > 0;
  }

  // Requires that net1 carries between those parts of rank 0's long broadcasts, once both paths
  // have been measured.
  void expect_share(double least, double most, const Environment& environment = {}) const {
    expect_returned(run(2, environment, [=](Rank& own) {
      Group& world = own.join();
      std::vector<std::int32_t> data(3 << 20);
      const auto sent_on = [&](const char* interface) {
        return static_cast<double>(path_report(world, 1, interface).bytes_sent);
      };
      std::array<double, 2> before{};
      for (int round = 0; round < 5; ++round) {
        if (round == 2) before = {sent_on("net1"), sent_on("net2")};
        for (std::size_t i = 0; i < data.size(); ++i) data[i] = own.rank == 0 ? int(i) + round : 0;
        world.broadcast(std::span(data), 0);
        for (std::size_t i = 0; i < data.size(); ++i) {
          if (data[i] != int(i) + round) require(false, "the data is right");
        }
      }
      const double first = sent_on("net1") - before[0];
      const double share = first / (first + sent_on("net2") - before[1]);
      require(own.rank == 1 || (share >= least && share <= most),
              concat("net1's share is right: ", static_cast<int>(100 * share), '%'));
    }));
  }
};

TEST_F(TwoInterfaces, CarrySharesInProportionToTheirRates) {
  network->slow_down(0, "net1", "40mbit");
  network->slow_down(0, "net2", "120mbit");
  expect_share(0.15, 0.35);
}

// The first connection takes net1. All that it carries afterwards is its trials.
TEST_F(TwoInterfaces, LeaveOneThatIsTooSlowToHelp) {
  network->slow_down(0, "net1", "8mbit");
  network->slow_down(0, "net2", "400mbit");
  expect_share(0, 0.08);
}

// At 64 kbit/s, a single frame would outlast the test's patience.
TEST_F(TwoInterfaces, AreNotHeldUpByOneThatTurnsSlow) {
  SENNIT_SKIP_UNDER_QEMU("TCP_INFO");
  // One round would outlast the test on the slow path. Each takes seconds under ThreadSanitizer.
#ifdef __SANITIZE_THREAD__
  constexpr int kRounds = 1;
#else
  constexpr int kRounds = 10;
#endif
  for (const char* slow : {"net1", "net2"}) {
    expect_returned(run(2, {}, [&](Rank& own) {
      Group& world = own.join();
      sum_until(world, 1 << 20, [&] { return uses(own, "net1") && uses(own, "net2"); });
      for (int round = 0; round < kRounds; ++round) check_sum(world, 1 << 21);
      network->slow_down(own.rank, slow, "64kbit");
      for (int round = 0; round < 2 * kRounds; ++round) check_sum(world, 1 << 21);
      network->stop_slowing(own.rank, slow);
    }));
  }
}

TEST_F(TwoInterfaces, NameADeathThoughThePathInUseHasGoneSilent) {
  SENNIT_SKIP_UNDER_QEMU("TCP_INFO");
  expect_blame(run(2, {},
                   [this](Rank& own) {
                     Group& world = own.join();
                     sum_until(world, 4, [end = Clock::now() + 1s] { return Clock::now() > end; });
                     network->firewall(own.rank, "iifname net1 drop");
                     meet(own);
                     if (own.rank == 1) die();
                     world.barrier();
                   }),
               Cause::dead, 1);
}

// Rank 0's host has acknowledged the frame, so rank 1's is owed nothing, and the reset is lost.
TEST_F(TwoInterfaces, SendAgainWhatTheReceiverDroppedWithItsConnection) {
  timeout = 20s;
  expect_returned(run(2, {}, [this](Rank& own) {
    Group& world = own.join();
    sum_until(world, 1 << 20, [&] { return uses(own, "net1") && uses(own, "net2"); });
    std::array value{own.rank};
    if (own.rank == 1) {
      own.await("not reading");
      world.broadcast(std::span(value), 1);
      own.announce("sent");
      return own.await("received");
    }
    const Member& member = Member::of(world);
    {
      const Engine::Guard guard(member.engine());
      own.announce("not reading");
      own.await("sent");
      std::this_thread::sleep_for(1500ms);
      for (const int host : {0, 1}) network->firewall(host, "iifname net1 drop");
      network::Session& session =
          *member.process().connector().session({member.state.roster[1].process.id, Purpose::data});
      session.give_up(session.paths().front().path.remote);
    }
    world.broadcast(std::span(value), 1);
    require(value[0] == 1, "the value has arrived");
    own.announce("received");
  }));
}

TEST_F(TwoInterfaces, DoNotTakeAFirewallOnTheSpareOneForADeath) {
  for (const int host : {0, 1}) network->firewall(host, kRefuseOnNet2);
  expect_returned(run(2, {}, [this](Rank& own) {
    Group& world = own.join();
    sum_until(world, 4, [end = Clock::now() + 1s] { return Clock::now() > end; });
    network->firewall(own.rank, concat("iifname net1 drop\n", kRefuseOnNet2));
    meet(own);
    Work work = world.barrier({.async = true});
    std::this_thread::sleep_for(3500ms);
    network->firewall(own.rank, kRefuseOnNet2);
    work.wait();
  }));
}

TEST_F(TwoInterfaces, AreNotBothUsedIfOneIsNamed) {
  for (const char* variable : {"SENNIT_INTERFACES", "NCCL_SOCKET_IFNAME"}) {
    expect_share(0, 0, {{variable, "net2"}});
  }
}

TEST_F(TwoInterfaces, TakeOneConnectionEachAndNoneForShortCalls) {
  for (const int host : {0, 1}) {
    network->ip(host, concat("address add fd78::", host + 1, "/64 dev net2 nodad"));
    network->add_dead_end(host, "docker0", "172.17.0.1/16");
  }
  expect_returned(run(2, {}, [](Rank& own) {
    Group& world = own.join();
    const auto sum_for_a_second = [&world](std::size_t count) {
      sum_until(world, count, [end = Clock::now() + 1s] { return Clock::now() > end; });
    };
    const auto connections = [&] {
      int count = 0;
      for (const PathReport& path : link_report(world, 1 - own.rank).paths)
        count += path.connections;
      return count;
    };
    sum_for_a_second(1000);
    require(connections() == 1, "short calls take one connection");
    world.barrier();
    sum_until(world, 1 << 20, [&] { return uses(own, "net1") && uses(own, "net2"); });
    sum_for_a_second(1 << 20);
    require(connections() == 2, "long calls take two");
  }));
}

class AFailingInterface : public TwoInterfaces, public testing::WithParamInterface<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(, AFailingInterface, testing::Values(4, 1 << 20));

TEST_P(AFailingInterface, IsLeftWithOneWarningAndTakenBack) {
  SENNIT_SKIP_UNDER_QEMU("TCP_INFO");
  for (const std::string how : {"drop", "reject", "down"}) {
    const auto outcomes = run(2, {{"SENNIT_LOG", "info"}}, [&](Rank& own) {
      Group& world = own.join();
      const auto set = [&](bool works) {
        if (own.rank == 0) return;
        if (how == "down") return network->ip(1, works ? "link set net1 up" : "link set net1 down");
        const char* verdict = how == "drop" ? "drop" : "meta l4proto tcp reject with tcp reset";
        network->firewall(1, works ? "" : concat("iifname net1 ", verdict));
      };
      // The end that notices first resets the connection, so the other may have nothing to say.
      const auto has_logged = [&](const char* text) {
        return count_of(own.log_of(0) + own.log_of(1), text) > 0;
      };
      check_sum(world, GetParam());
      set(false);
      sum_until(world, GetParam(), [&] { return !uses(own, "net1") && has_logged("warning"); });
      set(true);
      sum_until(world, GetParam(),
                [&] { return uses(own, "net1") && has_logged("works again\n"); });
    });
    SCOPED_TRACE(how);
    expect_returned(outcomes);
    expect_text(
        outcomes[0].log + outcomes[1].log,
        {"warning: the path to host", "through net1 (10.77.0.", "stopped working", "Using net2"});
    for (const Outcome& outcome : outcomes)
      EXPECT_LE(count_of(outcome.log, "warning"), 1U) << outcome;
  }
}

TEST_F(TwoInterfaces, ServeInPlaceOfANamedOneOnlyWhileThatIsDown) {
  SENNIT_SKIP_UNDER_QEMU("TCP_INFO");
  expect_returned(run(2, {{"NCCL_SOCKET_IFNAME", "net1"}}, [this](Rank& own) {
    sum(own);
    Group& world = own.groups.front();
    network->firewall(own.rank, "iifname net1 drop");
    sum_until(world, 1 << 18, [&] { return uses(own, "net2"); });
    network->firewall(own.rank, "");
    sum_until(world, 1 << 18, [&] { return uses(own, "net1") && !uses(own, "net2"); });
  }));
}

TEST_F(TwoHosts, MakeSeveralConnectionsOnAFastInterface) {
  SENNIT_SKIP_UNDER_QEMU("SIOCETHTOOL");
  EXPECT_EQ(connections_for(0), 1U);
  EXPECT_EQ(connections_for(25'000), 1U);
  EXPECT_EQ(connections_for(400'000), 4U);
  network->connect();
  for (const int host : {0, 1}) network->route_through_fast_interface(host, "fast0", 100'000);
  expect_returned(run(2, {{"SENNIT_INTERFACES", "fast0"}}, [](Rank& own) {
    Group& world = own.join();
    sum_until(world, 1 << 21,
              [&] { return path_report(world, 1 - own.rank, "fast0").connections == 4; });
  }));
}

}  // namespace
}  // namespace sennit::test
