#include "record/snapshot.hpp"

#include <algorithm>
#include <cmath>

#include "watch/disagreement.hpp"

namespace sennit::record {
namespace {

constexpr std::size_t kCallsInView = 16;
constexpr double kLongWait = 1;  // second
constexpr double kLongestWait = 1e9;
// Records do not tell threads apart, so a rank that waits in one call is taken to make no other.
constexpr std::uint64_t kOneThread = 1;

Lane lane_of(const TimedCall& call) {
  return call.number == 0 ? Lane::envelopes : call.on_device ? Lane::cuda : Lane::cpu;
}

// Unlike a journal's hash, this one leaves out the earlier calls.
Record record_of(const TimedCall& call) {
  return {call.number, Journal::hash_after(0, call.signature()), call.signature(), {}};
}

}  // namespace

Snapshot::Snapshot(const Job& job, double time) : job_(job), time_(time) {
  for (const Recording& recording : job.recordings) {
    by_rank_.try_emplace(job.rank_of(recording), &recording);
    for (const GroupNote& group : recording.notes.groups) {
      if (group.id != 0) groups_[group.id].emplace_back(&recording, &group);
    }
  }
  for (const Recording& recording : job.recordings) {
    if (!is_silent(recording)) reports_[recording.notes.process] = report_of(recording);
  }
}

bool Snapshot::is_silent(const Recording& recording) const {
  return time_ != HUGE_VAL && !recording.has_left() &&
         recording.at(recording.last_sign) < time_ - kSilenceTime;
}

ProcessId Snapshot::process_of(int global_rank) const {
  const auto known = by_rank_.find(global_rank);
  return known != by_rank_.end() ? known->second->notes.process
                                 : mix(job_.world().id, static_cast<std::uint32_t>(global_rank));
}

Report Snapshot::report_of(const Recording& recording) const {
  const Notes& notes = recording.notes;
  Report report{notes.process, notes.host, notes.pid,     {}, {},
                notes.cut_off, LinkList{}, recording.pace};
  for (const ProcessId peer : notes.cut_off) {
    LinkReport& link = report.tcp.value().links.emplace_back();
    link.peer = peer;
    link.is_silent = true;
  }
  for (const GroupNote& group : notes.groups) {
    View& view = report.views.emplace_back();
    view.group = group.id;
    view.name = group.name;
    view.global_rank = group.global(group.rank);
    view.threads.any = kOneThread;
    view.progress.started = group.started;
  }
  // The notes may be a beat behind the calls, and both may be ahead of the snapshot's time.
  double active_at = -HUGE_VAL;  // when a later call last succeeded
  for (auto call = recording.calls.rbegin(); call != recording.calls.rend(); ++call) {
    const GroupNote* group = recording.group_of(*call);
    if (group == nullptr) continue;
    add_call(report.views[std::size_t(group - notes.groups.data())], recording, *call, active_at);
    const double ended = recording.at(call->began) + call->ended;
    if (call->state == TimedCall::State::done && ended <= time_)
      active_at = std::max(active_at, ended);
  }
  for (View& view : report.views) {
    for (std::vector<Record>& records : view.progress.records)
      std::ranges::sort(records, {}, &Record::number);
  }
  return report;
}

// Takes a group's calls from the latest back. While other calls succeed, this one holds nothing up:
// it may be a thread's that listens for messages.
void Snapshot::add_call(View& view, const Recording& recording, const TimedCall& call,
                        double active_at) const {
  const Lane lane = lane_of(call);
  const double began = recording.at(call.began);
  if (is_sequence(lane)) {
    std::uint64_t& started = view.progress.started[index_of(lane)];
    std::vector<Record>& records = view.progress.records[index_of(lane)];
    started = began > time_ ? std::min(started, call.number - 1) : std::max(started, call.number);
    if (began <= time_ && records.size() < kCallsInView) records.push_back(record_of(call));
  }
  const bool has_arrived = call.state != TimedCall::State::posted && began + call.arrived <= time_;
  const bool is_over = call.state == TimedCall::State::done && began + call.ended <= time_;
  if (began > time_ || is_over || (!has_arrived && !is_sequence(lane))) return;
  const double since = std::max(active_at, has_arrived ? began + call.arrived : began);
  const double until =
      call.is_pending() && time_ != HUGE_VAL ? time_ : std::min(time_, began + call.ended);
  Wait& wait = view.waits.emplace_back();
  wait.call = record_of(call);
  wait.lane = lane;
  wait.milliseconds =
      static_cast<std::uint64_t>(1e3 * std::clamp(until - since, 0.0, kLongestWait));
  wait.thread = has_arrived ? kOneThread : 0;
  if (call.is_pending()) wait.site = recording.group_of(call)->site;
  if (call.awaited >= 0) wait.targets.push_back({process_of(call.awaited), call.awaited});
}

Roster Snapshot::roster_of(const GroupNote& group) const {
  Roster roster{group.name, group.rank, group.global_ranks,
                std::make_shared<MemberTable>(group.size)};
  std::vector<const Recording*> members(static_cast<std::size_t>(group.size));
  if (const auto known = groups_.find(group.id); known != groups_.end()) {
    for (const auto& [recording, note] : known->second) {
      if (roster.has(note->rank)) members[std::size_t(note->rank)] = recording;
    }
  }
  for (int rank = 0; const Recording* recording : members) {
    const auto known = by_rank_.find(group.global(rank));
    if (recording == nullptr && known != by_rank_.end()) recording = known->second;
    MemberInfo member;
    member.nonce = group.id;
    member.process.id =
        recording != nullptr ? recording->notes.process : process_of(group.global(rank));
    member.process.host = recording != nullptr ? recording->notes.host : "unknown";
    member.process.pid = recording != nullptr ? recording->notes.pid : 0;
    roster.table->set(rank++, std::move(member));
  }
  return roster;
}

std::optional<Snapshot::HoldUp> Snapshot::find_hold_up(const Recording* waiter) const {
  std::function<std::optional<HoldUp>()> explain_longest = [] { return std::nullopt; };
  double longest = kLongWait;
  for (const Recording& recording : job_.recordings) {
    const auto report = reports_.find(recording.notes.process);
    if ((waiter != nullptr && &recording != waiter) || report == reports_.end()) continue;
    for (std::size_t index = 0; index < recording.notes.groups.size(); ++index) {
      const GroupNote& group = recording.notes.groups[index];
      const std::int64_t stopped = group.joined != 0 ? group.joined : group.left;
      const bool is_joining = stopped == 0 || recording.at(stopped) >= time_;
      if (is_joining && time_ - recording.at(group.began) > longest) {
        longest = time_ - recording.at(group.began);
        explain_longest = [&] { return explain_joining(recording, group); };
      }
      for (const Wait& wait : report->second.views[index].waits) {
        if (waiter != nullptr && wait.thread == 0) continue;
        if (1e-3 * static_cast<double>(wait.milliseconds) <= longest) continue;
        longest = 1e-3 * static_cast<double>(wait.milliseconds);
        explain_longest = [&] { return explain(recording, group, wait); };
      }
    }
  }
  return explain_longest();
}

std::optional<Snapshot::HoldUp> Snapshot::explain(const Recording& waiter, const GroupNote& group,
                                                  const Wait& wait) const {
  const Roster roster = roster_of(group);
  // A rank whose record is lost is never blamed: it is taken to have made every call.
  Reports reports = reports_;
  const std::vector<int> unrecorded = job_.unrecorded();
  for (const int rank : unrecorded) {
    Report& report = reports[process_of(rank)];
    View& view = report.views.emplace_back();
    view.group = group.id;
    view.progress.started.fill(UINT64_MAX);
  }
  Blame blame = find_blame(Evidence(roster, reports), group.rank, wait, group.name);
  const auto is_unrecorded = [&](int rank) { return std::ranges::binary_search(unrecorded, rank); };
  // If every rank had made the call and no host was cut off, its data may simply have been moving.
  const auto has_cut_off = [](const Recording& one) { return !one.notes.cut_off.empty(); };
  if (std::ranges::any_of(blame.ranks, is_unrecorded) ||
      (blame.cause == Cause::unreachable && std::ranges::none_of(job_.recordings, has_cut_off))) {
    return std::nullopt;
  }
  // A call that waits for no peer may be one that the last beat came too early to describe.
  if (wait.targets.empty() && !wait.call.signature.on_device &&
      blame.ranks == std::vector{job_.rank_of(waiter)}) {
    return std::nullopt;
  }
  return HoldUp{std::move(blame), 1e-3 * static_cast<double>(wait.milliseconds),
                describe(wait, group.name)};
}

// A process starts its record as it starts to join, so here a rank without one is absent too.
std::optional<Snapshot::HoldUp> Snapshot::explain_joining(const Recording& waiter,
                                                          const GroupNote& group) const {
  std::vector<int> absent;
  for (int rank = 0; rank < group.size; ++rank) {
    const auto known = by_rank_.find(group.global(rank));
    const auto is_same = [&](const GroupNote& other) {
      return other.name == group.name && other.size == group.size &&
             known->second->at(other.began) <= time_;
    };
    const bool is_absent = known != by_rank_.end()
                               ? std::ranges::none_of(known->second->notes.groups, is_same)
                               : job_.world().id == 0;
    if (is_absent) absent.push_back(group.global(rank));
  }
  if (absent.empty()) return std::nullopt;
  std::ranges::sort(absent);
  return HoldUp{{Cause::late,
                 absent,
                 concat(rank_list(absent), absent.size() == 1 ? " has" : " have", " not joined"),
                 {}},
                time_ - waiter.at(group.began),
                concat("joining group ", in_quotes(group.name))};
}

std::optional<Failure> Snapshot::find_disagreement() const {
  for (const auto& [id, members] : groups_) {
    if (members.size() < 2) continue;
    const Roster roster = roster_of(*members.front().second);
    const Evidence evidence(roster, reports_);
    for (const Lane lane : {Lane::cpu, Lane::cuda}) {
      if (auto failure = sennit::find_disagreement(evidence, lane)) return failure;
    }
  }
  return std::nullopt;
}

Slowness Snapshot::find_slowness() const {
  const Roster roster = roster_of(job_.world());
  return sennit::find_slowness(Evidence(roster, reports_));
}

}  // namespace sennit::record
