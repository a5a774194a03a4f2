// What a call is, in the form that ranks compare.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "base/hash.hpp"
#include "links/frame.hpp"
#include "sennit/dtype.hpp"

namespace sennit {

enum class Kind : std::uint8_t {
  all_reduce,
  reduce_scatter,
  all_gather,
  all_to_all,
  barrier,
  reduce,
  broadcast,
  gather,
  scatter,
  send,
  recv,
  callback,  // users' code that has a place in a sequence
  scan,
  exclusive_scan,
  probe,
};
constexpr Kind last_of(Kind /*tag*/) { return Kind::probe; }
constexpr Lane last_of(Lane /*tag*/) { return Lane::heads; }

// A group has a sequence of collectives on each of the first two lanes.
inline constexpr std::size_t kSequences = 2;
constexpr std::size_t index_of(Lane lane) { return static_cast<std::size_t>(lane); }
constexpr bool is_sequence(Lane lane) { return index_of(lane) < kSequences; }

constexpr const char* name(Kind kind) {
  constexpr std::array kNames{"all_reduce", "reduce_scatter", "all_gather", "all_to_all",
                              "barrier",    "reduce",         "broadcast",  "gather",
                              "scatter",    "send",           "recv",       "a callback",
                              "scan",       "exclusive_scan", "probe"};
  return kNames[static_cast<std::size_t>(kind)];
}

// Returns true if no rank can finish such a call until every rank has started it.
constexpr bool needs_everyone(Kind kind) { return kind <= Kind::barrier; }
constexpr bool has_root(Kind kind) { return kind >= Kind::reduce && kind <= Kind::scatter; }
constexpr bool is_scan(Kind kind) { return kind == Kind::scan || kind == Kind::exclusive_scan; }
constexpr bool reduces(Kind kind) {
  return kind == Kind::all_reduce || kind == Kind::reduce || kind == Kind::reduce_scatter ||
         is_scan(kind);
}
constexpr bool is_message(Kind kind) {
  return kind == Kind::send || kind == Kind::recv || kind == Kind::probe;
}

// How a CUDA collective runs. Ranks that differ in this take different steps on the host.
enum class CudaMode : std::uint8_t {
  host_wait,
  first_call,  // in the host wait, and it prepares for stream order
  stream_order,
  capturing,  // only compares signatures, while a call for NCCL is captured
  replay,
};
constexpr CudaMode last_of(CudaMode /*tag*/) { return CudaMode::replay; }
// `local` is for a group of one. The host wait chooses its path during the call, and says `none`.
enum class CudaPath : std::uint8_t { none, local, staged, device, nccl };
constexpr CudaPath last_of(CudaPath /*tag*/) { return CudaPath::nccl; }

struct Signature {
  static auto fields(auto& self) {
    return std::tie(self.kind, self.dtype, self.op, self.on_device, self.root, self.count,
                    self.detail, self.mode, self.path, self.capture);
  }
  bool operator==(const Signature&) const = default;

  // The `detail` of a gather or a scatter in which only the root knows every count.
  static constexpr std::uint64_t kCountsAtRoot = 2;
  // Returns true if the counts are left out, and each receiver compares those of its own parts.
  [[nodiscard]] bool omits_counts() const {
    return kind == Kind::all_to_all || (has_root(kind) && detail == kCountsAtRoot);
  }

  Kind kind = Kind::barrier;
  DType dtype = DType::byte;
  Op op = Op::sum;
  bool on_device = false;
  std::int32_t root = 0;     // for send and recv, the other rank
  std::uint64_t count = 0;   // of one part, or of all if they differ; zero if they are omitted
  std::uint64_t detail = 0;  // an odd hash of parts' counts that differ; for a message, the tag
  CudaMode mode = CudaMode::host_wait;
  CudaPath path = CudaPath::none;
  std::uint16_t capture = 0;  // counts the group's captured collectives, and tells graphs apart
};

// The first few dimensions of the caller's tensor, which are shown and never compared.
struct Shape {
  Shape() = default;
  explicit Shape(std::span<const std::int64_t> all) : rank(static_cast<std::uint8_t>(all.size())) {
    for (std::size_t i = 0; i < all.size() && i < sizes.size(); ++i) {
      sizes[i] = static_cast<std::uint32_t>(all[i]);
    }
  }
  static auto fields(auto& self) { return std::tie(self.sizes, self.rank); }

  std::array<std::uint32_t, 5> sizes{};
  std::uint8_t rank = 0;
};

// One call, as the journal keeps it and as messages show it.
struct Record {
  static auto fields(auto& self) {
    return std::tie(self.number, self.hash, self.signature, self.shape);
  }

  std::uint64_t number = 0;  // from 1; zero for a call that has none
  std::uint64_t hash = 0;    // of this call's signature and those of all before it
  Signature signature;
  Shape shape;
};

// Formats a call as "all_reduce(float32[100], SUM)". The text never has the word "rank", which
// messages keep for the rank at fault.
std::string describe(const Record& record);
// Says how a CUDA collective runs, as in "in stream order on the staged path".
std::string describe_mode(const Signature& call);

}  // namespace sennit
