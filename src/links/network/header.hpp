// What precedes each payload on a connection.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/crc32c.hpp"
#include "links/frame.hpp"

namespace sennit::network {

// Counts the frames that one end of a session has sent, from 1.
using Number = std::uint64_t;

// A header has a checksum of its own, so that a damaged length is never believed.
//
// A header whose `number` is zero carries no frame. Its payload is padding, and its `frame.label`
// is zero or the number of a frame whose acknowledgement is wanted without delay. If its
// `frame.group_handle` is kGivenUp, the label is the id of a connection that the sender has
// dropped. If that is kNote, the payload is a note from the sender's Healer.
struct Header {
  static constexpr std::uint32_t kGivenUp = 1;
  static constexpr std::uint32_t kNote = 2;

  // `seed` differs for each header of each connection, so that one out of place is found too.
  [[nodiscard]] std::uint32_t checksum(std::uint32_t seed) const {
    return crc32c(std::as_bytes(std::span(this, 1)).first(offsetof(Header, own_sum)), seed);
  }

  Frame frame{};
  Number number = 0;
  Number acknowledged = 0;  // the sender has received all frames up to this one, intact
  std::uint32_t payload_sum = 0;
  std::uint32_t own_sum = 0;
};
static_assert(sizeof(Header) == 48);

}  // namespace sennit::network
