// A checksum is a remainder of polynomials over two elements. In a 32-bit word here, the lowest bit
// is the coefficient of x^31.
#include "base/crc32c.hpp"

#include <array>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace sennit {
namespace {

using Summed = std::span<const std::byte>;

constexpr std::uint32_t kCastagnoli = 0x82f63b78;

// Returns `remainder` times x^`power`.
constexpr std::uint32_t times_x(std::uint32_t remainder, std::size_t power) {
  for (; power > 0; --power) remainder = (remainder >> 1) ^ ((remainder & 1) * kCastagnoli);
  return remainder;
}
constexpr std::uint32_t x_to_the(std::size_t power) { return times_x(1U << 31, power); }

// For each value of a remainder's byte `place`, that part of the remainder times x^`power`.
constexpr std::array<std::uint32_t, 256> product_table(std::size_t place, std::size_t power) {
  std::array<std::uint32_t, 256> table{};
  const std::uint32_t factor = x_to_the(power);
  for (std::size_t bit = 0; bit < 8; ++bit) {
    const std::uint32_t term = times_x(factor, 31 - 8 * place - bit);
    const std::size_t first = std::size_t{1} << bit;
    for (std::size_t low = 0; low < first; ++low) table[first + low] = table[low] ^ term;
  }
  return table;
}

std::uint32_t crc_by_table(std::byte* to, Summed bytes, std::uint32_t earlier) {
  static constexpr auto kTable = product_table(0, 8);
  std::uint32_t remainder = ~earlier;
  for (const std::byte byte : bytes) {
    if (to != nullptr) *to++ = byte;
    remainder = (remainder >> 8) ^ kTable[(remainder ^ std::to_integer<unsigned>(byte)) & 0xff];
  }
  return ~remainder;
}

#if defined(__x86_64__) || defined(__aarch64__)

// The instructions are written in assembly, so that they can be inlined into code that is compiled
// for any processor.
std::uint64_t add_word(std::uint64_t remainder, std::uint64_t word) {
#ifdef __x86_64__
  asm("crc32q %1, %0" : "+r"(remainder) : "r"(word));
#else
  asm(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(remainder) : "r"(word));
#endif
  return remainder;
}

std::uint32_t add_byte(std::uint32_t remainder, std::uint8_t byte) {
#ifdef __x86_64__
  asm("crc32b %1, %0" : "+r"(remainder) : "q"(byte));
#else
  asm(".arch_extension crc\ncrc32cb %w0, %w0, %w1" : "+r"(remainder) : "r"(byte));
#endif
  return remainder;
}

// The instruction takes three cycles, and one can start in each. So three stripes of this many
// bytes are summed side by side.
constexpr std::size_t kCrcStripe = 512;

std::uint64_t skip_stripe(std::uint64_t remainder) {
  constexpr std::size_t kBits = 8 * kCrcStripe;
  static constexpr std::array kTables{product_table(0, kBits), product_table(1, kBits),
                                      product_table(2, kBits), product_table(3, kBits)};
  return kTables[0][remainder & 0xff] ^ kTables[1][remainder >> 8 & 0xff] ^
         kTables[2][remainder >> 16 & 0xff] ^ kTables[3][remainder >> 24 & 0xff];
}

std::uint32_t crc_by_instruction(std::byte* to, Summed bytes, std::uint32_t earlier) {
  std::uint64_t remainder = ~earlier;
  // Returns the next `size` bytes to sum. The sum is that of the copy, even if the source changes.
  const auto take = [&](std::size_t size) {
    const std::byte* from = bytes.data();
    bytes = bytes.subspan(size);
    if (to == nullptr || size == 0) return from;
    std::memcpy(to, from, size);
    to += size;
    return static_cast<const std::byte*>(to - size);
  };
  const auto word_at = [](const std::byte* place) {
    std::uint64_t word = 0;
    std::memcpy(&word, place, sizeof word);
    return word;
  };
  while (bytes.size() >= 3 * kCrcStripe) {
    const std::byte* first = take(3 * kCrcStripe);
    std::uint64_t second = 0;
    std::uint64_t third = 0;
    for (const std::byte* at = first; at < first + kCrcStripe; at += 8) {
      remainder = add_word(remainder, word_at(at));
      second = add_word(second, word_at(at + kCrcStripe));
      third = add_word(third, word_at(at + 2 * kCrcStripe));
    }
    remainder = skip_stripe(skip_stripe(remainder) ^ second) ^ third;
  }
  std::size_t left = bytes.size();
  const std::byte* at = take(left);
  for (; left >= 8; left -= 8, at += 8) remainder = add_word(remainder, word_at(at));
  auto result = static_cast<std::uint32_t>(remainder);
  for (; left > 0; --left) result = add_byte(result, std::to_integer<std::uint8_t>(*at++));
  return ~result;
}

#endif

#ifdef __x86_64__

// Keeps 256 bytes that have the same remainder as all that has been read. Carry-less multiplication
// moves each 16 of them forward, onto the bytes that lie 256 further on.
[[gnu::target("avx512f,vpclmulqdq")]] std::uint32_t crc_by_folding(std::byte* to, Summed bytes,
                                                                   std::uint32_t earlier) {
  constexpr std::size_t kVector = sizeof(__m512i);
  constexpr std::size_t kVectors = 4;
  constexpr std::size_t kStride = kVectors * kVector;
  if (bytes.size() < 2 * kStride) return crc_by_instruction(to, bytes, earlier);
  // A product comes out x^33 too large, and the first half of 16 bytes stands x^64 above the
  // second.
  constexpr long long kFirst = x_to_the(8 * kStride + 64 - 33);
  constexpr long long kSecond = x_to_the(8 * kStride - 33);
  const __m512i factors = _mm512_set4_epi64(kSecond, kFirst, kSecond, kFirst);
  __m512i folded[kVectors]{};  // NOLINT(*-c-arrays): std::array would drop the type's attributes
  __m512i start = _mm512_maskz_set1_epi32(1, static_cast<int>(~earlier));
  for (; bytes.size() >= kStride; bytes = bytes.subspan(kStride)) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kVectors; ++i) {
      const __m512i next = _mm512_loadu_si512(bytes.data() + i * kVector);
      if (to != nullptr) _mm512_storeu_si512(to + i * kVector, next);
      constexpr int kXorOfThree = 0x96;
      folded[i] = _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(folded[i], factors, 0x00),
                                            _mm512_clmulepi64_epi128(folded[i], factors, 0x11),
                                            next, kXorOfThree);
    }
    folded[0] = _mm512_xor_si512(folded[0], start);
    start = _mm512_setzero_si512();
    if (to != nullptr) to += kStride;
  }
  std::array<std::byte, kStride> kept;  // NOLINT(*-member-init): it is filled next
#pragma GCC unroll 4
  for (std::size_t i = 0; i < kVectors; ++i) _mm512_storeu_si512(&kept[i * kVector], folded[i]);
  _mm256_zeroupper();
  return crc_by_instruction(to, bytes, crc_by_instruction(nullptr, kept, ~0U));
}

constexpr std::array<Crc32cMethod, 3> kCrcMethods{crc_by_table, crc_by_instruction, crc_by_folding};

std::size_t count_crc_methods() {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("sse4.2")) return 1;
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq") ? 3 : 2;
}

#elif defined(__aarch64__)

constexpr std::array<Crc32cMethod, 2> kCrcMethods{crc_by_table, crc_by_instruction};

std::size_t count_crc_methods() { return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0 ? 2 : 1; }

#else

constexpr std::array<Crc32cMethod, 1> kCrcMethods{crc_by_table};

std::size_t count_crc_methods() { return 1; }

#endif

}  // namespace

std::span<const Crc32cMethod> crc32c_methods() {
  static const std::size_t count = count_crc_methods();
  return std::span(kCrcMethods).first(count);
}

std::uint32_t crc32c(Summed bytes, std::uint32_t earlier) {
  return crc32c_methods().back()(nullptr, bytes, earlier);
}

std::uint32_t copy_with_crc32c(std::byte* to, Summed bytes) {
  return crc32c_methods().back()(to, bytes, 0);
}

}  // namespace sennit
