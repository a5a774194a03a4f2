// A collective call whose arguments have been checked.
#pragma once

#include <vector>

#include "collectives/kinds.hpp"
#include "collectives/shares.hpp"
#include "connect/roster.hpp"
#include "sennit/buffer.hpp"
#include "state/signature.hpp"

namespace sennit {

template <class Byte>
std::span<const BasicBuffer<Byte>> buffers_of(const BasicParts<Byte>& parts) {
  return parts.list.empty() ? std::span(&parts.whole, 1) : parts.list;
}

// Returns count / ranks. Uses 32-bit division where it can, which is several times faster, because
// the smallest calls come through here.
inline std::size_t divide(std::size_t count, int ranks) {
  return count >> 32 == 0 ? static_cast<std::uint32_t>(count) / static_cast<std::uint32_t>(ranks)
                          : count / static_cast<std::size_t>(ranks);
}

template <class Byte>
BasicShares<Byte> shares_of(const BasicParts<Byte>& parts, int ranks) {
  if (!parts.list.empty()) return BasicShares<Byte>(parts.list);
  return {bytes_of(parts.whole), divide(parts.whole.count, ranks) * size_of(parts.whole.dtype)};
}

// For a call that takes a Buffer, and on this rank only reads it.
inline Buffer only_read(const ConstBuffer& data) {
  return {const_cast<std::byte*>(data.data), data.count, data.dtype,
          data.device};  // NOLINT(*-const-cast)
}

// A side that is a single buffer is stored in the `whole` of `input` or `output`. An in-place call
// has the same buffer on both sides.
struct Request {
  // Checks the arguments, and throws Cause::invalid_argument if they are wrong.
  Request(const Roster& roster, Kind kind, const ConstParts& input, const Parts& output,
          int root = 0, Reduction reduction = {});
  // Gives an all_reduce an input of its own.
  void read_from(const ConstBuffer& source);
  // Puts the count of a gather or a scatter in its signature. Every rank must do this, or none.
  void sign_equal_parts();

  [[nodiscard]] Lane lane() const { return signature.on_device ? Lane::cuda : Lane::cpu; }

  Signature signature;
  Reduction reduction;
  ConstParts input;
  Parts output;
  int device = kHost;
  Overlap overlap = Overlap::harmless;
};

// Throws Cause::invalid_argument if the buffer has an unknown dtype, too many elements or null
// data.
void check_buffer(const char* call, const ConstBuffer& buffer);

// Throws Cause::invalid_argument unless the group has that rank.
void check_root(const Roster& roster, Kind kind, int root);

// Like check_buffer(), for all the arguments of a send, a receive or a probe.
void check_message(const Roster& roster, Kind kind, const ConstBuffer& data, int rank,
                   std::int64_t tag);

}  // namespace sennit
