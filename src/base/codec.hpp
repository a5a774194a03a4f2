// Turns structures into bytes and back, checking everything that it reads.
//
// A structure lists its members in `static auto fields(auto& self) { return std::tie(...); }`.
// An enumeration names its largest value in a function `last_of(Enum)`.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include "sennit/dtype.hpp"
#include "sennit/error.hpp"

namespace sennit {

static_assert(std::endian::native == std::endian::little, "the wire is little-endian");

constexpr Cause last_of(Cause /*tag*/) { return Cause::nan; }
constexpr DType last_of(DType /*tag*/) { return DType::object; }
constexpr Op last_of(Op /*tag*/) { return Op::function; }

template <class T>
concept HasFields = requires(T& value) { T::fields(value); };

class Encoder {
 public:
  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  void put(T value) {
    const auto raw = std::bit_cast<std::array<char, sizeof value>>(value);
    bytes.append(raw.data(), raw.size());
  }
  void put(const std::string& text) {
    put(static_cast<std::uint32_t>(text.size()));
    bytes += text;
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put(static_cast<std::uint32_t>(items.size()));
    for (const T& item : items) put(item);
  }
  template <class T, std::size_t N>
  void put(const std::array<T, N>& items) {
    for (const T& item : items) put(item);
  }
  template <class T>
  void put(const std::optional<T>& item) {
    put(item.has_value());
    if (item) put(*item);
  }
  template <class... Ts>
  void put(const std::variant<Ts...>& item) {
    put(static_cast<std::uint8_t>(item.index()));
    std::visit([this](const auto& alternative) { this->put(alternative); }, item);
  }
  template <HasFields T>
  void put(const T& value) {
    std::apply([this](const auto&... field) { (this->put(field), ...); }, T::fields(value));
  }

  std::string bytes;
};

// Each get() returns false if the bytes are malformed. Memory grows only with the bytes consumed,
// never with a length field that the input claims.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <std::integral T>
  bool get(T& value) {
    if (rest_.size() < sizeof value) return false;
    if constexpr (std::is_same_v<T, bool>) {
      value = rest_.front() != 0;
    } else {
      rest_.copy(reinterpret_cast<char*>(&value), sizeof value);
    }
    rest_.remove_prefix(sizeof value);
    return true;
  }
  template <class T>
    requires std::is_enum_v<T>
  bool get(T& value) {
    std::underlying_type_t<T> raw{};
    if (!get(raw) || raw > static_cast<decltype(raw)>(last_of(value))) return false;
    value = static_cast<T>(raw);
    return true;
  }
  bool get(std::string& text) {
    std::uint32_t size = 0;
    if (!get(size) || size > rest_.size()) return false;
    text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return true;
  }
  template <class T>
  bool get(std::vector<T>& items) {
    std::uint32_t size = 0;
    if (!get(size)) return false;
    while (items.size() < size) {
      if (!get(items.emplace_back())) return false;
    }
    return true;
  }
  template <class T, std::size_t N>
  bool get(std::array<T, N>& items) {
    for (T& item : items) {
      if (!get(item)) return false;
    }
    return true;
  }
  template <class T>
  bool get(std::optional<T>& item) {
    bool present = false;
    return get(present) && (!present || get(item.emplace()));
  }
  template <class... Ts>
  bool get(std::variant<Ts...>& item) {
    std::uint8_t wanted = 0;
    std::uint8_t index = 0;
    return get(wanted) && ((index++ == wanted && get(item.template emplace<Ts>())) || ...);
  }
  template <HasFields T>
  bool get(T& value) {
    return std::apply([this](auto&... field) { return (this->get(field) && ...); },
                      T::fields(value));
  }

 private:
  std::string_view rest_;
};

template <class T>
std::string encode(const T& value) {
  Encoder encoder;
  encoder.put(value);
  return std::move(encoder.bytes);
}

// Reads a T from the start of `bytes`. Returns nullopt if they are malformed.
template <class T>
std::optional<T> decode(std::string_view bytes) {
  T value{};
  if (!Decoder(bytes).get(value)) return std::nullopt;
  return value;
}

}  // namespace sennit
