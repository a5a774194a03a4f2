// Element types and reduction operators.
#pragma once

#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "sennit/export.hpp"

namespace sennit {

enum class DType : std::uint8_t {
  byte,  // uninterpreted: can be moved, not reduced
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  float16,
  bfloat16,
  float32,
  float64,
  complex32,
  complex64,
  complex128,
  object,  // a message that a binding has serialised. No Buffer may have it.
};

enum class Op : std::uint8_t {
  sum,
  product,
  min,
  max,
  avg,
  premul_sum,
  band,
  bor,
  bxor,
  function,  // for bindings: see sennit/detail.hpp
};

// An operator, with this rank's factor if it is Op::premul_sum.
struct Reduction {
  constexpr Reduction(Op op = Op::sum, double factor = 1) : op(op), factor(factor) {}
  Op op;
  double factor;
};

SENNIT_API std::string_view name(DType dtype);  // "float32", "bool"
SENNIT_API std::string_view name(Op op);        // "SUM"

// Returns true if `op` is defined for `dtype`.
SENNIT_API bool can_reduce(DType dtype, Op op);

constexpr std::size_t size_of(DType dtype) {
  using enum DType;
  switch (dtype) {
    case int16:
    case uint16:
    case float16:
    case bfloat16:
      return 2;
    case int32:
    case uint32:
    case float32:
    case complex32:
      return 4;
    case int64:
    case uint64:
    case float64:
    case complex64:
      return 8;
    case complex128:
      return 16;
    default:
      return 1;
  }
}

// The dtype of a C++ type.
template <class T>
consteval DType dtype_of() {
  using enum DType;
  using U = std::remove_cv_t<T>;
  static_assert(!std::integral<U> || sizeof(U) <= 8, "no dtype: pass std::as_bytes(...)");
  if constexpr (std::same_as<U, bool>) {
    return boolean;
  } else if constexpr (std::same_as<U, std::byte> || std::same_as<U, char>) {
    return byte;
  } else if constexpr (std::signed_integral<U>) {
    return sizeof(U) == 1 ? int8 : sizeof(U) == 2 ? int16 : sizeof(U) == 4 ? int32 : int64;
  } else if constexpr (std::unsigned_integral<U>) {
    return sizeof(U) == 1 ? uint8 : sizeof(U) == 2 ? uint16 : sizeof(U) == 4 ? uint32 : uint64;
  } else if constexpr (std::same_as<U, float>) {
    return float32;
  } else if constexpr (std::same_as<U, double>) {
    return float64;
  } else if constexpr (std::same_as<U, std::complex<float>>) {
    return complex64;
  } else {
    static_assert(std::same_as<U, std::complex<double>>, "no dtype: pass std::as_bytes(...)");
    return complex128;
  }
}

}  // namespace sennit
