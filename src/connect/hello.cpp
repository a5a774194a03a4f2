#include "connect/hello.hpp"

#include <bit>

namespace sennit {
namespace {

char pattern_at(const Hello& hello, std::size_t offset) {
  return static_cast<char>((hello.from + offset) * 0x9e3779b97f4a7c15 >> 56);
}

}  // namespace

std::string greeting(const Hello& hello) {
  const auto raw = std::bit_cast<std::array<char, sizeof hello>>(hello);
  std::string bytes(raw.begin(), raw.end());
  while (bytes.size() < GreetingReader::kSize) bytes += pattern_at(hello, bytes.size());
  return bytes;
}

bool GreetingReader::feed(std::string_view bytes) {
  for (const char byte : bytes.substr(0, missing())) {  // NOLINT(*-anyofallof): it has effects
    const std::size_t offset = count_++;
    if (offset < sizeof(Hello)) {
      if (offset < Hello::kMagic.size() && byte != Hello::kMagic[offset]) return false;
      raw_[offset] = byte;
      if (count_ == sizeof(Hello)) hello_ = std::bit_cast<Hello>(raw_);
    } else if (hello_.version == kProtocolVersion &&
               (byte != pattern_at(hello_, offset) || hello_.purpose > Purpose::data)) {
      return false;
    }
  }
  return true;
}

}  // namespace sennit
