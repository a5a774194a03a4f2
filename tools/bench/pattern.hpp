// Data that differs between ranks and positions, and whose sums are known exactly.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "sennit/buffer.hpp"

namespace sennit::bench {

// Each rank has an endless sequence of elements. They are whole numbers, small enough that no sum
// over the ranks is rounded.
class Pattern {
 public:
  static std::vector<DType> dtypes();

  // `dtype` must be one of dtypes().
  Pattern(DType dtype, int ranks);

  // Writes the start of `rank`'s sequence.
  void fill(Buffer data, int rank) const;
  // How many elements of `data` differ from `rank`'s sequence, from position `first` on.
  [[nodiscard]] std::uint64_t count_wrong(ConstBuffer data, int rank, std::size_t first = 0) const;
  // The same, against the sum of all ranks' sequences.
  [[nodiscard]] std::uint64_t count_wrong_sums(ConstBuffer data, std::size_t first = 0) const;

 private:
  struct Format;

  [[nodiscard]] std::uint64_t number(int rank, std::size_t scalar) const;
  [[nodiscard]] std::uint64_t encode(std::uint64_t number) const;
  [[nodiscard]] std::uint64_t count_wrong_over(ConstBuffer data, int first_rank, int last_rank,
                                               std::size_t first) const;

  static const std::vector<Format>& formats();

  const Format* format_;
  int ranks_;
  std::uint64_t mask_ = ~std::uint64_t{0};  // of each number
  int nonzero_ranks_;  // fewer than all only if even ones would add up to too much
};

}  // namespace sennit::bench
