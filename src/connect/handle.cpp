#include "connect/handle.hpp"

#include <charconv>

#include "base/codec.hpp"
#include "base/hash.hpp"

namespace sennit {
namespace {

constexpr std::string_view kHandlePrefix = "sennit-";
constexpr std::string_view kHexDigits = "0123456789abcdef";

}  // namespace

std::string Handle::text() const {
  const std::string bytes = encode(*this);
  std::string text(kHandlePrefix);
  for (const unsigned char byte : bytes + encode(mix(0, bytes))) {
    text += {kHexDigits[byte / 16], kHexDigits[byte % 16]};
  }
  return text;
}

// Writing the result out again checks the prefix, the digits, the length and the hash at once.
std::optional<Handle> Handle::parse(std::string_view text) {
  std::string bytes;
  for (std::size_t at = kHandlePrefix.size(); at + 2 <= text.size(); at += 2) {
    unsigned char byte = 0;
    std::from_chars(text.data() + at, text.data() + at + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  std::optional<Handle> handle = decode<Handle>(bytes);
  return handle && handle->text() == text ? handle : std::nullopt;
}

}  // namespace sennit
