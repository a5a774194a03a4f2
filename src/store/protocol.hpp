// The messages between a store's server and its clients.
//
// The server sends its Challenge first, so a client sends nothing to another service's port.
// With SENNIT_SECRET, all that follows goes through TLS. Each side then proves that it knows the
// store's secret, without sending it. After that the client makes one Request at a time, and each
// gets a Reply.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

namespace sennit::store {

inline constexpr std::uint64_t kMagic = 0x3165'726f'7473'6e73;  // "snstore1"
// Stands in a Challenge in place of kMagic, if TLS follows.
inline constexpr std::uint64_t kTlsMagic = 0x5465'726f'7473'6e73;  // "snstoreT"

inline constexpr std::size_t kLongestKey = 1 << 10;
inline constexpr std::size_t kLongestValue = 64 << 10;
inline constexpr std::size_t kLongestHandshake = 64;
inline constexpr std::size_t kLongestMessage = kLongestKey + kLongestValue + 64;

// Refuses a key or value that is too long.
void check_entry(std::string_view key, std::string_view value = {});
[[noreturn]] void throw_full();

struct Challenge {
  static auto fields(auto& self) { return std::tie(self.magic, self.name_hash, self.nonce); }
  std::uint64_t magic = kMagic;
  std::uint64_t name_hash = 0;  // of StoreOptions::name
  std::uint64_t nonce = 0;
};

struct ClientProof {
  static auto fields(auto& self) { return std::tie(self.magic, self.nonce, self.proof); }
  std::uint64_t magic = kMagic;
  std::uint64_t nonce = 0;
  std::uint64_t proof = 0;
};

struct ServerProof {
  static auto fields(auto& self) { return std::tie(self.proof); }
  std::optional<std::uint64_t> proof;  // none if the client's was wrong
};

struct Request {
  enum class Kind : std::uint8_t { set, get, stop_accepting };
  friend constexpr Kind last_of(Kind /*tag*/) { return Kind::stop_accepting; }
  static auto fields(auto& self) {
    return std::tie(self.kind, self.key, self.value, self.patience_ms);
  }
  Kind kind = Kind::get;
  std::string key{};
  std::string value{};
  std::uint32_t patience_ms = 0;
};

struct Reply {
  static auto fields(auto& self) { return std::tie(self.is_full, self.value); }
  bool is_full = false;  // if true, the value was not set
  std::optional<std::string> value{};
};

enum class Prover : std::uint8_t { client, server };

std::uint64_t proof_of(std::string_view secret, Prover prover, std::uint64_t server_nonce,
                       std::uint64_t client_nonce);

}  // namespace sennit::store
