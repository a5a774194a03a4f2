// The kernels' loops, written once and left to the compiler to vectorise.
//
// Only kernel_table.cpp includes this. Nothing here may call an inline function that has external
// linkage, such as the standard library's: the linker would keep one instruction set's copy for
// all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "reduce/element.hpp"

#ifdef __F16C__
#include <immintrin.h>
#endif

// Buffers either coincide or do not overlap, so no iteration depends on another. Left to itself the
// compiler would test for overlap, and work in place one element at a time.
#ifdef __clang__
#define SENNIT_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define SENNIT_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace sennit::loops {
namespace {  // NOLINT(google-build-namespaces, cert-dcl59-cpp)

using element::BFloat16;
using element::Float16;

template <class Format>
SENNIT_ELEMENT typename Format::Wide load(const std::byte* data, std::size_t index) {
  typename Format::Stored stored;
  __builtin_memcpy(&stored, data + (index * sizeof stored), sizeof stored);
  return Format::widen(stored);
}

template <class Stored>
SENNIT_ELEMENT void store(Stored stored, std::byte* out, std::byte* copy, std::size_t index) {
  __builtin_memcpy(out + (index * sizeof stored), &stored, sizeof stored);
  if (copy != nullptr) __builtin_memcpy(copy + (index * sizeof stored), &stored, sizeof stored);
}

#ifdef __F16C__

// Compilers do not vectorise with float16's conversion instructions, so they are named here.
#ifdef __AVX512F__
using Floats = __m512;
using Halves = __m256i;
// The unmasked forms draw false warnings from GCC 12.
SENNIT_ELEMENT Floats widen_block(Halves halves) { return _mm512_maskz_cvtph_ps(0xFFFF, halves); }
SENNIT_ELEMENT Halves round_block(Floats floats) {
  return _mm512_maskz_cvtps_ph(0xFFFF, floats, _MM_FROUND_TO_NEAREST_INT);
}
#else
using Floats = __m256;
using Halves = __m128i;
SENNIT_ELEMENT Floats widen_block(Halves halves) { return _mm256_cvtph_ps(halves); }
SENNIT_ELEMENT Halves round_block(Floats floats) {
  return _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT);
}
#endif

constexpr std::size_t kBlockScalars = sizeof(Floats) / sizeof(float);

struct Block {
  float at[kBlockScalars];  // NOLINT(*-avoid-c-arrays): std::array has external linkage
};

template <class Format>
SENNIT_ELEMENT Block load_block(const std::byte* data, std::size_t index) {
  if constexpr (std::is_same_v<Format, Float16>) {
    Halves halves;
    __builtin_memcpy(&halves, data + (index * sizeof halves), sizeof halves);
    return __builtin_bit_cast(Block, widen_block(halves));
  } else {
    return load<element::Plain<Block>>(data, index);
  }
}

template <class Value, class... Blocks>
SENNIT_ELEMENT Floats map_block(Value value, const Blocks&... operands) {
  Block values;
#pragma GCC unroll 1  // as a loop, it becomes one vector operation
  for (std::size_t i = 0; i < kBlockScalars; ++i) values.at[i] = value(operands.at[i]...);
  return __builtin_bit_cast(Floats, values);
}

// Does what map() does for whole blocks, and returns how many scalars they cover.
template <class In, class Out, class Value, class... Operands>
SENNIT_ELEMENT std::size_t map_blocks(std::size_t scalars, std::byte* out, std::byte* copy,
                                      Value value, Operands... operands) {
  const std::size_t blocks = scalars / kBlockScalars;
  for (std::size_t i = 0; i < blocks; ++i) {
    const Floats values = map_block(value, load_block<In>(operands, i)...);
    if constexpr (std::is_same_v<Out, Float16>) {
      store(round_block(values), out, copy, i);
    } else {
      store(values, out, copy, i);
    }
  }
  return blocks * kBlockScalars;
}

#endif

// Stores value(operands[i]...), rounded, for each i.
template <class In, class Out, class Value, class... Operands>
SENNIT_ELEMENT void map(std::size_t scalars, std::byte* out, std::byte* copy, Value value,
                        Operands... operands) {
  std::size_t done = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<In, Float16> || std::is_same_v<Out, Float16>) {
    done = map_blocks<In, Out>(scalars, out, copy, value, operands...);
  }
#endif
  SENNIT_INDEPENDENT
  for (std::size_t i = done; i < scalars; ++i) {
    store(Out::round(value(load<In>(operands, i)...)), out, copy, i);
  }
}

template <bool Averages, class Wide>
SENNIT_ELEMENT Wide average_if(Wide sum, int ranks) {
  if constexpr (Averages) return sum / static_cast<Wide>(ranks);
  return sum;
}

template <class Operator, class In, class Out, bool Averages = false>
void join(const std::byte* left, const std::byte* right, std::size_t scalars, std::byte* out,
          std::byte* copy, int ranks) {
  using Wide = typename In::Wide;
  const auto value = [ranks](Wide a, Wide b) {
    return average_if<Averages>(Operator::apply(a, b), ranks);
  };
  map<In, Out>(scalars, out, copy, value, left, right);
}

template <class In, class Out, bool Averages = false>
void convert(const std::byte* in, std::size_t scalars, std::byte* out, std::byte* copy, int ranks) {
  const auto value = [ranks](typename In::Wide a) { return average_if<Averages>(a, ranks); };
  map<In, Out>(scalars, out, copy, value, in);
}

template <class In>
void scale(const std::byte* input, std::size_t scalars, double factor, std::byte* partial) {
  using Wide = typename In::Wide;
  const auto value = [factor = static_cast<Wide>(factor)](Wide a) { return a * factor; };
  map<In, element::Plain<Wide>>(scalars, partial, nullptr, value, input);
}

template <class T>
void multiply_complex(const std::byte* left, const std::byte* right, std::size_t scalars,
                      std::byte* out, std::byte* copy, int /*ranks*/) {
  using Scalar = element::Plain<T>;
  SENNIT_INDEPENDENT
  for (std::size_t i = 0; i < scalars; i += 2) {
    const auto product = element::multiply<T>({load<Scalar>(left, i), load<Scalar>(left, i + 1)},
                                              {load<Scalar>(right, i), load<Scalar>(right, i + 1)});
    store(product.real, out, copy, i);
    store(product.imaginary, out, copy, i + 1);
  }
}

}  // namespace
}  // namespace sennit::loops
