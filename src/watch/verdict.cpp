#include "watch/verdict.hpp"

#include <algorithm>

#include "watch/blame.hpp"
#include "watch/departed_rank.hpp"
#include "watch/disagreement.hpp"
#include "watch/drained_ranks.hpp"
#include "watch/shared_queue.hpp"

namespace sennit {
namespace {

// Returns false if a lower rank also waits in a collective of this lane: only the lowest warns. The
// order is that of global ranks, by which the job query has chosen this one to judge.
bool speaks_for_all(const Evidence& evidence, const Wait& own) {
  const Roster& roster = evidence.roster;
  for (int rank = 0; rank < roster.size() && own.call.number != 0; ++rank) {
    if (roster.global(rank) >= roster.global(roster.rank)) continue;
    const View* view = evidence.view(rank);
    const auto is_same = [&](const Wait& wait) {
      return wait.lane == own.lane && wait.call.number != 0;
    };
    if (view != nullptr && std::ranges::any_of(view->waits, is_same)) return false;
  }
  return true;
}

Failure timeout_of(const Blame& blame, Duration timeout, const std::string& what) {
  // The word "timeout", between spaces, is what PyTorch's own tests look for.
  return {
      blame.cause,
      concat(blame.summary, ": timeout after ", seconds_text(timeout), " in ", what, blame.details),
      blame.ranks};
}

std::vector<int> dead_ranks(const Evidence& evidence) {
  std::vector<int> ranks;
  for (int rank = 0; rank < evidence.roster.size(); ++rank) {
    const Departure* departure = evidence.departure(rank);
    if (departure != nullptr && !departure->farewell && evidence.has_witness(rank))
      ranks.push_back(rank);
  }
  return ranks;
}

// Returns a line about a message that an unmatched receive would take but for its tag, or nothing.
std::string describe_other_tag(GroupState& group, PendingCall& call) {
  if (!call.is_receive() || call.envelope->serial == 0) return {};
  Envelope other(call.transfers, {}, call.envelope->rank, Envelope::kAnyTag);
  if (!group.channels.matcher().look(other)) return {};
  return concat("\nA message with tag ", other.tag, " has come from rank ",
                group.roster.global(other.rank), ", but this call takes only tag ",
                call.envelope->tag, '.');
}

// Logs a warning if `is_due`. One rank warns of a cycle, and it does so as soon as
// the cycle is found, even if no warning is due yet.
void warn_if_due(const Log& log, const Blame& blame, bool is_due, PendingCall::Notes& notes,
                 const std::string& what) {
  const Duration waited = Clock::now() - notes.since;
  if (blame.cause == Cause::deadlock && waited >= kFirstQuery) {
    const bool is_new = !std::exchange(notes.warned_of_cycle, true);
    is_due = (is_due || is_new) && blame.is_speaker;
  }
  if (!is_due) return;
  log.warn(blame.summary, ": still waiting after ", seconds_text(waited), " in ", what,
           blame.details);
}

}  // namespace

bool has_timed_out(const PendingCall& call, const PendingCall::Notes& notes, Instant now) {
  if (call.envelope == nullptr) return now - notes.since >= call.timeout;
  return call.is_waited_for() && now - notes.waited_since >= call.timeout;
}

bool is_due_a_warning(const PendingCall& call, const PendingCall::Notes& notes, Instant now) {
  const bool matters = call.envelope == nullptr || call.is_waited_for() || call.has_callback;
  return matters && now - notes.since >= notes.next_warning;
}

void fail_call(Watch& watch, WatchedGroup& group, const PendingCall& call, Failure failure) {
  // A call that has left its turn counts as finished in the journal, so the failure must name it.
  if (call.has_left_turn) failure.first_failed[index_of(call.lane)] = call.record.number;
  watch.fail(group.state, std::move(failure));
}

void learn(Watch& watch, WatchedGroup& group, const Evidence& evidence) {
  for (int rank = 0; rank < group.roster.size(); ++rank) {
    const ProcessId process = group.roster[rank].process.id;
    if (const View* view = evidence.view(rank)) {
      group.lost.erase(process);
      if (view->failure) watch.accept(group.state, *view->failure);
    }
    if (evidence.has_answered(process) || watch.connections().is_connected(process)) continue;
    // A process counts as lost if another member has lost it, or if it both refuses connections and
    // has not answered: a refusal alone may come from a firewall. A farewell that another member
    // reports lacks the count of frames sent to this rank, so it is taken only for a drained rank.
    const Departure* departure = evidence.departure(rank);
    if ((departure != nullptr && !departure->farewell) || watch.is_refused_by(process)) {
      group.lost.insert(process);
    }
    if (departure != nullptr && departure->farewell && group.is_drained(rank)) {
      group.farewells.try_emplace(rank, WatchedGroup::Farewell{*departure->farewell});
    }
  }
  for (const Lane lane : {Lane::cpu, Lane::cuda}) {
    std::optional<Failure> failure = find_disagreement(evidence, lane);
    if (!failure || group.suspicion) continue;
    // The next query explains it better, with the calls that led up to it.
    watch.suspect(group.state, lane, failure->first_failed[index_of(lane)]);
    if (group.suspicion) group.suspicion->fallback = std::move(failure);
  }
}

void judge(Watch& watch, WatchedGroup& group, PendingCall& call, const Evidence& evidence,
           Urgency urgency) {
  if (!call.notes || call.notes->moves != call.transfers.moves || call.transfers.mismatch) return;
  if (group.suspicion || source_that_left(group, call)) return;
  const auto fail = [&](Failure failure) { fail_call(watch, group, call, std::move(failure)); };
  PendingCall::Notes& notes = *call.notes;
  const Instant now = Clock::now();
  const Roster& roster = group.roster;
  const Wait wait = group.wait_of(call, now);
  const std::string other_tag = describe_other_tag(group.state, call);
  if (auto failure = find_departed_rank(evidence, wait, drained_ranks(group, call))) {
    failure->message += other_tag;
    return fail(std::move(*failure));
  }

  Blame blame = find_blame(evidence, roster.rank, wait, roster.name);
  if (call.blocks_stream && call.is_receive()) blame.details += kSharedQueueAdvice;
  const std::string what = describe(wait, roster.name);
  blame.details += other_tag;
  // A manager whose other workers all wait for it could only wait for a dead one until its timeout.
  if (blame.has_only_gone && takes_any(call) && call.is_blocking) {
    if (auto failure = departure_failure(evidence, what, wait.lane, dead_ranks(evidence))) {
      return fail(std::move(*failure));
    }
  }
  if (blame.is_certain) return fail({blame.cause, blame.summary + blame.details, blame.ranks});
  if (urgency == Urgency::urgent) return;
  if (has_timed_out(call, notes, now)) return fail(timeout_of(blame, call.timeout, what));
  const bool is_due = is_due_a_warning(call, notes, now);
  if (is_due) notes.next_warning = 2 * (now - notes.since);
  warn_if_due(watch.settings().log, blame, is_due && speaks_for_all(evidence, wait), notes, what);
}

void judge_joining(Watch& watch, WatchedGroup& group, const WatchedGroup& parent,
                   const Evidence& evidence, Urgency urgency) {
  if (!group.joining || group.joining->meeting->error()) return;
  WatchedGroup::Joining& joining = *group.joining;
  const Instant now = Clock::now();
  const Wait wait = WatchedGroup::wait_of(joining, now);
  const std::string what = describe(wait, group.roster.name);
  std::vector<int> gone;
  for (const Wait::Target& target : wait.targets) {
    if (parent.lost.contains(target.process)) gone.push_back(parent.roster.rank_of(target.process));
  }
  if (auto failure = departure_failure(evidence, what, wait.lane, gone))
    return watch.fail(group.state, *failure);
  if (urgency == Urgency::urgent) return;

  Blame blame = find_blame(evidence, parent.roster.rank, wait, group.roster.name);
  blame.details += joining.meeting->describe_other_list();
  if (now - joining.notes.since < joining.timeout) {
    warn_if_due(watch.settings().log, blame, false, joining.notes, what);
  } else if (blame.ranks.empty()) {
    joining.meeting->expire();
  } else {
    watch.fail(group.state, timeout_of(blame, joining.timeout, what));
  }
}

}  // namespace sennit
