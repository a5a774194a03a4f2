// Looks for NaN in a reduction's input, for SENNIT_CHECK_NAN.
#pragma once

#include <exception>
#include <span>
#include <vector>

#include "reduce/nan.hpp"
#include "state/signature.hpp"

namespace sennit {

constexpr bool can_be_nan(DType dtype) { return dtype >= DType::float8_e4m3fn; }
// These two need can_be_nan(dtype).
NanCodes nan_codes(DType dtype);
bool holds_nan(DType dtype, std::span<const std::byte> data);

// Thrown in the running collective of `lane`, by every member.
struct NanFound : std::exception {
  Lane lane = Lane::cpu;
  std::vector<int> ranks;  // whose input holds a NaN
};

// Takes a flag from each rank, and throws NanFound if any is set.
void throw_if_flagged(std::span<const std::byte> flags, Lane lane);

}  // namespace sennit
