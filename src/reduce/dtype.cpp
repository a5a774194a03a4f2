#include "sennit/dtype.hpp"

#include <array>

#include "reduce/kernels.hpp"

namespace sennit {

std::string_view name(DType dtype) {
  static constexpr std::array kNames{"byte",           "bool",
                                     "int8",           "int16",
                                     "int32",          "int64",
                                     "uint8",          "uint16",
                                     "uint32",         "uint64",
                                     "float8_e4m3fn",  "float8_e4m3fnuz",
                                     "float8_e5m2",    "float8_e5m2fnuz",
                                     "float8_e8m0fnu", "float16",
                                     "bfloat16",       "float32",
                                     "float64",        "complex32",
                                     "complex64",      "complex128",
                                     "object"};
  static_assert(kNames.size() == kDTypeCount);
  const auto index = static_cast<std::size_t>(dtype);
  return index < kNames.size() ? kNames[index] : "unknown";
}

std::string_view name(Op op) {
  static constexpr std::array kNames{"SUM",        "PRODUCT", "MIN", "MAX",  "AVG",
                                     "PREMUL_SUM", "BAND",    "BOR", "BXOR", "a function"};
  static_assert(kNames.size() == kOpCount);
  const auto index = static_cast<std::size_t>(op);
  return index < kNames.size() ? kNames[index] : "unknown";
}

bool can_reduce(DType dtype, Op op) {
  if (dtype == DType::byte || dtype > DType::complex128) return false;
  const bool is_integer = dtype <= DType::uint64;
  const bool is_complex = dtype >= DType::complex32;
  switch (op) {
    case Op::sum:
    case Op::product:
      return true;
    case Op::min:
    case Op::max:
      return !is_complex;
    case Op::avg:
      return dtype != DType::boolean;
    case Op::premul_sum:
      return !is_integer;
    case Op::band:
    case Op::bor:
    case Op::bxor:
      return is_integer;
    case Op::function:
      break;
  }
  return false;
}

}  // namespace sennit
