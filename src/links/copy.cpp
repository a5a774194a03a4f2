#include "links/copy.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/clock.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace sennit {
namespace {

#ifdef __x86_64__
constexpr std::size_t kLine = 64;
constexpr std::size_t kPrefetchDistance = 1024;

// Copies while prefetching both ranges: the destination for ownership, and the source for ownership
// or for sharing. The same loop with 16-byte vectors gains far less. Processors that have AVX2 but
// lack prefetchw ignore that instruction.
template <bool kClaimsSource>
[[gnu::target("avx2,prfchw")]] void copy_prefetching(std::byte* to, const std::byte* from,
                                                     std::size_t size) {
  std::size_t at = 0;
  for (; at + kLine <= size; at += kLine) {
    const std::size_t ahead = std::min(at + kPrefetchDistance, size - 1);
    __builtin_prefetch(from + ahead, kClaimsSource ? 1 : 0);
    __builtin_prefetch(to + ahead, 1);
    const auto* source = reinterpret_cast<const __m256i*>(from + at);
    const __m256i low = _mm256_loadu_si256(source);
    const __m256i high = _mm256_loadu_si256(source + 1);
    auto* place = reinterpret_cast<__m256i*>(to + at);
    _mm256_storeu_si256(place, low);
    _mm256_storeu_si256(place + 1, high);
  }
  copy_bytes(to + at, from + at, size - at);
}
#endif

}  // namespace

bool outgrows_cache(std::size_t bytes) {
  // The limit is half the last-level cache, since the input and other ranks share it. The limit is
  // capped because some processors report the sum of several caches, of which a core can use one.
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
#ifdef __x86_64__
  std::size_t at = std::min(size, -reinterpret_cast<std::uintptr_t>(to) % kLine);
  copy_bytes(to, from, at);
  for (; at + kLine <= size; at += kLine) {
    __builtin_prefetch(from + std::min(at + kPrefetchDistance, size));
#pragma GCC unroll 4
    for (std::size_t part = 0; part < kLine; part += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at + part),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at + part)));
    }
  }
  copy_bytes(to + at, from + at, size - at);
  _mm_sfence();  // a later release store does not order streaming stores
#else
  copy_bytes(to, from, size);
#endif
}

void copy_within_cache(std::byte* to, const std::byte* from, std::size_t size) {
#ifdef __x86_64__
  // On a Skylake, calls are quicker with the prefetching loop. On a Zen 5 they take a tenth longer
  // than with memcpy.
  if (__builtin_cpu_is("intel") && __builtin_cpu_supports("avx2")) {
    return copy_prefetching<false>(to, from, size);
  }
#endif
  copy_bytes(to, from, size);
}

void copy_claiming(std::byte* to, const std::byte* from, std::size_t size) {
#ifdef __x86_64__
  // On a Zen 5, calls of 256 KiB take a tenth longer with the prefetching loop than with memcpy.
  const bool gains =
      __builtin_cpu_is("intel") || __builtin_cpu_is("amdfam17h") || __builtin_cpu_is("amdfam19h");
  if (gains && __builtin_cpu_supports("avx2")) return copy_prefetching<true>(to, from, size);
#endif
  copy_bytes(to, from, size);
}

void BlockWriter::sample(std::byte* to, ConstBytes from) {
  constexpr unsigned kCopiesPerTrial = 1024;
  // Streaming stores also slow the reader, so they are used only if they are this many times faster
  // for the writer.
  constexpr float kLeastGain = 2.5;
  const bool is_trial = copies_ % kCopiesPerTrial == 0 || copies_ == kCopiesPerSample;
  const bool past_cache = past_cache_ != is_trial;
  const Instant began = Clock::now();
  copy_bytes(to, from.data(), from.size(), past_cache);
  const std::chrono::duration<float, std::nano> time = Clock::now() - began;
  std::array<float, 2>& costs = costs_[past_cache ? 1 : 0];
  const float cost = time.count() / static_cast<float>(from.size());
  costs = {costs[1] > 0 ? costs[1] : cost, cost};
  // An interrupt or a page fault only ever adds time, so the lesser of two samples is used.
  past_cache_ = std::ranges::min(costs_[0]) > kLeastGain * std::ranges::min(costs_[1]);
}

}  // namespace sennit
