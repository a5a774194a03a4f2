#include "base/hash.hpp"

#include <sys/random.h>

#include <bit>
#include <cstring>

#include "base/error.hpp"

namespace sennit {

std::uint64_t random_word() {
  std::uint64_t word = 0;
  while (word == 0) {
    if (getrandom(&word, sizeof word, 0) < 0 && errno != EINTR) {
      throw_system_error("get random bytes");
    }
  }
  return word;
}

std::uint64_t sip_hash(std::uint64_t key_low, std::uint64_t key_high, std::string_view message) {
  std::uint64_t a = key_low ^ 0x736f'6d65'7073'6575;
  std::uint64_t b = key_high ^ 0x646f'7261'6e64'6f6d;
  std::uint64_t c = key_low ^ 0x6c79'6765'6e65'7261;
  std::uint64_t d = key_high ^ 0x7465'6462'7974'6573;
  const auto step = [](std::uint64_t& sum, std::uint64_t& other, int turn) {
    sum += other;
    other = std::rotl(other, turn) ^ sum;
  };
  const auto run_rounds = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      step(a, b, 13);
      step(c, d, 16);
      a = std::rotl(a, 32);
      step(c, b, 17);
      step(a, d, 21);
      c = std::rotl(c, 32);
    }
  };
  for (std::size_t offset = 0; offset <= message.size(); offset += 8) {
    const std::string_view piece = message.substr(offset, 8);
    std::uint64_t word = piece.size() < 8 ? std::uint64_t{message.size()} << 56 : 0;
    if (!piece.empty()) std::memcpy(&word, piece.data(), piece.size());
    d ^= word;
    run_rounds(2);
    a ^= word;
  }
  c ^= 0xFF;
  run_rounds(4);
  return a ^ b ^ c ^ d;
}

}  // namespace sennit
