// The layout of the file that a process keeps under SENNIT_RECORD.
//
// Users store these files, so every later release must read them. A change to anything here, to
// TimedCall or to how the codec encodes needs a new version, and the reader must still take the old
// ones. That is why these structures are not those of the protocol's messages.
//
//   0           Header
//   kNotesAt    two areas of kNotesBytes, written in turn, each with encoded Notes
//   kRingAt     Timeline::Ring
//
// Numbers are little-endian. Times are those of timestamp(), and zero means never.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/codec.hpp"
#include "state/timeline.hpp"

namespace sennit::record {

inline constexpr std::array kMagic{'S', 'E', 'N', 'N', 'I', 'T', '\x1A', '\n'};
inline constexpr std::uint32_t kVersion = 1;

inline constexpr std::size_t kNotesAt = 4096;
inline constexpr std::size_t kRingAt = 256 << 10;  // a multiple of any page size
inline constexpr std::size_t kNotesBytes = (kRingAt - kNotesAt) / 2;
inline constexpr std::size_t kFileBytes = kRingAt + sizeof(Timeline::Ring);

// The file holds these enumerations' numbers, so a new enumerator must come after these.
static_assert(static_cast<int>(Kind::recv) == 10 && static_cast<int>(DType::complex128) == 21 &&
              static_cast<int>(Op::bxor) == 8 && static_cast<int>(Cause::nan) == 14);

// How often a process shows that it is alive.
inline constexpr Duration kBeatPeriod = 250ms;
// It also does so this long after a peer has gone, to show that it was not killed with that peer.
inline constexpr Duration kSurvivalTime = 10ms;

struct Header {
  // The current notes are those with the highest serial whose checksum holds.
  struct Area {
    std::uint64_t serial;
    std::uint32_t size;
    std::uint32_t crc32c;
  };

  std::array<char, kMagic.size()> magic;
  std::uint32_t version;
  std::uint32_t unused;
  std::int64_t alive;  // the last beat
  std::array<Area, 2> areas;
};

struct FailureNote {
  static auto fields(auto& self) {
    return std::tie(self.time, self.cause, self.message, self.ranks);
  }

  std::int64_t time = 0;
  Cause cause = Cause::system;
  std::string message;
  std::vector<std::int32_t> ranks;
};

// The process's part in one group.
struct GroupNote {
  static auto fields(auto& self) {
    return std::tie(self.handle, self.id, self.name, self.size, self.rank, self.global_ranks,
                    self.began, self.joined, self.left, self.started, self.site, self.failure);
  }
  [[nodiscard]] int global(int member) const {
    return global_ranks.empty() ? member : global_ranks[static_cast<std::size_t>(member)];
  }

  std::uint32_t handle = 0;
  std::uint64_t id = 0;  // zero until the group is joined
  std::string name;
  std::int32_t size = 0;
  std::int32_t rank = 0;
  std::vector<std::int32_t> global_ranks;  // empty if they are the group's own
  std::int64_t began = 0;                  // to join
  std::int64_t joined = 0;
  std::int64_t left = 0;
  std::array<std::uint64_t, 2> started{};  // how many collectives, on the CPU and on the GPU
  std::string site;                        // where in the user's program a thread waits for a call
  std::optional<FailureNote> failure;
};

// Another process whose control connection closed without a farewell.
struct LossNote {
  static auto fields(auto& self) {
    return std::tie(self.time, self.process, self.rank, self.host, self.pid);
  }

  std::int64_t time = 0;
  std::uint64_t process = 0;
  std::int32_t rank = -1;  // global; negative if the two had yet to join a group
  std::string host;
  std::int32_t pid = 0;
};

// The uncaught exception with which the program ends. Its message might hold the user's data.
struct ExceptionNote {
  static auto fields(auto& self) { return std::tie(self.time, self.type, self.site); }

  std::int64_t time = 0;
  std::string type;
  std::string site;
};

struct Notes {
  static auto fields(auto& self) {
    return std::tie(self.process, self.host, self.pid, self.clock, self.started, self.started_utc,
                    self.groups, self.losses, self.cut_off, self.exception);
  }

  std::uint64_t process = 0;
  std::string host;
  std::int32_t pid = 0;
  std::uint64_t clock = 0;  // equal for processes whose timestamps can be compared
  std::int64_t started = 0;
  std::int64_t started_utc = 0;  // the same moment, in nanoseconds from 1970
  std::vector<GroupNote> groups;
  std::vector<LossNote> losses;
  std::vector<std::uint64_t> cut_off;  // the processes whose hosts have stopped acknowledging
  std::optional<ExceptionNote> exception{};
};

}  // namespace sennit::record
