// Copying bytes: the smallest sizes without a call, and the largest without filling the cache.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>

#include "links/frame.hpp"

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

// For a source that lies in another core's cache. On a Skylake, a transfer of 4 MiB takes up to
// a fifth less with it than with memcpy.
[[gnu::noinline]] void copy_prefetching(std::byte* to, const std::byte* from, std::size_t size);

// Copies a frame's payload to where the user wants it. A large one is seldom anywhere but in a
// peer's block, since sockets read those straight to their place.
inline void copy_arrived(std::byte* to, ConstBytes payload, bool past_cache) {
  constexpr std::size_t kSmallestPrefetched = 32 << 10;  // below it, no gain was measured
  if (past_cache || payload.size() < kSmallestPrefetched) {
    return copy_bytes(to, payload.data(), payload.size(), past_cache);
  }
  copy_prefetching(to, payload.data(), payload.size());
}

// Fills blocks that other processes read. If their cores share a cache with this one, plain stores
// are best. If they are on another chiplet or socket, taking each line back from them makes plain
// stores five times slower than going through memory. Threads move, and a virtual machine hides
// where they are, so this times both ways as it goes.
class BlockWriter {
 public:
  void copy(std::byte* to, ConstBytes from) {
    if (from.size() < kSmallestTimed) return copy_bytes(to, from.data(), from.size());
    if (++copies_ % kCopiesPerSample == 0) return sample(to, from);
    copy_bytes(to, from.data(), from.size(), past_cache_);
  }

 private:
  static constexpr std::size_t kSmallestTimed = 8 << 10;
  static constexpr unsigned kCopiesPerSample = 8;

  void sample(std::byte* to, ConstBytes from);

  unsigned copies_ = 0;
  bool past_cache_ = false;
  std::array<std::array<float, 2>, 2> costs_{};  // for each way, its last two times per byte
};

}  // namespace sennit
