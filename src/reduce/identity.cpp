#include "reduce/identity.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace sennit {
namespace {

// The bits of some of a type's values. For a complex type they are those of the real part.
struct Landmarks {
  std::uint64_t one;
  std::uint64_t highest;
  std::uint64_t lowest;
};

Landmarks landmarks_of(DType dtype) {
  using enum DType;
  const std::uint64_t sign = std::uint64_t{1}
                             << ((8 * std::min<std::size_t>(size_of(dtype), 8)) - 1);
  const auto of_float = [sign](std::uint64_t one, std::uint64_t highest) {
    return Landmarks{one, highest, highest | sign};
  };
  switch (dtype) {
      // clang-format off
    case boolean:                   return {1, 1, 0};
    case float8_e4m3fn:             return of_float(0x38, 0x7E);
    case float8_e4m3fnuz:
    case float8_e5m2fnuz:           return of_float(0x40, 0x7F);
    case float8_e5m2:               return of_float(0x3C, 0x7C);
    case float8_e8m0fnu:            return {0x7F, 0xFE, 0};
    case float16: case complex32:   return of_float(0x3C00, 0x7C00);
    case bfloat16:                  return of_float(0x3F80, 0x7F80);
    case float32: case complex64:   return of_float(0x3F80'0000, 0x7F80'0000);
    case float64: case complex128:  return of_float(0x3FF0ULL << 48, 0x7FF0ULL << 48);
    default: return dtype <= int64 ? Landmarks{1, sign - 1, sign} : Landmarks{1, UINT64_MAX, 0};
      // clang-format on
  }
}

}  // namespace

void fill_with_identity(std::span<std::byte> elements, DType dtype, Op op) {
  static_assert(std::endian::native == std::endian::little);
  const Landmarks known = landmarks_of(dtype);
  std::array<std::uint64_t, 2> element{};
  if (op == Op::product) element[0] = known.one;
  if (op == Op::min) element[0] = known.highest;
  if (op == Op::max) element[0] = known.lowest;
  if (op == Op::band) element[0] = dtype == DType::boolean ? 1 : UINT64_MAX;
  const std::size_t size = size_of(dtype);
  for (std::size_t at = 0; at < elements.size(); at += size) {
    std::memcpy(&elements[at], element.data(), size);
  }
}

}  // namespace sennit
