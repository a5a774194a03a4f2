// The operations that can be timed: how each is called, and how its result is checked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "pattern.hpp"
#include "sennit/group.hpp"

namespace sennit::bench {

// One rank's view of one operation at one size.
struct Cell {
  Group& group;
  int rank;
  int ranks;
  Buffer in;  // also the output of calls that work in place
  Buffer out;
  std::size_t share;  // elements for each rank, in calls that cut a buffer up

  [[nodiscard]] Buffer part(Buffer whole, int index) const {
    return whole.slice(index * share, share);
  }
  [[nodiscard]] Buffer all_parts(Buffer whole) const { return whole.slice(0, ranks * share); }
};

struct Operation {
  std::string_view name;
  // Roots rotate with `turn`, so that calls cannot queue up behind one sender.
  void (*call)(const Cell& cell, int turn);
  // The wrong elements on this rank after one call, before which `in` held this rank's pattern.
  // Null if the operation moves no data.
  std::uint64_t (*count_wrong)(const Cell& cell, const Pattern& pattern, int turn);
  // Bytes over the busiest link for each byte of the buffer, as nccl-tests reckons bus bandwidth.
  double (*bus_factor)(double ranks);
  bool runs_by_default = true;
  int least_ranks = 1;
};

std::span<const Operation> operations();

}  // namespace sennit::bench
