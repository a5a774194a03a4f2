#include "watch/watched_group.hpp"

#include <algorithm>

namespace sennit {
namespace {

constexpr std::size_t kMostWaitsReported = 16;
constexpr std::size_t kMostTargetsReported = 32;
constexpr std::size_t kDisputeHistory = 64;

}  // namespace

bool WatchedGroup::is_drained(int rank) const {
  if (!has_gone(rank)) return false;
  const GroupChannels::PeerChannels* other = state.channels.find(rank);
  if (other != nullptr && other->peer->closed) return true;
  const Router& router = state.channels.router();
  const ProcessId process = roster[rank].process.id;
  const auto farewell = farewells.find(rank);
  if (farewell == farewells.end()) return !router.reaches(process);
  // A rank that has left the group, and still runs, sends again what a broken link has lost.
  const Link* link = router.link_to(process);
  if (link != nullptr && !router.reaches(process) &&
      (lost.contains(process) || link->condition() == Link::Condition::abandoned)) {
    return true;
  }
  return (other != nullptr ? other->frames_received() : 0) >= farewell->second.frames;
}

CallProgress WatchedGroup::progress(std::size_t history) const {
  CallProgress progress;
  for (std::size_t i = 0; i < kSequences; ++i) {
    const Journal& journal = state.journals[i];
    progress.started[i] = journal.started();
    progress.finished[i] = journal.finished();
    const bool is_disputed =
        disputed[i] != 0 && !state.has_failed(static_cast<Lane>(i), disputed[i]);
    std::vector<Record>& records = progress.records[i];
    if (is_disputed) records = journal.up_to(disputed[i], kDisputeHistory);
    for (const Record& record : journal.up_to(journal.started(), history)) {
      if (records.empty() || record.number > records.back().number) records.push_back(record);
    }
    if (!is_disputed) continue;
    for (const PendingCall& call : state.pending) {
      if (index_of(call.lane) == i && call.record.number == disputed[i]) progress.site = call.site;
    }
  }
  progress.refusal = state.last_refusal;
  return progress;
}

Wait WatchedGroup::wait_of(const PendingCall& call, Instant now) const {
  const Duration waited = call.notes ? now - call.notes->since : 0s;
  Wait wait{call.record,         call.lane, static_cast<std::uint64_t>(waited / 1ms),
            call.waiting_thread, call.site, {}};
  wait.is_in_nccl = call.is_in_nccl;
  wait.is_timed = call.is_wait_timed;
  // A thread that waits for a body waits for the collectives that the body makes.
  if (call.record.number != 0) {
    for (const PendingCall& body : state.pending) {
      const bool holds = body.lane == call.lane && body.is_place();
      if (!holds || body.waiting_thread == 0) continue;
      wait.thread = body.waiting_thread;
      if (wait.site.empty()) wait.site = body.site;
    }
  }
  if (wait.thread == 0 && is_sequence(call.lane))
    wait.thread = state.owner.thread_behind(call.lane);
  for (const int rank : state.awaited(call)) {
    wait.targets.push_back({roster[rank].process.id, roster.global(rank)});
  }
  for (const auto& [group, other] : call.alternatives) {
    if (other == &call || wait.targets.size() > kMostTargetsReported) continue;
    for (const int rank : group->awaited(*other)) {
      wait.targets.push_back({group->roster[rank].process.id, group->roster.global(rank)});
    }
  }
  return wait;
}

Wait WatchedGroup::wait_of(const Joining& attempt, Instant now) {
  Wait wait;
  wait.is_joining = true;
  wait.milliseconds = static_cast<std::uint64_t>((now - attempt.notes.since) / 1ms);
  wait.thread = attempt.thread;
  if (attempt.members.empty()) return wait;
  for (const int rank : attempt.meeting->awaited()) {
    wait.targets.push_back(attempt.members[static_cast<std::size_t>(rank)]);
  }
  return wait;
}

View WatchedGroup::view(Instant now) const {
  if (joining) {
    // Until it has an identity, a group goes by its name.
    return {mix(0, roster.name),      roster.name, roster.global(roster.rank),
            {joining->thread},        {},          {},
            {wait_of(*joining, now)}, {}};
  }
  View view{roster.id(),
            roster.name,
            roster.global(roster.rank),
            state.callers,
            progress(1),
            state.failure,
            {},
            {}};
  bool has_seen_tail = false;
  for (const PendingCall& call : state.pending) {
    const bool is_stuck = call.notes && call.notes->moves == call.transfers.moves;
    // Of the collectives that wait for the GPU, only the first says anything.
    if (call.has_left_turn && std::exchange(has_seen_tail, true)) continue;
    const bool matters = call.is_waited_for() || is_sequence(call.lane);
    if (is_stuck && (matters || view.waits.size() < kMostWaitsReported)) {
      Wait& wait = view.waits.emplace_back(wait_of(call, now));
      wait.has_more_targets = wait.targets.size() > kMostTargetsReported;
      if (wait.has_more_targets) wait.targets.resize(kMostTargetsReported);
    }
  }
  if (farewells.empty() && lost.empty()) return view;
  // Finishing such a call proves that the other ranks made it too.
  std::array<std::optional<Record>, kSequences> made_by_all;
  for (std::size_t i = 0; i < kSequences; ++i) {
    for (const Record& record :
         state.journals[i].up_to(state.journals[i].finished(), Journal::kLength)) {
      if (needs_everyone(record.signature.kind)) made_by_all[i] = record;
    }
  }
  std::set<int> gone;
  for (const auto& [rank, farewell] : farewells) gone.insert(rank);
  for (const ProcessId process : lost) gone.insert(roster.rank_of(process));
  gone.erase(-1);
  for (const int rank : gone) {
    Departure& departure =
        view.departures.emplace_back(Departure{roster[rank].process.id, made_by_all, {}});
    for (std::size_t i = 0; i < kSequences; ++i) {
      const auto told = last_probed[i].find(rank);
      const std::uint64_t known = made_by_all[i].value_or(Record()).number;
      if (told != last_probed[i].end() && known < told->second.number) {
        departure.last_heard[i] = told->second;
      }
    }
    if (const auto farewell = farewells.find(rank); farewell != farewells.end()) {
      departure.farewell = farewell->second.progress;
    }
  }
  return view;
}

}  // namespace sennit
