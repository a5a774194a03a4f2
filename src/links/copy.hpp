// Copying bytes: the smallest sizes without a call, and the largest without filling the cache.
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

// Whether an output of this size will have left the cache before anyone reads it.
bool outgrows_cache(std::size_t bytes);

// For a part of such an output. It writes to memory without first reading what it overwrites.
void copy_past_cache(std::byte* to, const std::byte* from, std::size_t size);

inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t size, bool past_cache) {
  past_cache ? copy_past_cache(to, from, size) : copy_bytes(to, from, size);
}

}  // namespace sennit
