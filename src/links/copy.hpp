// Copying bytes, in the way that suits their number and the cache in which they lie.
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

// For an output that stays in cache, in the way that is best on this processor.
[[gnu::noinline]] void copy_within_cache(std::byte* to, const std::byte* from, std::size_t size);

// For a source that another core has written and no other reads. Where it can, it asks to own the
// source's lines, so that answering in the same block need not go to that core again.
[[gnu::noinline]] void copy_claiming(std::byte* to, const std::byte* from, std::size_t size);

// Those two prefetch 1 KiB ahead. On a Zen 5, calls of this size take as long as with memcpy.
inline constexpr std::size_t kSmallestPrefetched = 4 << 10;

inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t size, bool past_cache) {
  if (past_cache) return copy_past_cache(to, from, size);
  size < kSmallestPrefetched ? copy_bytes(to, from, size) : copy_within_cache(to, from, size);
}

// Copies out the payload of a frame that was sent to this rank alone. One that came by a socket is
// in this core's cache already, and loses about 1% of its call's time by being claimed.
inline void copy_arrived(std::byte* to, const std::byte* from, std::size_t size) {
  size < kSmallestPrefetched ? copy_bytes(to, from, size) : copy_claiming(to, from, size);
}

// Fills blocks that other processes read. If their cores share a cache with this one, plain stores
// are best. If they are on another chiplet or socket, taking each line back from them makes plain
// stores five times slower than going through memory. Threads move, and a virtual machine hides
// where they are, so this times both ways as it goes.
class BlockWriter {
 public:
  void copy(std::byte* to, ConstBytes from) {
    if (from.size() < kSmallestTimed) return copy_bytes(to, from.data(), from.size(), false);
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
