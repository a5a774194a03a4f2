// What the watch has learnt about one group, and how it reports on that group.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>

#include "connect/rendezvous.hpp"
#include "state/group_state.hpp"
#include "watch/report.hpp"

namespace sennit {

// The watch keeps one from when a member starts to join until it leaves.
struct WatchedGroup {
  // What a member said as it left.
  struct Farewell {
    CallProgress progress;
    std::uint64_t frames = 0;
  };
  // A call about which this member has itself found that some other rank disagrees.
  struct Suspicion {
    Lane lane = Lane::cpu;
    std::uint64_t number = 0;
    Instant since{};
    std::optional<Failure> fallback{};  // the explanation, if the job query gives no better one
  };
  // A rendezvous that is in progress.
  struct Joining {
    Rendezvous* meeting = nullptr;
    Duration timeout{};
    std::uint64_t thread = 0;
    PendingCall::Notes notes{};
    // The handle of an open group that has all the members, or zero if there is no such group.
    // Empty until the watch has looked. Through that group, a member that is missing from the
    // rendezvous can be found to be dead, or waiting elsewhere.
    std::optional<std::uint32_t> parent{};
    std::vector<Wait::Target> members{};  // as the parent knows them
    std::uint64_t list = 0;               // a hash of those
  };

  explicit WatchedGroup(GroupState& state) : state(state), roster(state.roster) {}

  [[nodiscard]] bool has_gone(int rank) const {
    return farewells.contains(rank) || lost.contains(roster[rank].process.id);
  }
  [[nodiscard]] bool has_died(int rank) const {
    return has_gone(rank) && !farewells.contains(rank);
  }
  // The watch hurries for a while after a member seems to have died. The sooner a call fails, the
  // sooner the survivors can go on.
  [[nodiscard]] bool is_hurried(Instant now) const { return now < last_loss + 1s; }
  // Returns true if `rank` has gone, and all that it sent has arrived.
  [[nodiscard]] bool is_drained(int rank) const;
  // Reports the last `history` calls of each sequence, or more that lead up to a disputed one.
  [[nodiscard]] CallProgress progress(std::size_t history) const;
  [[nodiscard]] View view(Instant now) const;
  [[nodiscard]] Wait wait_of(const PendingCall& call, Instant now) const;
  [[nodiscard]] static Wait wait_of(const Joining& attempt, Instant now);

  GroupState& state;
  const Roster& roster;
  std::optional<Joining> joining;
  std::map<int, Farewell> farewells;
  std::set<ProcessId> lost;  // processes whose control connections have closed
  std::array<std::map<int, Record>, kSequences> last_probed;  // each rank's latest known call
  std::map<int, Instant> broken_links;                        // when each was first found closed
  std::optional<Suspicion> suspicion;
  CallNumbers disputed{};                   // the earliest calls that any member suspects, or zero
  CallNumbers seen{};                       // calls started, at the last tick
  CallNumbers announced{};                  // the latest calls that neighbours were told of
  std::uint64_t errors_before_failure = 0;  // how many this process had raised by then
  Instant last_loss = Instant::min();       // when a member last seemed to have died
  std::optional<Instant> first_vain_poll;   // for a rank that has left; max() once warned of
  bool said_farewell = false;
};

}  // namespace sennit
