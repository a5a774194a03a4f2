#include "operations.hpp"

#include <array>

namespace sennit::bench {
namespace {

double once(double /*ranks*/) { return 1; }
double all_but_own(double ranks) { return (ranks - 1) / ranks; }

// Part r of `out` should be rank r's pattern from position `first` on.
std::uint64_t wrong_in_parts(const Cell& cell, const Pattern& pattern, std::size_t first) {
  std::uint64_t wrong = 0;
  for (int rank = 0; rank < cell.ranks; ++rank) {
    wrong += pattern.count_wrong(cell.part(cell.out, rank), rank, first);
  }
  return wrong;
}

constexpr Operation kAllReduce{
    .name = "all_reduce",
    .call = [](const Cell& cell, int) { cell.group.all_reduce(cell.in); },
    .count_wrong = [](const Cell& cell, const Pattern& pattern,
                      int) { return pattern.count_wrong_sums(cell.in); },
    .bus_factor = [](double ranks) { return 2 * all_but_own(ranks); },
};

constexpr Operation kBroadcast{
    .name = "broadcast",
    .call = [](const Cell& cell, int turn) { cell.group.broadcast(cell.in, turn % cell.ranks); },
    .count_wrong = [](const Cell& cell, const Pattern& pattern,
                      int turn) { return pattern.count_wrong(cell.in, turn % cell.ranks); },
    .bus_factor = once,
};

constexpr Operation kAllGather{
    .name = "all_gather",
    .call = [](const Cell& cell,
               int) { cell.group.all_gather(cell.part(cell.in, 0), cell.all_parts(cell.out)); },
    .count_wrong = [](const Cell& cell, const Pattern& pattern,
                      int) { return wrong_in_parts(cell, pattern, 0); },
    .bus_factor = all_but_own,
};

constexpr Operation kReduceScatter{
    .name = "reduce_scatter",
    .call = [](const Cell& cell,
               int) { cell.group.reduce_scatter(cell.all_parts(cell.in), cell.part(cell.out, 0)); },
    .count_wrong =
        [](const Cell& cell, const Pattern& pattern, int) {
          return pattern.count_wrong_sums(cell.part(cell.out, 0), cell.rank * cell.share);
        },
    .bus_factor = all_but_own,
};

constexpr Operation kAllToAll{
    .name = "all_to_all",
    .call = [](const Cell& cell,
               int) { cell.group.all_to_all(cell.all_parts(cell.in), cell.all_parts(cell.out)); },
    .count_wrong = [](const Cell& cell, const Pattern& pattern,
                      int) { return wrong_in_parts(cell, pattern, cell.rank * cell.share); },
    .bus_factor = all_but_own,
};

// One call is a round trip between ranks 0 and 1.
constexpr Operation kPingPong{
    .name = "ping_pong",
    .call =
        [](const Cell& cell, int) {
          if (cell.rank == 0) cell.group.send(cell.in, 1);
          if (cell.rank < 2) cell.group.recv(cell.in, 1 - cell.rank);
          if (cell.rank == 1) cell.group.send(cell.in, 0);
        },
    .count_wrong = [](const Cell& cell, const Pattern& pattern,
                      int) { return pattern.count_wrong(cell.in, cell.rank < 2 ? 0 : cell.rank); },
    .bus_factor = [](double) { return 2.0; },
    .least_ranks = 2,
};

constexpr Operation kReduce{
    .name = "reduce",
    .call = [](const Cell& cell, int turn) { cell.group.reduce(cell.in, turn % cell.ranks); },
    .count_wrong =
        [](const Cell& cell, const Pattern& pattern, int turn) {
          return cell.rank == turn % cell.ranks ? pattern.count_wrong_sums(cell.in)
                                                : pattern.count_wrong(cell.in, cell.rank);
        },
    .bus_factor = once,
    .runs_by_default = false,
};

constexpr Operation kGather{
    .name = "gather",
    .call =
        [](const Cell& cell, int turn) {
          cell.group.gather(cell.part(cell.in, 0), cell.all_parts(cell.out), turn % cell.ranks);
        },
    .count_wrong =
        [](const Cell& cell, const Pattern& pattern, int turn) {
          return cell.rank == turn % cell.ranks ? wrong_in_parts(cell, pattern, 0) : 0;
        },
    .bus_factor = all_but_own,
    .runs_by_default = false,
};

constexpr Operation kScatter{
    .name = "scatter",
    .call =
        [](const Cell& cell, int turn) {
          cell.group.scatter(cell.all_parts(cell.in), cell.part(cell.out, 0), turn % cell.ranks);
        },
    .count_wrong =
        [](const Cell& cell, const Pattern& pattern, int turn) {
          return pattern.count_wrong(cell.part(cell.out, 0), turn % cell.ranks,
                                     cell.rank * cell.share);
        },
    .bus_factor = all_but_own,
    .runs_by_default = false,
};

constexpr Operation kBarrier{
    .name = "barrier",
    .call = [](const Cell& cell, int) { cell.group.barrier(); },
    .count_wrong = nullptr,
    .bus_factor = once,
    .runs_by_default = false,
};

}  // namespace

std::span<const Operation> operations() {
  static constexpr std::array kAll{kAllReduce, kBroadcast, kAllGather, kReduceScatter, kAllToAll,
                                   kPingPong,  kReduce,    kGather,    kScatter,       kBarrier};
  return kAll;
}

}  // namespace sennit::bench
