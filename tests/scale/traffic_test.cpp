// What each collective costs on many hosts: rounds, frames, bytes and sockets.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cstdio>

#include "scale/calls.hpp"

namespace sennit::test {
namespace {

constexpr std::size_t kKiB = 1 << 10;
constexpr std::size_t kMiB = 1 << 20;

// The most that any host sends to others, as a multiple of `bytes`, the size of a rank's largest
// buffer.
double most_from_a_host(const Placement& placement, Kind kind, std::size_t bytes,
                        DType dtype = DType::float32) {
  Cluster cluster(placement);
  simulate(cluster, kind, bytes / size_of(dtype) / (is_in_place(kind) ? 1 : placement.size()),
           dtype);
  std::vector<std::size_t> sent(placement.size());
  for (int rank = 0; const int host : placement) {
    sent[static_cast<std::size_t>(host)] += cluster[rank++].counts().remote_bytes;
  }
  return static_cast<double>(std::ranges::max(sent)) / static_cast<double>(bytes);
}

TEST(Traffic, OnlyWhatMustCrossesBetweenHosts) {
  for (const int hosts : {2, 3, 4, 16}) {
    for (const int per_host : {1, 2, 8}) {
      SCOPED_TRACE(concat(hosts, " hosts of ", per_host));
      const Placement placement = placed(hosts * per_host, hosts);
      const double others = (hosts - 1.0) / hosts;
      EXPECT_NEAR(most_from_a_host(placement, Kind::all_reduce, 2 * kMiB), 2 * others, 0.01);
      EXPECT_NEAR(most_from_a_host(placement, Kind::reduce_scatter, kMiB), others, 0.01);
      EXPECT_NEAR(most_from_a_host(placement, Kind::all_gather, kMiB), others, 0.01);
      EXPECT_NEAR(most_from_a_host(placement, Kind::broadcast, 4 * kMiB), 1, 0.01);
    }
  }
}

// Prints the table of docs/performance.md. A ring sends 2(h - 1)/h of the buffer from each of h
// hosts.
TEST(Traffic, TheFixedOrderCostsMoreForNarrowFloatsAndUnalignedHosts) {
  constexpr int kHosts = 16;
  Placement round_robin(8 * std::size_t{kHosts});
  for (int rank = 0; int& host : round_robin) host = rank++ % kHosts;
  const auto cost = [](const char* what, const Placement& placement, double most,
                       double most_narrow) {
    const double ring = 2 * (kHosts - 1.0) / kHosts;
    const double wide = most_from_a_host(placement, Kind::all_reduce, 2 * kMiB) / ring;
    const double narrow =
        most_from_a_host(placement, Kind::all_reduce, 2 * kMiB, DType::bfloat16) / ring;
    std::printf("| %s | %.2f | %.2f |\n", what, wide, narrow);
    EXPECT_LE(wide, most) << what;
    EXPECT_LE(narrow, most_narrow) << what;
  };
  cost("8 to a host", placed(8 * kHosts, kHosts), 1.01, 1.51);
  cost("6 to a host", placed(6 * kHosts, kHosts), 1.51, 2.51);
  cost("8 to a host, round-robin", round_robin, 5, 6);
}

// Prints the rows of docs/performance.md. In a group of 2^k ranks, k bounds all but the frames of a
// rooted call, whose root needs every part, and those that a long call's bytes take.
void expect_logarithmic_calls(int size) {
  const auto levels = static_cast<std::size_t>(std::bit_width(static_cast<unsigned>(size - 1)));
  Cluster cluster(placed(size, size / 8));
  const auto expect = [&](Kind kind, std::size_t count, std::size_t most_frames,
                          DType dtype = DType::uint8) {
    const auto [most, rounds] = simulate(cluster, kind, count, dtype);
    const std::size_t bytes = count * size_of(dtype);
    SCOPED_TRACE(concat(name(kind), " of ", bytes, " bytes"));
    std::printf("| %d | %s, %zu B | %ld / %zu / %zu / %zu |\n", size, name(kind), bytes, rounds,
                most.frames, most.bytes, most.links);
    EXPECT_LE(most.frames, most_frames);
    EXPECT_LE(most.links, 3 * levels);
    EXPECT_LE(rounds, 2 * levels);
    EXPECT_EQ(most.messages, 0);
  };
  expect(Kind::barrier, 0, 3 * levels);
  expect(Kind::all_reduce, 8, 3 * levels);
  expect(Kind::all_reduce, 20 * kKiB, 8 * levels);
  expect(Kind::all_reduce, kMiB / 4, (8 * levels) + (2 * kMiB / (16 * kKiB)), DType::float32);
  expect(Kind::reduce_scatter, 1, 8 * levels);
  expect(Kind::all_gather, 1, 8 * levels);
  expect(Kind::all_to_all, 1, 2 * levels);
  expect(Kind::reduce, 8, levels);
  expect(Kind::broadcast, 8, 3 * levels);
  expect(Kind::gather, 8, 4 * levels);
  expect(Kind::scatter, 8, 6 * levels);
}

TEST(Traffic, ShortCallsGrowWithTheLogarithm) { expect_logarithmic_calls(1024); }
TEST(Slow, ShortCallsGrowWithTheLogarithm) { expect_logarithmic_calls(16384); }

TEST(Traffic, ResultsAreRightOnBothSidesOfEachThresholdInGroupsOfOddSizes) {
  for (const Placement& placement : {placed(17), placed(33, 5), placed(70, 70)}) {
    Cluster cluster(placement);
    for (const Kind kind : {Kind::all_to_all, Kind::all_gather, Kind::reduce_scatter}) {
      for (const std::size_t count : {0, 1, 1023, 1024, 1025})
        EXPECT_NO_THROW(simulate(cluster, kind, count));
    }
    for (const Kind kind : {Kind::all_reduce, Kind::reduce}) {
      for (const std::size_t count : {33 * kKiB, (256 * kKiB) - 1, 256 * kKiB, 600 * kKiB}) {
        EXPECT_NO_THROW(simulate(cluster, kind, count));
      }
    }
  }
}

}  // namespace
}  // namespace sennit::test
