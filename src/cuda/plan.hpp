// A collective on GPU memory, in the one form that all three paths read.
#pragma once

#include <vector>

#include "collectives/kinds.hpp"
#include "cuda/gpu.hpp"

namespace sennit::cuda {

struct Plan {
  Kind kind = Kind::barrier;
  DType dtype = DType::byte;
  Reduction reduction{};
  int root = 0;
  int rank = 0;
  int ranks = 1;
  // What this rank reads and writes: nothing, one buffer, or one for each rank. A call that works
  // in place has the same buffer on both sides.
  std::vector<Region> inputs{};
  std::vector<Region> outputs{};
  Overlap overlap = Overlap::harmless;
  std::size_t longest = 0;  // the size in bytes of the longest of those buffers
  bool checks_nan = false;
  bool compares_sizes = false;  // the signature omits them
};

// Returns what `side` of a gather, a scatter or an all_to_all holds for `peer`.
inline Region part_for(const Plan& plan, const std::vector<Region>& side, bool has_parts,
                       int peer) {
  if (side.empty() || (!has_parts && peer != plan.root)) return {};
  return side[has_parts ? static_cast<std::size_t>(peer) : 0];
}

// Returns how many bytes of each of `parts` buffers fit in `room`, rounded down to a whole number
// of elements of any dtype.
inline std::size_t piece_bytes(std::size_t room, int parts) {
  constexpr std::size_t kUnit = size_of(DType::complex128);
  return room / static_cast<std::size_t>(parts) / kUnit * kUnit;
}

inline std::size_t rounds_for(std::size_t bytes, std::size_t piece) {
  return (bytes + piece - 1) / piece;
}

}  // namespace sennit::cuda
