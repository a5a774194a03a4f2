// What each collective costs on many hosts: rounds, bytes and sockets.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>

#include "collectives/simulation.hpp"

namespace sennit::test {
namespace {

constexpr std::size_t kMiB = 1 << 20;

template <class Field>
auto most(const Traffic& traffic, Field field) {
  return std::ranges::max(traffic.ranks, {}, field).*field;
}

// The most that any host sends to others, as a multiple of `bytes`.
double most_from_a_host(const Placement& placement, Kind kind, std::size_t bytes) {
  const Traffic traffic = simulate(placement, kind, bytes);
  std::vector<std::size_t> sent(placement.size());
  for (std::size_t rank = 0; rank < placement.size(); ++rank) {
    sent[static_cast<std::size_t>(placement[rank])] += traffic.ranks[rank].remote_bytes;
  }
  return static_cast<double>(std::ranges::max(sent)) / static_cast<double>(bytes);
}

TEST(Traffic, OnlyWhatMustCrossesBetweenHosts) {
  for (const int hosts : {2, 3, 4, 16}) {
    for (const int per_host : {1, 2, 8}) {
      SCOPED_TRACE(concat(hosts, " hosts of ", per_host));
      const Placement placement = placed(hosts * per_host, hosts);
      const double others = (hosts - 1.0) / hosts;
      EXPECT_NEAR(most_from_a_host(placement, Kind::all_reduce, kMiB), 2 * others, 0.01);
      EXPECT_NEAR(most_from_a_host(placement, Kind::reduce_scatter, kMiB), others, 0.01);
      EXPECT_NEAR(most_from_a_host(placement, Kind::all_gather, kMiB), others, 0.01);
      EXPECT_NEAR(most_from_a_host(placement, Kind::broadcast, 4 * kMiB), 1, 0.01);
    }
  }
}

TEST(Traffic, RoundsAndSocketsOfShortCallsGrowWithTheLogarithm) {
  for (const Kind kind : {Kind::all_reduce, Kind::reduce_scatter, Kind::all_gather, Kind::reduce,
                          Kind::broadcast, Kind::gather, Kind::scatter}) {
    SCOPED_TRACE(name(kind));
    const Traffic traffic = simulate(placed(256, 256), kind, 1024);
    EXPECT_LE(traffic.rounds, 8);
    EXPECT_LE(most(traffic, &Traffic::OfRank::sockets), 16);
  }
}

// Prints the table of docs/performance.md.
TEST(Traffic, DISABLED_Table) {
  for (const Kind kind :
       {Kind::all_reduce, Kind::reduce_scatter, Kind::all_gather, Kind::all_to_all, Kind::reduce,
        Kind::broadcast, Kind::gather, Kind::scatter}) {
    std::printf("| %s |", name(kind));
    for (const int ranks : {16, 64, 256}) {
      const Placement placement = placed(ranks, ranks / 8);
      const Traffic brief = simulate(placement, kind, 1024);
      const Traffic lengthy = simulate(placement, kind, 16 * kMiB);
      EXPECT_GT(brief.rounds, 0);
      std::printf(" %d / %.2f / %d |", brief.rounds,
                  static_cast<double>(most(lengthy, &Traffic::OfRank::bytes)) / (16 * kMiB),
                  std::max(most(brief, &Traffic::OfRank::sockets),
                           most(lengthy, &Traffic::OfRank::sockets)));
    }
    std::puts("");
  }
}

}  // namespace
}  // namespace sennit::test
