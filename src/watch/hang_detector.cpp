#include "watch/hang_detector.hpp"

#include <algorithm>

#include "watch/disagreement.hpp"
#include "watch/drained_ranks.hpp"
#include "watch/link_check.hpp"
#include "watch/shared_queue.hpp"
#include "watch/verdict.hpp"

namespace sennit {
namespace {

constexpr Duration kFirstProbe = 40ms;  // after the tick that first saw the call
constexpr Duration kLongestProbeInterval = 2s;
constexpr std::size_t kMostProbed = 16;

// A call's first query is due this long after it could take part in one, so that one query serves
// ranks that made the call at slightly different times.
constexpr Duration kQueryLeeway = 250ms;
constexpr Duration kLongestQueryInterval = 60s;

// The delay before a job query about a disagreement or a departure. It lets other ranks reach the
// disputed call and record its call site, and lets a departed rank's farewell reach its neighbours.
constexpr Duration kSettleTime = 90ms;

// Returns each member of `roster`, a group that is being joined, as `parent` knows it, or nothing
// unless all are in `parent`. Members are matched by process if they are `known`. Those that join
// through a store can be matched only by their global ranks, if the program gave those.
std::vector<Wait::Target> members_within(const Roster& parent, const Roster& roster,
                                         std::span<const MemberInfo> known) {
  if (parent.size() < roster.size() || (known.empty() && roster.global_ranks.empty())) return {};
  std::map<std::uint64_t, Wait::Target> by_key;
  for (int rank = 0; rank < parent.size(); ++rank) {
    const Wait::Target member{parent[rank].process.id, parent.global(rank)};
    by_key[known.empty() ? static_cast<std::uint64_t>(member.global_rank) : member.process] =
        member;
  }
  std::vector<Wait::Target> members;
  for (int rank = 0; rank < roster.size(); ++rank) {
    const auto entry =
        by_key.find(known.empty() ? static_cast<std::uint64_t>(roster.global(rank))
                                  : known[static_cast<std::size_t>(rank)].process.id);
    const bool is_own =
        entry != by_key.end() && entry->second.process == parent[parent.rank].process.id;
    if (entry == by_key.end() || is_own != (rank == roster.rank)) return {};
    members.push_back(entry->second);
  }
  return members;
}

// Calls `visit` for each pending call, until it returns false. It may end the call that it is
// given.
template <class Visit>
void for_each_call(const WatchedGroup& group, const Visit& visit) {
  bool has_seen_tail = false;
  for (auto next = group.state.pending.begin(); next != group.state.pending.end();) {
    PendingCall& call = *next;
    ++next;
    // Later collectives that wait for the GPU are only queued behind the first.
    if (call.has_left_turn && std::exchange(has_seen_tail, true)) continue;
    // While a place's code is in a collective, it is that which waits, and is timed.
    if (group.state.call_inside(call) != nullptr) {
      call.notes.reset();
      continue;
    }
    if (!visit(call)) return;
  }
}

// Returns the number of signs that ranks have departed.
std::size_t count_signs(const WatchedGroup& group, const PendingCall::Notes& notes) {
  return group.farewells.size() + group.lost.size() + (notes.refuser >= 0 ? 1 : 0);
}

// Records that a query has looked at a wait. The next is due when the wait has doubled.
void note_query(PendingCall::Notes& notes, Urgency urgency, std::size_t signs) {
  const Instant now = Clock::now();
  if (urgency == Urgency::routine) {
    notes.next_query = now + std::min(now - notes.since, kLongestQueryInterval);
  } else {
    notes.signs = signs;
    notes.next_urgent_query = now + std::min(now - notes.since, kLongestProbeInterval);
  }
}

PendingCall* find_call(const WatchedGroup& group, std::uint64_t serial) {
  for (PendingCall& call : group.state.pending) {
    if (call.notes && call.notes->serial == serial) return &call;
  }
  return nullptr;
}

}  // namespace

PendingCall::Notes HangDetector::new_notes(Instant now) {
  return {.serial = ++last_serial_,
          .since = now,
          .waited_since = now,
          .next_probe = now + kFirstProbe,
          .next_query = now + kFirstQuery + kQueryLeeway,
          .next_warning = watch_.settings().warn_after};
}

void HangDetector::examine(WatchedGroup& group) {
  const Instant now = Clock::now();
  if (group.suspicion && group.state.has_failed(group.suspicion->lane, group.suspicion->number)) {
    group.suspicion.reset();
  }
  probed_.clear();
  for_each_call(group, [&](PendingCall& call) {
    const std::optional<int> source = source_that_left(group, call);
    // A receive whose sources have left stays pending, unless it has a callback or is polled. Then
    // the program may be waiting for it unseen, so that receive alone is failed.
    if (source && (!call.is_watched() ||
                   group.state.owner.fail_receive(call, unanswered(group, call, *source)))) {
      return true;
    }
    std::optional<Failure> failure = examine(group, call, now);
    if (failure) fail_call(watch_, group, call, *failure);
    return !failure;
  });
}

std::optional<Failure> HangDetector::examine(WatchedGroup& group, PendingCall& call, Instant now) {
  if (!call.notes || call.notes->moves != call.transfers.moves) {
    call.notes = new_notes(now);
    call.notes->moves = call.transfers.moves;
  }
  PendingCall::Notes& notes = *call.notes;
  if (!call.is_waited_for()) notes.waited_since = now;
  const Duration stuck = now - notes.since;
  if (stuck < kFirstProbe) return std::nullopt;
  if (!notes.warned_of_cycle && stuck >= kFirstQuery && holds_up_a_send(watch_, call)) {
    notes.warned_of_cycle = true;
    notes.next_warning = stuck;
  }

  const bool probe_is_due = now >= notes.next_probe;
  if (probe_is_due) notes.next_probe = now + std::min(stuck, kLongestProbeInterval);
  notes.refuser = -1;
  // Each rank starts with those after itself, so that no rank is probed by all. A receive from any
  // source checks only the first rank that may still send.
  std::vector<int> ranks = group.state.needed(call);
  if (!takes_any(call)) {
    std::ranges::sort(ranks, {},
                      [&](int rank) { return group.roster.distance(group.roster.rank, rank); });
  }
  std::size_t asked = 0;
  std::size_t redialled = 0;
  for (const int rank : ranks) {
    if (rank == group.roster.rank || group.farewells.contains(rank)) continue;
    // What seemed a death some time ago may have been a firewall.
    if (group.has_gone(rank)) {
      if (probe_is_due && ++redialled <= kMostProbed) {
        watch_.connections().dial(group.roster[rank].process, Purpose::watch);
      }
      continue;
    }
    if (++asked > (takes_any(call) ? 1 : kMostProbed)) break;
    const ProcessId peer = group.roster[rank].process.id;
    if (watch_.is_refused_by(peer)) notes.refuser = rank;
    if (auto failure = check_link(watch_, group, call, rank)) return failure;
    if (!probe_is_due || !probed_.emplace(rank, call.lane).second) continue;
    watch_.probe(group, rank, call.lane,
                 !takes_any(call) && (call.is_waited_for() || is_sequence(call.lane)));
    const bool lacks_link = !takes_any(call) && !group.state.channels.router().reaches(peer);
    const Connections& connections = watch_.connections();
    if (stuck > 2 * kSettleTime && (lacks_link || !connections.is_connected(peer))) {
      watch_.request_link(group, rank);
    }
  }
  return std::nullopt;
}

void HangDetector::examine_joining(WatchedGroup& group, WatchedGroup::Joining& joining) {
  const Instant now = Clock::now();
  PendingCall::Notes& notes = joining.notes;
  const Duration stuck = now - notes.since;
  if (stuck < kFirstProbe || joining.meeting->error()) return;
  if (!joining.parent) {
    joining.parent = 0;
    // The newest group that fits is the parent, since survivors may have new global ranks.
    for (const auto& [group_handle, other] : watch_.groups()) {
      if (!other.state.is_joined || joining.meeting->happens_once()) continue;
      auto members = members_within(other.roster, group.roster, joining.meeting->known());
      if (members.empty()) continue;
      joining.parent = group_handle;
      joining.members = std::move(members);
    }
    for (const Wait::Target& member : joining.members)
      joining.list = mix(joining.list, member.process);
  }
  const WatchedGroup* parent = watch_.find(*joining.parent);
  if (parent == nullptr) {
    joining.meeting->check_refusals();
    if (stuck >= joining.timeout) joining.meeting->expire();
    return;
  }
  if (now < notes.next_probe) return;
  notes.next_probe = now + std::min(stuck, kLongestProbeInterval);
  for (const Wait::Target& target : WatchedGroup::wait_of(joining, now).targets) {
    watch_.connections().dial(parent->roster[parent->roster.rank_of(target.process)].process,
                              Purpose::watch);
  }
}

// A wait takes part in a query some time before its own is due. So all ranks that wait together
// fall into one rhythm, and the job makes one query each time that the wait doubles.
std::optional<HangDetector::Reason> HangDetector::slow_reason(const PendingCall::Notes& notes,
                                                              Instant now) {
  const Duration stuck = now - notes.since;
  if (stuck < kFirstQuery || now + std::min(stuck, kLongestQueryInterval) / 2 < notes.next_query)
    return std::nullopt;
  return Reason{Reason::slow, now >= notes.next_query};
}

// A new sign that a rank has departed is due at once. An old one is looked into now and then.
std::optional<HangDetector::Reason> HangDetector::sign_reason(const PendingCall::Notes& notes,
                                                              std::size_t signs, Instant now) {
  if (signs == 0) return std::nullopt;
  const bool is_due = signs > notes.signs || now >= notes.next_urgent_query;
  return notes.refuser >= 0 ? Reason{Reason::refusal, is_due, notes.refuser}
                            : Reason{Reason::sign, is_due};
}

std::optional<HangDetector::Reason> HangDetector::routine_reason(const PendingCall& call,
                                                                 const PendingCall::Notes& notes,
                                                                 Instant now) {
  if (has_timed_out(call, notes, now)) return Reason{Reason::timeout};
  if (is_due_a_warning(call, notes, now)) return Reason{Reason::warning};
  const bool may_be_in_cycle = call.waiting_thread != 0 || call.record.number != 0;
  return may_be_in_cycle ? slow_reason(notes, now) : std::nullopt;
}

std::optional<HangDetector::Reason> HangDetector::urgent_reason(const WatchedGroup& group,
                                                                const PendingCall& call,
                                                                const PendingCall::Notes& notes,
                                                                Instant now) {
  const std::size_t signs = count_signs(group, notes);
  if (signs == 0) return std::nullopt;
  const std::vector<int> drained = drained_ranks(group, call);
  // A rank that has died sends no farewell, so there is nothing to wait for. But what seemed a
  // death before the call began may have been a firewall, and a probe must first dial the rank
  // again.
  const bool is_fresh = notes.since < group.last_loss + Watch::kTickPeriod;
  const auto has_died = [&](int rank) { return is_fresh && group.has_died(rank); };
  // A watch that hurries saw the call up to a tick before the others, whom its query should serve
  // too.
  const Duration lead = drained.empty() && group.is_hurried(now) ? Watch::kTickPeriod : 0s;
  if (now - notes.since < kSettleTime + lead && std::ranges::none_of(drained, has_died))
    return std::nullopt;
  if (!drained.empty()) return Reason{Reason::drained, true, drained.front()};
  return call.record.number != 0 || notes.refuser >= 0 ? sign_reason(notes, signs, now)
                                                       : std::nullopt;
}

void HangDetector::add_concerns(const WatchedGroup& group, Urgency urgency,
                                std::vector<Concern>& concerns) {
  const Instant now = Clock::now();
  if (group.joining) {
    if (auto concern = concern_of(group, *group.joining, urgency))
      concerns.push_back(std::move(*concern));
  } else if (!group.suspicion) {
    for_each_call(group, [&](const PendingCall& call) {
      if (!call.notes || call.notes->moves != call.transfers.moves) return true;
      if (urgency == Urgency::routine && now - call.notes->since < kFirstProbe) return true;
      const std::optional<Reason> reason = urgency == Urgency::urgent
                                               ? urgent_reason(group, call, *call.notes, now)
                                               : routine_reason(call, *call.notes, now);
      if (reason && !source_that_left(group, call))
        concerns.push_back(concern_of(group, call, *call.notes, urgency, *reason));
      return true;
    });
  } else if (urgency == Urgency::urgent && now - group.suspicion->since >= kSettleTime) {
    concerns.push_back(concern_of(group, *group.suspicion));
  }
}

// The group may be closed during a query, so each conclusion looks it up by its handle.
Concern HangDetector::concern_of(const WatchedGroup& group,
                                 const WatchedGroup::Suspicion& suspicion) {
  const auto conclude = [this, handle = group.state.channels.group_handle(),
                         suspicion](const Reports* reports) {
    WatchedGroup* still = watch_.find(handle);
    if (still == nullptr || reports == nullptr) return;
    const Evidence evidence(still->roster, *reports);
    learn(watch_, *still, evidence);
    if (auto failure = find_disagreement(evidence, suspicion.lane))
      watch_.fail(still->state, std::move(*failure));
    still->suspicion.reset();
    if (still->state.has_failed(suspicion.lane, suspicion.number)) return;
    watch_.fail(still->state, suspicion.fallback.value_or(unexplained_disagreement(
                                  still->state, suspicion.lane, suspicion.number)));
  };
  return {mix(group.roster.id(), index_of(suspicion.lane)), group.roster.rank, true, conclude};
}

Concern HangDetector::concern_of(const WatchedGroup& group, const PendingCall& call,
                                 const PendingCall::Notes& notes, Urgency urgency, Reason reason) {
  const auto conclude = [this, handle = group.state.channels.group_handle(), serial = notes.serial,
                         urgency, reason,
                         signs = count_signs(group, notes)](const Reports* reports) {
    WatchedGroup* still = watch_.find(handle);
    if (still == nullptr) return;
    std::optional<Evidence> evidence;
    if (reports != nullptr) {
      learn(watch_, *still, evidence.emplace(still->roster, *reports));
      still->state.channels.router().engine().catch_up();
    }
    PendingCall* pending = find_call(*still, serial);
    if (pending == nullptr || !pending->notes) return;
    note_query(*pending->notes, urgency, signs);
    if (evidence) return judge(watch_, *still, *pending, *evidence, urgency);
    if (reason.kind == Reason::warning)
      pending->notes->next_warning = 2 * (Clock::now() - pending->notes->since);
  };
  // A collective is the same call on every rank. Each rank looks into its own sends and receives,
  // except that one is enough to fail the group.
  const Roster& roster = group.roster;
  const bool is_shared =
      call.record.number != 0 || reason.kind == Reason::timeout || reason.kind == Reason::drained;
  const std::uint64_t own = is_shared ? call.record.number : roster[roster.rank].process.id;
  const std::uint64_t what = mix(mix(roster.id(), index_of(call.lane)), own);
  return {mix(mix(what, reason.kind), static_cast<std::uint64_t>(reason.rank)),
          roster.global(roster.rank), reason.is_due, conclude};
}

std::optional<Concern> HangDetector::concern_of(const WatchedGroup& group,
                                                const WatchedGroup::Joining& joining,
                                                Urgency urgency) {
  const WatchedGroup* parent = watch_.find(joining.parent.value_or(0));
  if (parent == nullptr || joining.meeting->error()) return std::nullopt;
  const Instant now = Clock::now();
  std::size_t signs = 0;
  std::uint64_t key = mix(mix(parent->roster.id(), group.roster.name), joining.list);
  std::optional<Reason> reason;
  if (urgency == Urgency::urgent) {
    for (const Wait::Target& target : WatchedGroup::wait_of(joining, now).targets) {
      if (!parent->lost.contains(target.process) && !watch_.is_refused_by(target.process)) continue;
      if (++signs == 1) key = mix(key, target.process);
    }
    reason = sign_reason(joining.notes, signs, now);
  } else {
    reason = now - joining.notes.since >= joining.timeout ? Reason{Reason::timeout}
                                                          : slow_reason(joining.notes, now);
  }
  if (!reason) return std::nullopt;
  const auto conclude = [this, handle = group.state.channels.group_handle(),
                         parent_handle = parent->state.channels.group_handle(), urgency,
                         signs](const Reports* reports) {
    WatchedGroup* joiner = watch_.find(handle);
    WatchedGroup* still = watch_.find(parent_handle);
    if (joiner == nullptr || !joiner->joining || still == nullptr) return;
    note_query(joiner->joining->notes, urgency, signs);
    if (reports == nullptr) return;
    const Evidence evidence(still->roster, *reports);
    learn(watch_, *still, evidence);
    judge_joining(watch_, *joiner, *still, evidence, urgency);
  };
  return Concern{mix(key, reason->kind), group.roster.global(group.roster.rank), reason->is_due,
                 conclude};
}

}  // namespace sennit
