// When RDMA is used, and what is said when it is not.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "rdma/adapters.hpp"

namespace sennit::test {
namespace {

void limit_memlock(rlim_t bytes) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> none{};
  const rlimit limit{bytes, bytes};
  require(setrlimit(RLIMIT_MEMLOCK, &limit) == 0 && syscall(SYS_capset, &header, none.data()) == 0,
          "the limit can be set");
}

// The ranks' calls are right, over TCP, and `warner` has one warning that says `words`.
void expect_tcp(const std::function<void(Rank&)>& prepare, int warner, const std::string& words) {
  const auto outcomes = RdmaRanks{.prepare = prepare}.run([&](Rank& own, Group& world) {
    sum_until(world, 1000, [&] {
      return !(warner < 0 ? own.log_of(0) + own.log_of(1) : own.log_of(warner)).empty();
    });
    for (int count = 0; count < 20; ++count, usleep(20'000)) check_sum(world, 100'000);
    require(rdma_paths(world, 1 - own.rank).empty(), "there is no RDMA");
  });
  expect_returned(outcomes);
  for (const Outcome& outcome : outcomes)
    EXPECT_LE(count_of(outcome.log, "sennit: warning"), 1U) << outcome.log;
  expect_text(warner < 0 ? outcomes[0].log + outcomes[1].log : outcomes[warner].log,
              {"using TCP, not RDMA", words});
}

TEST(TcpServes, UnderAMemlockLimitOf64KiB) {
  expect_tcp([](Rank& /*own*/) { limit_memlock(64 << 10); }, 0, "the memlock limit is 64 KiB");
}

TEST(TcpServes, IfOneEndHasThatLimit) {
  expect_tcp(
      [](Rank& own) {
        if (own.rank == 1) limit_memlock(64 << 10);
      },
      1, "ulimit -l");
}

TEST(TcpServes, WithASecretAtLength) {
  expect_tcp([](Rank& own) { own.job.environment["SENNIT_SECRET"] = "sesame"; }, 0,
             "SENNIT_SECRET");
}

TEST(TcpServes, IfNcclsVariablesLeaveNothing) {
  expect_tcp([](Rank& own) { own.job.environment["NCCL_IB_HCA"] = "=absent"; }, 0,
             "leaves no adapter");
}

TEST(TcpServes, IfAPortIsDown) {
  if (!is_emulated()) GTEST_SKIP() << "it takes a port down";
  set_cable(0, false);
  expect_tcp([](Rank& /*own*/) {}, 0, "rxe0:1: it is down");
  set_cable(0, true);
}

TEST(TcpServes, IfTheTrialFails) {
  expect_tcp([](Rank& /*own*/) { Spy::damages_long_writes = true; }, -1, "damaged");
}

TEST(TcpServes, IfThereIsNoRoute) {
  if (!is_emulated()) GTEST_SKIP() << "it makes two ports ignore each other";
  const auto set_hearing = [](bool hears) {
    for (const int end : {0, 1})
      std::ofstream(concat("/proc/sys/net/ipv4/conf/roce", end, "/accept_local")) << hears;
  };
  set_hearing(false);
  shell("ip neighbour flush all");
  expect_tcp([](Rank& /*own*/) {}, -1, "cannot find a route to 10.90.0.");
  set_hearing(true);
}

TEST(TcpServes, IfThePortsAreOnDifferentCables) {
  if (!is_emulated()) GTEST_SKIP() << "it needs two cables";
  expect_tcp(
      [](Rank& own) { own.job.environment["NCCL_IB_HCA"] = own.rank == 0 ? "rxe0" : "rxe3"; }, -1,
      "nothing is acknowledged");
}

TEST(RdmaServes, UnderAMemlockLimitThatFitsOneConnection) {
  const auto limit = [](Rank& /*own*/) { limit_memlock(1700 << 10); };
  expect_quiet(RdmaRanks{.way = Way::registered, .prepare = limit}.run([](Rank& own, Group& world) {
    await_paths(world);
    const std::uint64_t before = bytes_by_tcp(world);
    for (const std::size_t count : {1 << 20, 50'000, 200'000, 1 << 20}) check_sum(world, count);
    require(bytes_by_tcp(world) == before && rdma_paths(world, 1 - own.rank).size() == 1,
            "RDMA serves");
  }));
}

TEST(RdmaServes, WithTwoAdaptersThatShareLongFrames) {
  if (!is_emulated()) GTEST_SKIP() << "it needs two cables";
  expect_quiet(RdmaRanks{.cables = 2}.run([](Rank& own, Group& world) {
    await_paths(world, 2);
    const std::vector<PathReport> before = rdma_paths(world, 1 - own.rank);
    // That is more than the padding by which a connection is measured.
    sum_until(world, 2 << 20, [&] {
      const std::vector<PathReport> now = rdma_paths(world, 1 - own.rank);
      return std::min(now.at(0).bytes_sent - before[0].bytes_sent,
                      now.at(1).bytes_sent - before[1].bytes_sent) > 12 << 20;
    });
  }));
}

}  // namespace
}  // namespace sennit::test
