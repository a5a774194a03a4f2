// Holds every threshold, and makes every choice between algorithms.
//
// A choice depends only on the call's signature and the group's placement, so all ranks make the
// same one. Changing any choice changes the protocol's version. Unless a comment says otherwise,
// the thresholds were measured with `sennit bench`, on two cores of a Zen 4.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "collectives/layout.hpp"
#include "links/frame.hpp"

namespace sennit::selector {

inline constexpr std::size_t KiB = 1024;

// How many clusters are joined on one level. A message costs a small part of a round's latency: a
// tenth through shared memory, a fifth over a fast network. The radixes follow from those ratios,
// and were not measured. They are powers of two so that a regular placement has one partial per
// cluster.
inline constexpr int kLocalRadix = 8;
inline constexpr int kHostRadix = 4;
inline constexpr int kMostHostsAtOnce = 8;

// The most bytes that a rank may send to all its peers together in a call that is a single Round.
inline constexpr std::size_t kRoundBytes = 32 * KiB;
inline constexpr std::size_t kMostInRound = std::max(kLocalRadix, kMostHostsAtOnce);
// Returns true if a call whose longest message has `bytes` runs as a single Round.
inline bool takes_one_round(const Layout& layout, std::size_t bytes) {
  return layout.is_flat() && bytes * std::size_t(std::max(layout.size() - 1, 1)) <= kRoundBytes;
}

// Returns true if in an all_reduce every rank should reduce everything, which takes half the rounds
// of reducing by shares but moves more bytes. `bytes` is in the accumulator's type.
inline bool exchanges(const Layout& layout, std::size_t bytes) {
  if (layout.host_count() == 1) return bytes <= 2 * KiB;
  return bytes <= (layout.size() == 2 ? 256 * KiB : 16 * KiB);
}

// Returns the number of shares for a reduction of `bytes`. Each share costs every rank two frames,
// so a large group cuts no share below the size whose transfer takes about as long as a frame's
// overhead. That size follows from 5 us for a frame and 25 Gbit/s, and was not measured.
inline constexpr std::size_t kLeastShare = 16 * KiB;
inline int share_count(const Layout& layout, std::size_t bytes) {
  const std::size_t count = std::max<std::size_t>(std::bit_floor(bytes / kLeastShare), kLocalRadix);
  return static_cast<int>(std::min(count, static_cast<std::size_t>(layout.size())));
}

// Above this many ranks, a frame or a socket for each rank costs more than moving short parts
// several times. The threshold follows from counting frames, and was not measured.
inline constexpr int kMostRanksDirect = 16;

// Returns true if an all_gather or a reduce_scatter should run as one all_reduce of all its parts,
// which moves twice the bytes in far fewer frames.
inline bool packs_parts(const Layout& layout, std::size_t part_bytes) {
  return layout.size() > kMostRanksDirect && part_bytes <= 1 * KiB;
}

// Returns true if an all_to_all should relay its sizes, and its parts of up to kLongestRelayed.
inline bool relays_all_to_all(const Layout& layout) { return layout.size() > kMostRanksDirect; }
inline constexpr std::size_t kLongestRelayed = 1 * KiB;

// Returns true if a reduce should go straight up the root's tree, rather than by shares.
inline bool reduces_along_tree(const Layout& layout, std::size_t bytes) {
  return layout.size() <= 2 || bytes <= 32 * KiB;
}

// Returns true if gather and scatter should relay their sizes, and their parts of up to
// kLongestRelayed, along the root's tree. That spares the root a link to every rank, but moves some
// parts more than once.
inline bool relays_parts(const Layout& layout) { return !layout.is_flat(); }

// Returns the size of the pieces in which a pipeline moves each share: within a host, small enough
// to stay in cache; between hosts, large enough to pay for a system call.
inline std::size_t piece_bytes(const Layout& layout, std::size_t share_bytes) {
  if (layout.host_count() == 1) return layout.size() <= 2 ? 128 * KiB : 64 * KiB;
  if (layout.size() > 8) return 64 * KiB;
  return share_bytes >= 4 * kMaxPayload ? kMaxPayload : 256 * KiB;
}

// Returns the piece size where data flows one way. Pieces may be smaller than piece_bytes(), since
// the receiver idles until the first one arrives.
inline std::size_t one_way_piece_bytes(const Layout& layout, std::size_t bytes) {
  if (const auto hops = static_cast<std::size_t>(layout.host_count() - 1); hops > 0) {
    const std::size_t most = piece_bytes(layout, bytes);
    return hops == 1 ? most : std::clamp(std::bit_floor(bytes / (4 * hops)), 64 * KiB, most);
  }
  return std::clamp(std::bit_floor(bytes / 4), 16 * KiB, 64 * KiB);
}

// Returns the number of pieces by which each step of a pipeline trails the one before.
inline int pipeline_lag(const Layout& layout) { return layout.host_count() > 1 ? 2 : 1; }

// Returns how many pieces a broadcast may have unfinished toward each child. Between hosts, that
// leaves time for their acknowledgements, which spare the sender a copy.
inline int pieces_ahead(const Layout& layout) { return layout.host_count() > 1 ? 8 : 0; }

// Returns true if a broadcast should go from host to host in a line, a pipeline that takes one step
// per host to fill. Measured on four hosts whose links had a delay of 100 us.
inline bool chains_hosts(const Layout& layout, std::size_t bytes) {
  return bytes >= static_cast<std::size_t>(layout.host_count()) * 256 * KiB;
}

// How much a rank copies within its own memory before it lets other work go on.
inline constexpr std::size_t kLocalCopyBytes = 128 * KiB;

}  // namespace sennit::selector
