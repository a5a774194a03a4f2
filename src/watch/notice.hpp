// The notices that watches send each other.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "base/codec.hpp"
#include "connect/connections.hpp"
#include "watch/report.hpp"

namespace sennit {

// An urgent job query is about a disagreement or a departure, and does not wait long for processes
// that are silent. A routine one waits long enough to call such a process frozen. The two run
// independently, so that a routine one never delays the naming of a death.
enum class Urgency : std::uint8_t { urgent, routine };
constexpr Urgency last_of(Urgency /*tag*/) { return Urgency::routine; }

// One pass of a job query over the job. Where two meet, the greater goes on.
struct Wave {
  static auto fields(auto& self) { return std::tie(self.epoch, self.priority); }
  auto operator<=>(const Wave&) const = default;

  std::uint64_t epoch = 0;  // above that of every wave that its root has heard of
  std::uint64_t priority = 0;
};

// A process's offer to judge a concern for all who have it. The lowest rank's offer is taken.
struct Claim {
  static auto fields(auto& self) { return std::tie(self.key, self.rank, self.process); }

  std::uint64_t key = 0;
  std::int32_t rank = 0;
  ProcessId process = 0;
};

namespace notice {

// Carries the sender's latest call. The receiver compares it with its own call of that number, or
// replies with a farewell if it has left the group.
struct Probe {
  static auto fields(auto& self) {
    return std::tie(self.group_handle, self.reply_handle, self.rank, self.own_rank, self.lane,
                    self.call, self.is_blocked);
  }
  std::uint32_t group_handle = 0;
  std::uint32_t reply_handle = 0;
  std::int32_t rank = 0;      // the sender's
  std::int32_t own_rank = 0;  // the receiver's
  Lane lane = Lane::cpu;
  Record call;
  bool is_blocked = false;  // the sender waits for the receiver, and is in no change of members
};

struct Farewell {
  static auto fields(auto& self) {
    return std::tie(self.group_handle, self.rank, self.frames, self.progress);
  }
  std::uint32_t group_handle = 0;
  std::int32_t rank = 0;
  std::uint64_t frames = 0;  // how many frames the sender has sent to the receiver
  CallProgress progress;
};

struct Failed {
  static auto fields(auto& self) { return std::tie(self.group_handle, self.failure); }
  std::uint32_t group_handle = 0;
  Failure failure;
};

// Asks the receiver to poll its links, because the sender's link to it is full.
struct Drain {
  static auto fields(auto& /*self*/) { return std::tie(); }
};

// Says that ranks disagree about a call, so that every member reports the calls that led up to it.
struct Dispute {
  static auto fields(auto& self) { return std::tie(self.group_handle, self.lane, self.number); }
  std::uint32_t group_handle = 0;
  Lane lane = Lane::cpu;
  std::uint64_t number = 0;
};

// Asks member `callee` to dial `caller`, whose own attempts to connect have not succeeded. It is
// routed from neighbour to neighbour.
struct DialBack {
  static auto fields(auto& self) {
    return std::tie(self.group_handle, self.callee, self.caller, self.route, self.hops);
  }
  std::uint32_t group_handle = 0;
  std::int32_t callee = 0;
  ProcessInfo caller;
  std::uint64_t route = 0;  // chooses among the shortest paths, and differs for each attempt
  std::uint8_t hops = 0;    // so far
};

// The remaining notices make up a job query, and belong to no group.

// From the same sender again, it says that the wave goes on.
struct Ask {
  static auto fields(auto& self) {
    return std::tie(self.urgency, self.wave, self.doublings, self.is_repeat);
  }
  Urgency urgency = Urgency::urgent;
  Wave wave;
  std::uint8_t doublings = 0;  // of the root's patience
  bool is_repeat = false;      // this is the second wave of a query
};

// Goes to the process from which the wave first came, with what has gathered since the last Answer.
struct Answer {
  static auto fields(auto& self) {
    return std::tie(self.urgency, self.wave, self.reports, self.claims, self.is_last, self.has_gap,
                    self.latest_epoch);
  }
  Urgency urgency = Urgency::urgent;
  Wave wave;
  ReportSet reports{};
  std::vector<Claim> claims{};
  bool is_last = false;
  bool has_gap = false;  // some process left the wave, and others' reports may have gone with it
  std::uint64_t latest_epoch = 0;
};

// Ends a wave.
struct Outcome {
  static auto fields(auto& self) {
    return std::tie(self.urgency, self.wave, self.latest_epoch, self.is_decided, self.milliseconds,
                    self.claims, self.reports);
  }
  Urgency urgency = Urgency::urgent;
  Wave wave;
  std::uint64_t latest_epoch = 0;
  bool is_decided = false;         // if not, the wave was given up, or is out of date
  std::uint32_t milliseconds = 0;  // for how long answers kept coming to the root
  std::vector<Claim> claims{};     // those taken, for the keys that came from the receiver
  std::string reports{};           // an encoded ReportSet, sent only toward those claims' processes
};

}  // namespace notice

using Notice =
    std::variant<notice::Probe, notice::Farewell, notice::Failed, notice::Drain, notice::Dispute,
                 notice::DialBack, notice::Ask, notice::Answer, notice::Outcome>;

// Returns false if there is no control connection to `peer`.
inline bool send_notice(Connections& connections, ProcessId peer, const Notice& notice) {
  return connections.is_connected(peer) && connections.send(peer, Topic::watch, encode(notice));
}

}  // namespace sennit
