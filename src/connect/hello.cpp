#include "connect/hello.hpp"

#include <bit>

#include "base/codec.hpp"
#include "base/crc32c.hpp"
#include "base/hash.hpp"

namespace sennit {
namespace {

using HelloBytes = std::array<char, sizeof(Hello)>;

}  // namespace

bool Hello::may_start_with(std::string_view bytes) {
  return std::string_view(kMagic.data(), kMagic.size()).starts_with(bytes.substr(0, kMagic.size()));
}

Hello Hello::from_bytes(std::string_view bytes) {
  HelloBytes raw{};
  bytes.copy(raw.data(), raw.size());
  return std::bit_cast<Hello>(raw);
}

std::string Hello::bytes() const {
  const auto raw = std::bit_cast<HelloBytes>(*this);
  return {raw.begin(), raw.end()};
}

std::string proof_of(const Token& token, std::string_view secret, const Hello& own,
                     const Hello& other) {
  return encode(sip_hash(token[0], token[1], own.bytes().append(other.bytes()).append(secret)));
}

std::string_view test_pattern() {
  static constexpr auto kBytes = [] {
    std::array<char, 10 << 10> bytes{};
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      bytes[i] = static_cast<char>(i * 0x9e3779b97f4a7c15 >> 56);
    }
    return bytes;
  }();
  return {kBytes.data(), kBytes.size()};
}

std::optional<Terms> Terms::from_bytes(std::string_view bytes) {
  const std::optional<Terms> terms = decode<Terms>(bytes);
  return terms && terms->bytes() == bytes ? terms : std::nullopt;
}

std::string Terms::bytes() const {
  const std::string plain = encode(*this);
  return plain + encode(crc32c(std::as_bytes(std::span(plain))));
}

}  // namespace sennit
