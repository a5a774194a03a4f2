#include "collectives/nan_check.hpp"

#include <cstring>

namespace sennit {
namespace {

// Blocks of a fixed length, with no early exit, let the compiler vectorise the loop.
template <class Bits>
bool any_is_nan(const NanCodes& codes, std::span<const std::byte> data) {
  constexpr std::size_t kBlock = 1024;
  const auto any_in = [codes](auto bytes) {
    Bits found = 0;
    for (std::size_t at = 0; at < bytes.size() / sizeof(Bits); ++at) {
      Bits bits = 0;
      std::memcpy(&bits, bytes.data() + (at * sizeof bits), sizeof bits);
      found |= static_cast<Bits>(codes.hold(bits));
    }
    return found != 0;
  };
  for (; data.size() >= kBlock; data = data.subspan(kBlock)) {
    if (any_in(data.first<kBlock>())) return true;
  }
  return any_in(data);
}

}  // namespace

NanCodes nan_codes(DType dtype) {
  using enum DType;
  switch (dtype) {
    case float8_e4m3fn:
      return {1, 0x7F, 0x7F, 0x7F};
    case float8_e5m2:
      return {1, 0x7F, 0x7D, 0x7F};
    case float8_e4m3fnuz:
    case float8_e5m2fnuz:
      return {1, 0xFF, 0x80, 0x80};
    case float8_e8m0fnu:
      return {1, 0xFF, 0xFF, 0xFF};
    case float16:
    case complex32:
      return {2, 0x7FFF, 0x7C01, 0x7FFF};
    case bfloat16:
      return {2, 0x7FFF, 0x7F81, 0x7FFF};
    case float32:
    case complex64:
      return {4, INT32_MAX, 0x7F80'0001, INT32_MAX};
    default:
      return {8, INT64_MAX, 0x7FF0'0000'0000'0001, INT64_MAX};
  }
}

bool holds_nan(DType dtype, std::span<const std::byte> data) {
  const NanCodes codes = nan_codes(dtype);
  return codes.scalar_size == 1   ? any_is_nan<std::uint8_t>(codes, data)
         : codes.scalar_size == 2 ? any_is_nan<std::uint16_t>(codes, data)
         : codes.scalar_size == 4 ? any_is_nan<std::uint32_t>(codes, data)
                                  : any_is_nan<std::uint64_t>(codes, data);
}

void throw_if_flagged(std::span<const std::byte> flags, Lane lane) {
  NanFound found;
  found.lane = lane;
  for (int rank = 0; const std::byte flag : flags) {
    if (flag != std::byte{}) found.ranks.push_back(rank);
    ++rank;
  }
  if (!found.ranks.empty()) throw std::move(found);
}

}  // namespace sennit
