#include "watch/watch.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/limits.hpp"
#include "runtime/thread.hpp"
#include "watch/departed_rank.hpp"
#include "watch/disagreement.hpp"

namespace sennit {
namespace {

// After this many ticks with nothing happening the watch stops ticking, so that an idle process
// uses no processor time.
constexpr int kTicksBeforeSleep = 20;

// The watch ticks this often while a group that has not yet failed is hurried.
constexpr Duration kHurriedTickPeriod = 2ms;

// A tick holds the lock for longer with each pending call. The pause before the next tick grows by
// this much for each, which bounds the watch's share of the lock.
constexpr Duration kRestPerCall = 1us;

// Probing for longer than this for a rank that has left looks like a loop that will never end.
constexpr Duration kVainPollingTime = 1s;

constexpr std::size_t kClosedGroupsKept = 32;
constexpr std::size_t kCallsInFarewell = 8;
constexpr int kMostSpeakers = 4;
constexpr std::size_t kMostUnsent = 1024;

// A peer whose host has owed an acknowledgement for this long is reported as cut off, not frozen: a
// frozen process's kernel would still acknowledge.
constexpr Duration kCutOffSilence = 500ms;

std::uint64_t frames_sent_to(const WatchedGroup& group, int rank) {
  const GroupChannels::PeerChannels* other = group.state.channels.find(rank);
  return other != nullptr ? other->frames_sent() : 0;
}

}  // namespace

Watch::Watch(Timers& timers, Connections& connections, Router& router, const Settings& settings)
    : connections_(connections),
      router_(router),
      settings_(settings),
      urgent_query_(timers, connections, *this, Urgency::urgent),
      routine_query_(timers, connections, *this, Urgency::routine),
      hang_detector_(*this),
      tick_timer_(timers, [this] { tick(); }),
      local_error_timer_(timers, [this] { report_local_errors(); }) {
  connections.serve(Topic::watch, *this);
  router.on_stall = [this](ProcessId peer) {
    try {
      send_notice(connections_, peer, notice::Drain{});
    } catch (const std::bad_alloc& error) {
      log_exception(error);  // a later probe also makes the peer drain its links
    }
  };
  router.on_local_error = [this](ProcessId peer, const std::string& reason) {
    local_errors_.try_emplace(peer, reason);
    local_error_timer_.fire_within(0s);
  };
}

WatchedGroup& Watch::add(GroupState& state) {
  return groups_.try_emplace(state.channels.group_handle(), state).first->second;
}

void Watch::joining(WatchedGroup& group, Rendezvous& meeting, Duration timeout) {
  group.joining = {&meeting, timeout, this_thread(), hang_detector_.new_notes(Clock::now())};
  on_change();
  keep_ticking();
}

WatchedGroup* Watch::find(std::uint32_t group_handle) {
  const auto entry = groups_.find(group_handle);
  return entry == groups_.end() ? nullptr : &entry->second;
}

void Watch::joined(GroupState& state) {
  state.is_joined = true;
  keep_memory_reserve();
  has_last_error_ = false;
  if (WatchedGroup* group = find(state)) {
    group->joining.reset();
    std::erase_if(group->lost, [&](ProcessId id) { return state.roster.rank_of(id) < 0; });
  }
  on_change();
  spread_failure(state, 0);
}

CallProgress Watch::last_progress(const WatchedGroup& group) const {
  CallProgress progress = group.progress(kCallsInFarewell);
  progress.last_error = last_error();
  return progress;
}

void Watch::say_farewell(WatchedGroup& group) {
  if (std::exchange(group.said_farewell, true)) return;
  for (const ProcessId peer : connections_.connected_peers()) {
    if (const int rank = group.roster.rank_of(peer); rank >= 0) say_farewell(group, rank);
  }
}

void Watch::say_farewell(const WatchedGroup& group, int rank) {
  const Roster& roster = group.roster;
  send_or_dial(roster[rank].process,
               notice::Farewell{roster[rank].group_handle, roster.rank, frames_sent_to(group, rank),
                                last_progress(group)});
}

void Watch::remove(const GroupState& state) {
  if (find(state) == nullptr) return;
  on_change();
  const auto entry = groups_.extract(state.channels.group_handle());
  on_change();
  WatchedGroup& group = entry.mapped();
  say_farewell(group);
  warn_of_unseen_disagreement(group);
  ClosedGroup closed_group{group.state.channels.group_handle(), last_progress(group), {}};
  for (const int rank : group.state.channels.ranks_in_use()) {
    if (const std::uint64_t frames = frames_sent_to(group, rank))
      closed_group.frames[rank] = frames;
  }
  closed_groups_.push_back(std::move(closed_group));
  if (closed_groups_.size() > kClosedGroupsKept) closed_groups_.pop_front();
  router_.tidy();
}

// Logs a disagreement that no caller has been given as an error. A rank that only sent in its last
// call has no later call that could raise it.
void Watch::warn_of_unseen_disagreement(const WatchedGroup& group) const {
  std::optional<Failure> unseen;
  if (group.state.failure) {
    // Every member knows of a failure, so in a large group the first few speak for all.
    const bool speaks = group.roster.rank < kMostSpeakers;
    if (speaks && group.errors_before_failure == errors_given_) unseen = group.state.failure;
  } else if (const auto& doubt = group.suspicion) {
    Reports reports;
    reports[connections_.self().id].views = {group.view(Clock::now())};
    unseen = find_disagreement(Evidence(group.roster, reports), doubt->lane);
    if (!unseen) unseen = doubt->fallback;
    if (!unseen) unseen = unexplained_disagreement(group.state, doubt->lane, doubt->number);
  }
  if (unseen && unseen->cause == Cause::disagreement) settings_.log.warn(unseen->message);
}

void Watch::note_error_raised(const Failure& failure) {
  ++errors_given_;
  last_error_ = failure;
  has_last_error_ = true;
}

std::optional<Failure> Watch::last_error() const {
  return has_last_error_ ? std::optional(last_error_) : std::nullopt;
}

void Watch::keep_ticking() {
  active_ = true;
  tick_timer_.fire_within(kTickPeriod);
}

void Watch::tick() {
  router_.engine().catch_up();
  router_.tidy();
  for (auto& [group_handle, group] : groups_) {
    if (group.joining) {
      active_ = true;
      hang_detector_.examine_joining(group, *group.joining);
    }
    if (!group.state.is_joined) continue;
    announce_if_quiet(group);
    active_ |= !group.state.pending.empty() || group.suspicion.has_value();
    hang_detector_.examine(group);
  }
  urgent_query_.consider();
  routine_query_.consider();
  on_tick();
  const bool hurries = std::ranges::any_of(groups_, [now = Clock::now()](const auto& entry) {
    return entry.second.is_hurried(now) && !entry.second.state.failure;
  });
  quiet_ticks_ = std::exchange(active_, false) || hurries ? 0 : quiet_ticks_ + 1;
  if (quiet_ticks_ < kTicksBeforeSleep) {
    tick_timer_.fire_within((hurries ? kHurriedTickPeriod : kTickPeriod) +
                            router_.engine().pending_calls() * kRestPerCall);
  }
}

// Probes the two neighbouring ranks if this rank has started no call for a whole tick, once for
// each such call. Ranks that disagree may never send each other a frame, so labels cannot catch
// every disagreement. Neighbours are enough: if any two ranks disagree, so do two adjacent ones.
void Watch::announce_if_quiet(WatchedGroup& group) {
  for (std::size_t i = 0; i < kSequences; ++i) {
    const std::uint64_t latest = group.state.journals[i].started();
    if (std::exchange(group.seen[i], latest) != latest) continue;
    if (std::exchange(group.announced[i], latest) == latest) continue;
    for (const int rank : std::set{group.roster.ahead(1), group.roster.ahead(-1)}) {
      probe(group, rank, static_cast<Lane>(i));
    }
  }
}

void Watch::probe(WatchedGroup& group, int rank, Lane lane, bool is_blocked) {
  const Roster& roster = group.roster;
  if (rank == roster.rank || group.has_gone(rank)) return;
  const Journal& journal = group.state.journals[is_sequence(lane) ? index_of(lane) : 0];
  const Record* latest = journal.find(journal.started());
  send_or_dial(
      roster[rank].process,
      notice::Probe{roster[rank].group_handle, group.state.channels.group_handle(), roster.rank,
                    rank, is_sequence(lane) ? lane : Lane::cpu,
                    latest != nullptr ? *latest : Record{}, is_blocked && changes_.empty()});
}

void Watch::send_or_dial(const ProcessInfo& peer, const Notice& notice) {
  if (send_notice(connections_, peer.id, notice)) return;
  if (unsent_.size() >= kMostUnsent) unsent_.clear();
  unsent_[peer.id] = notice;
  connections_.dial(peer, Purpose::watch);
}

bool Watch::is_refused_by(ProcessId process) const {
  const DialFailure* failure = connections_.failure(process, Purpose::watch);
  return failure != nullptr && failure->process_gone;
}

bool Watch::may_have_lost(const GroupState& state, int source) {
  WatchedGroup* group = find(state);
  const Roster& roster = state.roster;
  if (group == nullptr || roster.size() == 1) return false;
  bool has_lost = false;
  for (int distance = 1; distance < (source < 0 ? roster.size() : 2); ++distance) {
    const int rank = source < 0 ? roster.ahead(distance) : source;
    if (group->farewells.contains(rank)) continue;
    if (!group->has_gone(rank) && !is_refused_by(roster[rank].process.id)) {
      connections_.dial(roster[rank].process, Purpose::watch);
      return false;
    }
    has_lost = true;
  }
  if (has_lost) return true;
  const Instant now = Clock::now();
  if (now - group->first_vain_poll.value_or(now) > kVainPollingTime) {
    group->first_vain_poll = Instant::max();
    settings_.log.warn("rank ", roster.global(roster.rank),
                       " keeps probing for a message in group ", in_quotes(roster.name), ", but ",
                       source < 0 ? "every other rank" : roster.introduce(source), " has left it.");
  }
  if (!group->first_vain_poll) group->first_vain_poll = now;
  return false;
}

void Watch::suspect(const GroupState& state, Lane lane, std::uint64_t number) {
  WatchedGroup* group = find(state);
  if (group == nullptr || group->suspicion || state.has_failed(lane, number)) return;
  group->suspicion = {lane, number, Clock::now()};
  keep_ticking();
  dispute(*group, lane, number, 0);
}

void Watch::dispute(WatchedGroup& group, Lane lane, std::uint64_t number, ProcessId from) {
  std::uint64_t& earliest = group.disputed[index_of(lane)];
  if (number == 0 || (earliest != 0 && earliest <= number)) return;
  earliest = number;
  tell_neighbours(group.roster, from,
                  [&](std::uint32_t handle) { return notice::Dispute{handle, lane, number}; });
}

void Watch::compare(WatchedGroup& group, Lane lane, const Record& theirs) {
  const Record* own = group.state.journals[index_of(lane)].find(theirs.number);
  if (own != nullptr && own->hash != theirs.hash) suspect(group.state, lane, theirs.number);
}

void Watch::fail(GroupState& state, Failure failure) {
  for (std::size_t i = 0; i < kSequences; ++i) {
    const std::uint64_t unfinished = state.journals[i].finished() + 1;
    std::uint64_t& first = failure.first_failed[i];
    first = first == 0 ? unfinished : std::min(first, unfinished);
  }
  failure.while_joining = !state.is_joined;
  accept(state, failure);
}

// Fails every group that includes a peer whose link has lost frames, since the frames may have
// belonged to any of them.
void Watch::report_local_errors() {
  for (const auto& [peer, reason] : local_errors_) {
    for (auto& [group_handle, group] : groups_) {
      if (group.roster.rank_of(peer) >= 0) fail(group.state, group.state.own_failure(reason));
    }
  }
  local_errors_.clear();
}

void Watch::accept(GroupState& state, const Failure& failure, ProcessId from) {
  // The group keeps its first failure's cause. A later failure can only extend it to earlier calls.
  bool is_news = !state.failure;
  WatchedGroup* group = find(state);
  if (is_news && group != nullptr) group->errors_before_failure = errors_given_;
  Failure& known = is_news ? state.failure.emplace(failure) : *state.failure;
  for (std::size_t i = 0; i < kSequences; ++i) {
    is_news |= failure.first_failed[i] < known.first_failed[i];
    known.first_failed[i] = std::min(known.first_failed[i], failure.first_failed[i]);
  }
  is_news |= failure.while_joining && !std::exchange(known.while_joining, true);
  if (!is_news) return;
  on_change();
  // The other members are told before any local call ends, since its caller may end the process.
  if (group != nullptr && group->joining && known.while_joining) {
    group->joining->meeting->abandon(known.error());
  }
  spread_failure(state, from);
  state.owner.end_failed_calls();
}

void Watch::spread_failure(const GroupState& state, ProcessId except) {
  if (!state.failure) return;
  tell_neighbours(state.roster, except,
                  [&](std::uint32_t handle) { return notice::Failed{handle, *state.failure}; });
}

void Watch::tell_neighbours(const Roster& roster, ProcessId except,
                            const std::function<Notice(std::uint32_t)>& make) {
  for (const ProcessId peer : connections_.connected_peers()) {
    const int rank = roster.rank_of(peer);
    if (rank >= 0 && peer != except)
      send_notice(connections_, peer, make(roster[rank].group_handle));
  }
}

Report Watch::report(Urgency urgency) const {
  const ProcessInfo& self = connections_.self();
  Report report{self.id, self.host, self.pid, {}, last_error(), cut_off_peers()};
  report.tcp = list_links(connections_.link_reports(), job_size());
  if (urgency == Urgency::routine) report.pace = own_pace();
  const Instant now = Clock::now();
  for (const auto& [group_handle, group] : groups_) report.views.push_back(group.view(now));
  return report;
}

std::vector<ProcessId> Watch::cut_off_peers() const {
  std::vector<ProcessId> peers;
  for (const ProcessId peer : connections_.connected_peers()) {
    if (connections_.silence(peer) > kCutOffSilence) peers.push_back(peer);
  }
  return peers;
}

void Watch::ask_for_reports(std::function<void(const Reports&)> use) {
  use_reports_ = std::move(use);
  routine_query_.consider();
}

std::vector<Concern> Watch::concerns(Urgency urgency) {
  std::vector<Concern> found;
  if (urgency == Urgency::routine && use_reports_) {
    found.push_back({connections_.self().id, 0, true, [this](const Reports* reports) {
                       if (reports != nullptr && use_reports_)
                         std::exchange(use_reports_, nullptr)(*reports);
                     }});
  }
  for (const auto& [group_handle, group] : groups_)
    hang_detector_.add_concerns(group, urgency, found);
  return found;
}

int Watch::job_size() const {
  int size = 1;
  for (const auto& [group_handle, group] : groups_) size = std::max(size, group.roster.size());
  return size;
}

void Watch::on_message(ProcessId from, std::string_view bytes) {
  auto notice = decode<Notice>(bytes);
  if (!notice) throw_malformed("a malformed notice");
  std::visit([this, from](auto& body) { this->receive(from, std::move(body)); }, *notice);
}

void Watch::on_connected(ProcessId peer) {
  for (auto& [group_handle, group] : groups_) group.lost.erase(peer);
  if (const auto unsent = unsent_.extract(peer)) send_notice(connections_, peer, unsent.mapped());
}

void Watch::on_lost(ProcessId peer) {
  on_loss(peer);
  for (auto& [group_handle, group] : groups_) {
    const Roster& roster = group.roster;
    const int rank = roster.rank_of(peer);
    if (rank >= 0 || !group.state.is_joined) group.lost.insert(peer);
    if (rank < 0 || group.farewells.contains(rank)) continue;
    // Either end may have ended the control connection for a reason of its own. So the peer is
    // dialled afresh, and a call gives up on it only if that fails too.
    connections_.dial(roster[rank].process, Purpose::watch);
    group.last_loss = Clock::now();
    tick_timer_.fire_within(kHurriedTickPeriod);
  }
  keep_ticking();
  urgent_query_.on_lost(peer);
  routine_query_.on_lost(peer);
}

const ProcessInfo* Watch::find_process(ProcessId id) const {
  for (const auto& [group_handle, group] : groups_) {
    if (const int rank = group.roster.rank_of(id); rank >= 0) return &group.roster[rank].process;
  }
  return nullptr;
}

// After an error this process waits for `waiter` to join it in a new group. If that rank is waiting
// here for a call that this process has given up making, neither could ever go on.
void Watch::release_if_recovering(WatchedGroup& group, int waiter) {
  const ProcessId process = group.roster[waiter].process.id;
  const auto has_waiter = [process](std::span<const MemberInfo> members) {
    return std::ranges::any_of(members, [&](const auto& one) { return one.process.id == process; });
  };
  const std::optional<Failure> error = last_error();
  if (!error || group.state.failure || !std::ranges::any_of(changes_, has_waiter)) return;
  for (const PendingCall& call : group.state.pending) {
    if (!call.is_dispensable()) return;
  }
  fail(group.state,
       secondary(*error, concat("After that error ", group.roster.introduce(group.roster.rank),
                                " began a change of members, and gave up group ",
                                in_quotes(group.roster.name), '.')));
}

void Watch::receive(ProcessId from, const notice::Probe& probe) {
  if (WatchedGroup* group = find(probe.group_handle)) {
    if (!group->roster.has(probe.rank) || !is_sequence(probe.lane)) return;
    if (group->said_farewell) return say_farewell(*group, probe.rank);
    // The sender may be waiting for room on a link that nobody here is polling.
    router_.engine().catch_up();
    if (probe.is_blocked) release_if_recovering(*group, probe.rank);
    if (group->state.failure) {
      send_notice(connections_, from, notice::Failed{probe.reply_handle, *group->state.failure});
    }
    if (probe.call.number != 0) group->last_probed[index_of(probe.lane)][probe.rank] = probe.call;
    return compare(*group, probe.lane, probe.call);
  }
  notice::Farewell farewell{probe.reply_handle, probe.own_rank, 0, {}};
  const auto closed_group =
      std::ranges::find(closed_groups_, probe.group_handle, &ClosedGroup::group_handle);
  if (closed_group != closed_groups_.end()) {
    farewell.progress = closed_group->progress;
    farewell.frames = closed_group->frames[probe.rank];
  } else {
    // The group closed too long ago to be on record. All that this member sent has long arrived, so
    // the farewell reports every call as finished.
    farewell.progress.started.fill(UINT64_MAX);
    farewell.progress.finished.fill(UINT64_MAX);
  }
  send_notice(connections_, from, farewell);
}

void Watch::receive(ProcessId /*from*/, notice::Farewell farewell) {
  // The departing member may be waiting for this process to read its last frames.
  router_.engine().catch_up();
  keep_ticking();
  WatchedGroup* group = find(farewell.group_handle);
  if (group == nullptr || !group->roster.has(farewell.rank)) return;
  for (std::size_t i = 0; i < kSequences; ++i) {
    for (const Record& call : farewell.progress.records[i]) {
      compare(*group, static_cast<Lane>(i), call);
    }
  }
  group->farewells.try_emplace(
      farewell.rank, WatchedGroup::Farewell{std::move(farewell.progress), farewell.frames});
}

void Watch::receive(ProcessId from, const notice::Failed& failed) {
  if (WatchedGroup* group = find(failed.group_handle)) accept(group->state, failed.failure, from);
}

void Watch::receive(ProcessId /*from*/, notice::Drain /*drain*/) { router_.engine().catch_up(); }

void Watch::receive(ProcessId from, const notice::Dispute& notice) {
  WatchedGroup* group = find(notice.group_handle);
  if (group != nullptr && is_sequence(notice.lane))
    dispute(*group, notice.lane, notice.number, from);
}

}  // namespace sennit
