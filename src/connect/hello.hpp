// The messages of a handshake. Errors call them a greeting.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "links/frame.hpp"

namespace sennit {

// Raise this with any change to the handshake, frames, rings, notices, signatures or the choice of
// algorithms.
inline constexpr std::uint32_t kProtocolVersion = 6;
// Before this version, a Hello carried the token where it now has a nonce, and no proof followed.
inline constexpr std::uint32_t kFirstVersionWithProofs = 5;

enum class Purpose : std::uint32_t {
  watch,  // a connection for a control connection's session, if that has none that is sound
  data,   // the same for a data link
  path,   // a further connection for a data link
  probe,  // none: it ends after the proofs, and shows that an address leads to the process
};

// A Hello's layout, and how a proof is made from two of them, are the same in every version.
struct Hello {
  static constexpr std::array<char, 8> kMagic{'S', 'E', 'N', 'N', 'I', 'T', '\r', '\n'};

  // Returns false if `bytes` cannot be the start of a Hello.
  static bool may_start_with(std::string_view bytes);
  // `bytes` must have a Hello's size.
  static Hello from_bytes(std::string_view bytes);
  [[nodiscard]] std::string bytes() const;

  std::array<char, 8> magic = kMagic;
  std::uint32_t version = kProtocolVersion;
  Purpose purpose = Purpose::watch;
  ProcessId from = 0;
  ProcessId to = 0;
  std::uint64_t nonce = 0;
};

// The 128 bits that a process publishes, and that whoever dials it must know.
using Token = std::array<std::uint64_t, 2>;

inline constexpr std::size_t kProofSize = 8;

// Returns what shows that the sender of `own` knows the dialled process's token, and SENNIT_SECRET.
// It is good for these two messages only, and tells nothing about the token.
std::string proof_of(const Token& token, std::string_view secret, const Hello& own,
                     const Hello& other);

// Fixed bytes that are longer than a jumbo frame. A path that carries only small packets, as when
// MTUs differ, thus fails in the handshake rather than in the middle of a job.
std::string_view test_pattern();

// What each end says about its session with the other, before a connection is kept.
struct Terms {
  static constexpr std::size_t kSize = 76;

  // Returns nothing unless `bytes` are intact.
  static std::optional<Terms> from_bytes(std::string_view bytes);
  [[nodiscard]] std::string bytes() const;

  static auto fields(auto& self) { return std::tie(self.session, self.given_up); }

  std::uint64_t session = 0;                // zero if there is none
  std::array<std::uint64_t, 8> given_up{};  // the ids of connections, or zeros
};

}  // namespace sennit
