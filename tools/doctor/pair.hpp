// Tests the link between two ranks with checked data, in both directions.
#pragma once

#include <cstdint>
#include <span>

#include "sennit/group.hpp"

namespace sennit::doctor {

inline constexpr std::size_t kLargestBytes = std::size_t{64} << 20;

struct Measurement {
  std::size_t checked_bytes = 0;  // the largest size that has crossed intact, both ways
  double microseconds = 0;        // half the median round trip of 4 bytes
  double bandwidth = 0;           // from this rank to the other, in bytes a second
};

// Both members of `pair` call this, with kLargestBytes of `memory`. If it throws, `result` says how
// far it got.
void measure(Group& pair, std::span<std::uint32_t> memory, Measurement& result);

}  // namespace sennit::doctor
