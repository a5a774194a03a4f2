// Hashes that are the same on every machine, and random numbers.
#pragma once

#include <cstdint>
#include <string_view>

namespace sennit {

// Folds `word` into `hash`. For a given word, different hashes never give the same result.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  hash = (hash ^ (hash >> 32)) * 0xd6e8feb86659fd93;
  return (hash ^ (hash >> 29)) + 1;
}

constexpr std::uint64_t mix(std::uint64_t hash, std::string_view text) {
  for (const char character : text) hash = mix(hash, static_cast<unsigned char>(character));
  return mix(hash, text.size());
}

// SipHash-2-4, a keyed hash that cannot be forged without the key.
std::uint64_t sip_hash(std::uint64_t key_low, std::uint64_t key_high, std::string_view message);

// Returns a word from the kernel's random generator. Never returns zero, which stands for "none".
std::uint64_t random_word();

}  // namespace sennit
