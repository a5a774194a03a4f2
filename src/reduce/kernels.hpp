// The loops that a reduction is made of, as one table for each instruction set.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "sennit/dtype.hpp"

namespace sennit {

// The loops for one dtype and operator. Lengths are in scalars, of which a complex element has two.
// An output may alias an operand of the same size exactly. `copy` is a second output, or null.
struct Kernels {
  using Join = void(const std::byte* left, const std::byte* right, std::size_t scalars,
                    std::byte* out, std::byte* copy, int ranks);
  using Convert = void(const std::byte* in, std::size_t scalars, std::byte* out, std::byte* copy,
                       int ranks);
  using Scale = void(const std::byte* input, std::size_t scalars, double factor,
                     std::byte* partial);

  // The basic kernels, from which any reduction can be composed.
  Convert* widen = nullptr;       // input to partial
  Scale* scale = nullptr;         // input to partial, for PREMUL_SUM
  Join* join_partials = nullptr;  // two partials to a partial
  Convert* round = nullptr;       // partial to result, divided by `ranks` for AVG

  // Fused kernels that save passes over the data. Never null if the dtype is its own accumulator.
  Join* join_inputs = nullptr;    // two inputs to a partial
  Join* finish_inputs = nullptr;  // two inputs to a result

  std::size_t scalars_per_element = 1;
  std::size_t input_size = 0;  // of an element, in bytes
  std::size_t partial_size = 0;
};

inline constexpr std::size_t kDTypeCount = static_cast<std::size_t>(DType::object) + 1;
inline constexpr std::size_t kOpCount = static_cast<std::size_t>(Op::function) + 1;

// Indexed by dtype, then by operator. Only pairs that pass can_reduce() are meaningful.
using KernelTable = std::array<std::array<Kernels, kOpCount>, kDTypeCount>;

extern const KernelTable kBaselineKernels;
#ifdef __x86_64__
extern const KernelTable kAvx2Kernels;
extern const KernelTable kAvx512Kernels;
#endif

struct InstructionSet {
  std::string_view name;
  const KernelTable* kernels;
};

// Returns the instruction sets that this CPU can run, with the fastest last. All give the same
// bits.
std::span<const InstructionSet> instruction_sets();

}  // namespace sennit
