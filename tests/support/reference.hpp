// Reductions done the slow and obvious way, sharing no code with the kernels, and data to try them
// on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "sennit/dtype.hpp"

namespace sennit {

// The reduction of `inputs`, one for each rank. `factors`, one for each rank, matter for PREMUL_SUM
// only.
std::vector<std::byte> reference_reduce(DType dtype, Op op,
                                        std::span<const std::vector<std::byte>> inputs,
                                        std::span<const double> factors = {});

// Integers take any value and bools are 0 or 1. Floats are finite, of either sign and of nearby
// magnitudes with full fractions, so that a sum taken in another order rounds differently.
std::vector<std::byte> random_elements(DType dtype, std::size_t count, std::uint64_t seed);

// Whether two arrays are equal bit for bit, except that all NaNs count as one.
bool same_bits(DType dtype, std::span<const std::byte> left, std::span<const std::byte> right);

}  // namespace sennit
