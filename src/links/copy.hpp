// Copying bytes, with the smallest sizes kept out of the C library.
#pragma once

#include <cstddef>
#include <cstring>

namespace sennit {

// The ranges must not overlap. Either pointer may be null if `size` is zero.
inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t size) {
  if (size >= 4 && size <= 8) {
    std::memcpy(to, from, 4);
    std::memcpy(to + size - 4, from + size - 4, 4);
  } else if (size > 0) {
    std::memcpy(to, from, size);
  }
}

}  // namespace sennit
