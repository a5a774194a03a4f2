#include "store/launcher.hpp"

#include <gtest/gtest.h>

#include <array>

#include "store/helpers.hpp"

namespace sennit::store {
namespace {

// `environment` with `changes` made. An empty value means unset.
Environment with(const Environment& environment, Environment changes) {
  changes.insert(environment.begin(), environment.end());
  return changes;
}

Environment torchrun() {
  return {{"RANK", "1"},           {"WORLD_SIZE", "4"},      {"LOCAL_WORLD_SIZE", "4"},
          {"MASTER_ADDR", "head"}, {"MASTER_PORT", "29500"}, {"TORCHELASTIC_RUN_ID", "none"}};
}
Environment open_mpi() {
  return {{"OMPI_COMM_WORLD_RANK", "2"},
          {"OMPI_COMM_WORLD_SIZE", "4"},
          {"OMPI_COMM_WORLD_LOCAL_SIZE", "4"},
          {"PMIX_NAMESPACE", "prterun-a-77@1"}};
}
Environment hydra() { return {{"PMI_RANK", "3"}, {"PMI_SIZE", "4"}, {"MPI_LOCALNRANKS", "4"}}; }
Environment slurm() {
  return {{"SLURM_PROCID", "5"},         {"SLURM_NTASKS", "8"},
          {"SLURM_JOB_ID", "1234"},      {"SLURM_STEP_ID", "0"},
          {"SLURM_STEP_NUM_NODES", "2"}, {"SLURM_STEP_NODELIST", "node[07-08]"}};
}

void expect_launch(const Environment& environment, int rank, int size,
                   const StoreAddress& address) {
  const Launch launch = detect_launch(environment);
  EXPECT_EQ(launch.rank, rank);
  EXPECT_EQ(launch.size, size);
  EXPECT_EQ(launch.address, address);
}

template <class... Parts>
void expect_refusal(const Environment& environment, const Parts&... parts) {
  EXPECT_THAT([&] { detect_launch(environment); },
              throws_saying(Cause::invalid_argument, parts...));
}

TcpAddress tcp_address(const Environment& environment) {
  return std::get<TcpAddress>(detect_launch(environment).address);
}

TEST(Launcher, OneHostNeedsNoPort) {
  expect_launch(torchrun(), 1, 4, LocalAddress{});
  expect_launch(open_mpi(), 2, 4, LocalAddress{});
  expect_launch(with(slurm(), {{"SLURM_STEP_NUM_NODES", "1"}}), 5, 8, LocalAddress{});
  expect_launch({{"RANK", " 0 "}, {"WORLD_SIZE", "'1'"}}, 0, 1, LocalAddress{});
}

TEST(Launcher, AProcessMayRunAloneOnlyWithNoSignOfOne) {
  EXPECT_EQ(detect_launch({{"HOME", "/"}}, true).size, 1);
  EXPECT_EQ(detect_launch(torchrun(), true).size, 4);
  for (const char* sign : {"RANK", "WORLD_SIZE", "PMI_SIZE", "MASTER_PORT", "PMIX_RANK"}) {
    const Environment half{{sign, "1"}};
    EXPECT_THAT([&] { detect_launch(half, true); }, throws_saying(Cause::invalid_argument, sign));
  }
}

TEST(Launcher, HydrasJobIsKnownByItsSocket) {
  std::array<int, 2> ends{};
  const Descriptor::ForkGuard guard;
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  const std::array owners{Descriptor(ends[0], guard), Descriptor(ends[1], guard)};
  const Environment environment = with(hydra(), {{"PMI_FD", concat(ends[0])}});
  expect_launch(environment, 3, 4, LocalAddress{});
  EXPECT_THAT(detect_launch(environment).job, testing::HasSubstr(concat(getpid())));
  expect_refusal(hydra(), "MASTER_PORT");
}

TEST(Launcher, SeveralHostsMeetAwayFromTorchsPort) {
  for (const int master_port : {1, 29500, 65400, 65535}) {
    const TcpAddress address = tcp_address(
        with(torchrun(), {{"LOCAL_WORLD_SIZE", "2"}, {"MASTER_PORT", concat(master_port)}}));
    const int last_port = address.first_port + address.ports - 1;
    EXPECT_EQ(address.host, "head");
    EXPECT_GT(address.ports, 1);
    EXPECT_LE(last_port, 65535);
    EXPECT_TRUE(std::cmp_less(master_port, address.first_port) || master_port > last_port)
        << master_port;
  }
}

TEST(Launcher, MpiOnSeveralHostsIsToldWhatToSet) {
  const Environment spread = with(open_mpi(), {{"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}});
  expect_refusal(spread, "set MASTER_ADDR to rank 0's host, as with `mpirun -x`.");
  EXPECT_EQ(tcp_address(with(spread, {{"MASTER_ADDR", "[fd00::1]"}})).host, "fd00::1");
  expect_refusal(with(hydra(), {{"MPI_LOCALNRANKS", "2"}}), "MASTER_ADDR", "MASTER_PORT", "-genv");
}

TEST(Launcher, SlurmMeetsOnItsFirstNode) {
  const auto host_of = [](const char* list) {
    return tcp_address(with(slurm(), {{"SLURM_STEP_NODELIST", list}})).host;
  };
  EXPECT_EQ(host_of("node[07-08]"), "node07");
  EXPECT_EQ(host_of("gpu-a,gpu-b"), "gpu-a");
  EXPECT_EQ(host_of("r[2,4]-n[10-12]x,login"), "r2-n10x");
  expect_refusal(with(slurm(), {{"SLURM_STEP_NODELIST", "node[07"}}),
                 "SLURM_STEP_NODELIST=node[07");
  expect_refusal(with(slurm(), {{"SLURM_STEP_ID", ""}}), "SLURM_STEP_ID", "srun");
}

TEST(Launcher, SlurmsFirstNodeSaysNothingWhereTheUserPlacedTheRanks) {
  const Environment placed = with(slurm(), {{"SLURM_DISTRIBUTION", "arbitrary"}});
  expect_refusal(placed, "set MASTER_ADDR to rank 0's host");
  EXPECT_EQ(tcp_address(with(placed, {{"MASTER_ADDR", "node08"}})).host, "node08");
  expect_launch(with(placed, {{"SLURM_STEP_NUM_NODES", "1"}}), 5, 8, LocalAddress{});
  EXPECT_EQ(tcp_address(with(slurm(), {{"SLURM_DISTRIBUTION", "cyclic"}})).host, "node07");
}

TEST(Launcher, RanksOfAJobAgreeAndJobsDiffer) {
  const auto job = [](const Environment& base, const char* name, const char* value) {
    return detect_launch(with(base, {{name, value}})).job;
  };
  EXPECT_EQ(job(torchrun(), "RANK", "0"), job(torchrun(), "RANK", "3"));
  EXPECT_NE(job(torchrun(), "MASTER_PORT", "1000"), job(torchrun(), "MASTER_PORT", "1001"));
  EXPECT_NE(job(open_mpi(), "PMIX_NAMESPACE", "a"), job(open_mpi(), "PMIX_NAMESPACE", "b"));
  EXPECT_NE(job(slurm(), "SLURM_STEP_ID", "0"), job(slurm(), "SLURM_STEP_ID", "1"));
}

TEST(Launcher, TheInnermostCounts) {
  EXPECT_EQ(detect_launch(with(slurm(), torchrun())).rank, 1);
  EXPECT_EQ(detect_launch(with(open_mpi(), torchrun())).rank, 1);
  EXPECT_EQ(detect_launch(with(slurm(), open_mpi())).rank, 2);
  EXPECT_EQ(tcp_address(with(slurm(), {{"PMI_RANK", "5"}, {"PMI_SIZE", "8"}})).host, "node07");
}

TEST(Launcher, MissingVariablesAreNamed) {
  expect_refusal({}, "torchrun", "RANK");
  expect_refusal({{"RANK", "0"}}, "WORLD_SIZE is not");
  expect_refusal({{"WORLD_SIZE", "2"}}, "RANK is not");
  expect_refusal({{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "head"}}, "set MASTER_PORT");
  expect_refusal({{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"MASTER_PORT", "1000"}}, "set MASTER_ADDR");
}

TEST(Launcher, BadAndContradictoryVariablesAreNamed) {
  for (const char* rank : {"one", "-1", "1.5", "99999999999"})
    expect_refusal(with(torchrun(), {{"RANK", rank}}), concat("RANK=", rank));
  expect_refusal(with(torchrun(), {{"MASTER_PORT", "70000"}}), "MASTER_PORT=70000", "65535");
  expect_refusal(with(torchrun(), {{"RANK", "4"}}), "RANK=4 contradicts WORLD_SIZE=4");
  expect_refusal(with(torchrun(), {{"LOCAL_WORLD_SIZE", "8"}}), "LOCAL_WORLD_SIZE=8");
  expect_refusal(with(slurm(), {{"WORLD_SIZE", "2"}}), "WORLD_SIZE=2 contradicts SLURM_NTASKS=8");
  expect_refusal(with(open_mpi(), {{"RANK", "0"}, {"WORLD_SIZE", "4"}}),
                 "RANK=0 contradicts OMPI_COMM_WORLD_RANK=2");
}

TEST(Address, NamesAHostAndPortOrADirectory) {
  EXPECT_EQ(parse_address("tcp://head:29400"), StoreAddress(TcpAddress{"head", 29400}));
  EXPECT_EQ(parse_address("tcp://[::1]:1"), StoreAddress(TcpAddress{"::1", 1}));
  EXPECT_EQ(parse_address("file:///shared/job"), StoreAddress(FileAddress{"/shared/job"}));
}

TEST(Address, MalformedOnesAreShown) {
  for (const char* address :
       {"", "head:1", "env://", "file://", "tcp://head", "tcp://head:", "tcp://:1", "tcp://head:0",
        "tcp://head:65536", "tcp://head:1/", "tcp://::1:1", "tcp://[::1]"}) {
    EXPECT_THAT([&] { parse_address(address); },
                throws_saying(Cause::invalid_argument, in_quotes(address)));
  }
}

}  // namespace
}  // namespace sennit::store
