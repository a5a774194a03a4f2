// Tells a NaN by its bits. Like element.hpp, this is compiled for GPUs too.
#pragma once

#include "reduce/element.hpp"

namespace sennit {

// A scalar is a NaN if its bits, masked, lie from `first` to `last`.
struct NanCodes {
  template <class Bits>
  [[nodiscard]] SENNIT_ELEMENT bool hold(Bits bits) const {
    return static_cast<Bits>((bits & static_cast<Bits>(mask)) - static_cast<Bits>(first)) <=
           static_cast<Bits>(last - first);
  }

  uint64_t scalar_size;
  uint64_t mask;
  uint64_t first;
  uint64_t last;
};

}  // namespace sennit
