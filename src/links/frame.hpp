// The unit that every link carries.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace sennit {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

// Identifies a process. It is chosen at random, so that no later process has the same one.
using ProcessId = std::uint64_t;

inline constexpr std::size_t kMaxPayload = std::size_t{512} << 10;
inline constexpr int kMaxRanks = 1 << 24;

// Between two members of a group, each lane is ordered and flows independently of the others.
enum class Lane : std::uint8_t {
  cpu,        // the group's CPU collectives
  cuda,       // the group's CUDA collectives
  envelopes,  // eager, rts and cts frames
  bulk,       // the data of large sends, in the order of their cts frames
  heads,      // the first bytes of large sends, which do not wait for a cts frame
};
inline constexpr std::size_t kLanes = 5;

enum class FrameKind : std::uint8_t {
  data,    // label: the call's signature hash plus the whole message's length
  credit,  // carries only the credit field
  eager,   // a small send. label: tag and dtype
  rts,     // request to send. label: tag and dtype. payload: a RequestToSend
  cts,     // clear to send. label: the serial number of the RequestToSend
  origin,  // label: the Origin of the data frames that follow on this lane
};

struct Frame {
  [[nodiscard]] bool is_well_formed() const {
    return length <= kMaxPayload && lane < kLanes &&
           kind <= static_cast<unsigned>(FrameKind::origin);
  }

  std::uint32_t group_handle;  // the receiver's handle for the group
  std::uint32_t source : 24;   // the sender's rank in the group
  std::uint32_t lane : 4;
  std::uint32_t kind : 4;
  std::uint32_t length;  // the size of the payload that follows
  std::uint32_t credit;  // the total granted to this frame's receiver on this lane, modulo 2^32
  std::uint64_t label;
};
static_assert(sizeof(Frame) == 24);

}  // namespace sennit
