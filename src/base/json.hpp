// Writes JSON. Each function returns the text of one value.
//
// Everything is inline and needs only the standard library, since the benchmark uses this header
// but links only to the public API.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace sennit::json {

inline constexpr const char* kNull = "null";

// NOLINTNEXTLINE(*-use-string-view): every value is a string
inline std::string boolean(bool value) { return value ? "true" : "false"; }

std::string number(std::integral auto value) { return std::to_string(value); }

inline std::string number(double value, int decimals) {
  std::array<char, 400> digits{};  // the largest double has 309 before the point
  char* const first = digits.data();
  return {
      first,
      std::to_chars(first, first + digits.size(), value, std::chars_format::fixed, decimals).ptr};
}

// Bytes above ASCII are copied as they are.
inline std::string text(std::string_view value) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string quoted = "\"";
  for (const char character : value) {
    const auto code = static_cast<unsigned char>(character);
    if (character == '"' || character == '\\') quoted += '\\';
    if (code < ' ') {
      quoted += {'\\', 'u', '0', '0', kDigits[code / 16], kDigits[code % 16]};
    } else {
      quoted += character;
    }
  }
  return quoted + '"';
}

// Each item is JSON already.
inline std::string list(std::span<const std::string> items) {
  std::string all = "[";
  for (const std::string& item : items) all.append(all.size() > 1 ? "," : "").append(item);
  return all + ']';
}

inline std::string numbers(std::span<const int> values) {
  std::string all = "[";
  for (const int value : values) all.append(all.size() > 1 ? "," : "").append(number(value));
  return all + ']';
}

// Each key is plain text, and each value is JSON already.
inline std::string object(std::initializer_list<std::pair<std::string_view, std::string>> fields) {
  std::string all = "{";
  for (const auto& [key, value] : fields) {
    all.append(all.size() > 1 ? "," : "").append(text(key)).append(":").append(value);
  }
  return all + '}';
}

}  // namespace sennit::json
