// Copy routines, each suited to a size and to the cache in which the bytes lie.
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

// Starts to fetch a cache line for writing. For x86-64, compilers emit that instruction only when
// told that the processor has it, though those that lack it ignore it.
inline void prefetch_for_writing(const std::byte* line) {
#ifdef __x86_64__
  asm volatile("prefetchw (%0)" : : "r"(line));
#else
  __builtin_prefetch(line, 1);
#endif
}

// Returns true if an output of this size will have left the cache before anyone reads it.
bool outgrows_cache(std::size_t bytes);

// Copies with streaming stores, which write to memory without first reading the destination. For
// parts of an output for which outgrows_cache() is true.
void copy_past_cache(std::byte* to, const std::byte* from, std::size_t size);

// Copies to an output that stays in cache, in the way that is best on this processor.
[[gnu::noinline]] void copy_within_cache(std::byte* to, const std::byte* from, std::size_t size);

// Copies from a source that another core has written and no other core reads. Where possible it
// prefetches the source's lines for ownership, so that a reply written into the same block need not
// go to that core again.
[[gnu::noinline]] void copy_claiming(std::byte* to, const std::byte* from, std::size_t size);

// The smallest size for copy_within_cache() and copy_claiming(), which prefetch 1 KiB ahead. On a
// Zen 5, calls of this size take as long as with memcpy.
inline constexpr std::size_t kSmallestPrefetched = 4 << 10;

inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t size, bool past_cache) {
  if (past_cache) return copy_past_cache(to, from, size);
  size < kSmallestPrefetched ? copy_bytes(to, from, size) : copy_within_cache(to, from, size);
}

// Copies out the payload of a frame that was sent to this rank alone. A payload that came by a
// socket is in this core's cache already, so copy_claiming() adds about 1% to its call's time.
inline void copy_arrived(std::byte* to, const std::byte* from, std::size_t size) {
  size < kSmallestPrefetched ? copy_bytes(to, from, size) : copy_claiming(to, from, size);
}

// Fills blocks that other processes read. If the readers' cores share a cache with the writer's,
// plain stores are best. If they are on another chiplet or socket, taking each line back from them
// makes plain stores five times slower than streaming stores. Threads move, and a virtual machine
// hides where they are, so the writer keeps timing both kinds of store.
class BlockWriter {
 public:
  void copy(std::byte* to, ConstBytes from) {
    if (from.size() < kSmallestTimed) return copy_bytes(to, from.data(), from.size(), false);
    if (++copies_ % kCopiesPerSample == 0) return sample(to, from);
    copy_bytes(to, from.data(), from.size(), past_cache_);
  }

 private:
  static constexpr std::size_t kSmallestTimed = 8 << 10;
  static constexpr unsigned kCopiesPerSample = 16;

  void sample(std::byte* to, ConstBytes from);

  unsigned copies_ = 0;
  bool past_cache_ = false;
  // The last two times per byte, for plain stores and for streaming stores.
  std::array<std::array<float, 2>, 2> costs_{};
};

}  // namespace sennit
