#include "links/copy.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/clock.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace sennit {
namespace {

#ifdef __SSE2__
// Copies line by line, asking for the source well ahead. `store` writes one aligned vector.
template <class Store>
void copy_lines(std::byte* to, const std::byte* from, std::size_t size, Store store) {
  constexpr std::size_t kLine = 64;
  constexpr std::size_t kPrefetchDistance = 1024;
  std::size_t at = std::min(size, -reinterpret_cast<std::uintptr_t>(to) % kLine);
  copy_bytes(to, from, at);
  for (; at + kLine <= size; at += kLine) {
    __builtin_prefetch(from + std::min(at + kPrefetchDistance, size));
#pragma GCC unroll 4
    for (std::size_t part = 0; part < kLine; part += sizeof(__m128i)) {
      store(reinterpret_cast<__m128i*>(to + at + part),
            _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at + part)));
    }
  }
  copy_bytes(to + at, from + at, size - at);
}
#endif

}  // namespace

bool outgrows_cache(std::size_t bytes) {
  // The input and other ranks share the cache. Some processors report the sum of several caches,
  // of which a core can use one.
  constexpr long kLeast = 8 << 20;
  constexpr long kMost = 32 << 20;
  if (bytes < kLeast) return false;
#ifdef _SC_LEVEL3_CACHE_SIZE
  static const long limit = std::min(sysconf(_SC_LEVEL3_CACHE_SIZE) / 2, kMost);
#else
  constexpr long limit = kMost;
#endif
  return std::cmp_greater_equal(bytes, limit);
}

void copy_past_cache(std::byte* to, const std::byte* from, std::size_t size) {
#ifdef __SSE2__
  copy_lines(to, from, size, [](__m128i* place, __m128i part) { _mm_stream_si128(place, part); });
  _mm_sfence();  // these stores are not ordered by a later release
#else
  copy_bytes(to, from, size);
#endif
}

void copy_prefetching(std::byte* to, const std::byte* from, std::size_t size) {
#ifdef __SSE2__
  copy_lines(to, from, size, [](__m128i* place, __m128i part) { _mm_store_si128(place, part); });
#else
  copy_bytes(to, from, size);
#endif
}

void BlockWriter::sample(std::byte* to, ConstBytes from) {
  constexpr unsigned kCopiesPerTrial = 128;
  // Going through memory also costs the reader, so it must save the writer much.
  constexpr float kLeastGain = 2.5;
  const bool is_trial = copies_ % kCopiesPerTrial == 0 || copies_ == kCopiesPerSample;
  const bool past_cache = past_cache_ != is_trial;
  const Instant began = Clock::now();
  copy_bytes(to, from.data(), from.size(), past_cache);
  const std::chrono::duration<float, std::nano> time = Clock::now() - began;
  std::array<float, 2>& costs = costs_[past_cache ? 1 : 0];
  const float cost = time.count() / static_cast<float>(from.size());
  costs = {costs[1] > 0 ? costs[1] : cost, cost};
  // An interrupt or a page fault only ever adds time, so the lesser of two is the one to believe.
  past_cache_ = std::ranges::min(costs_[0]) > kLeastGain * std::ranges::min(costs_[1]);
}

}  // namespace sennit
