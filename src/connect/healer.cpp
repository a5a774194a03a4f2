#include "connect/healer.hpp"

#include <algorithm>

#include "connect/connector.hpp"

namespace sennit {
namespace {

using FaultKind = network::Fault::Kind;

constexpr Duration kLookPeriod = 250ms;
constexpr Duration kFirstMendingPause = 10ms;
constexpr Duration kLongestMendingPause = 1s;
// How long a peer that may have gone gets to answer on another path, or to dial in itself. With the
// job query that follows, this must leave a death named within a second.
constexpr Duration kGoneGrace = 300ms;
// A new connection that carries nothing counts as working once it has lasted this long.
constexpr Duration kProvenAfter = 2s;

}  // namespace

Healer::Healer(Timers& timers, Connector& connector, Router& router, const Settings& settings)
    : connector_(connector),
      router_(router),
      settings_(settings),
      rdma_(router.arena(), settings),
      routine_timer_(timers, [this] { look_at_all(); }),
      urgent_timer_(timers, [this] { look_at_urgent(); }) {}

void Healer::look_after(Key key, network::Session& session) {
  if (Entry& old = entries_[key]; old.session_id != session.id) {
    rdma_.abandon(old.rdma);
    entries_.erase(key);
  }
  Entry& entry = entries_[key];
  entry.session_id = session.id;
  entry.is_owed = true;
  entry.last_used = Clock::now();
  session.on_change = [this, key] { look_soon(key); };
  if (session.current_path().is_tcp()) note_use();
  if (entry.broken_since || session.sockets().size() > 1 ||
      (key.second == Purpose::data && rdma_.is_wanted()))
    look_soon(key);
}

void Healer::look_soon(Key key) noexcept try {
  urgent_.emplace(key.first, std::min(key.second, Purpose::data));
  urgent_timer_.fire_within(0s);
} catch (const std::bad_alloc& error) {
  log_exception(error);  // the next routine look finds what has happened
}

void Healer::note_use() {
  is_used_ = true;
  // A path may have failed while the process was idle.
  if (!routine_timer_.is_set() && !entries_.empty()) routine_timer_.fire_within(0s);
}

void Healer::look_at_urgent() {
  for (const Key& key : std::exchange(urgent_, {})) {
    if (look_at(key, false)) routine_timer_.fire_within(kLookPeriod);
  }
}

void Healer::look_at_all() {
  bool goes_on = std::exchange(is_used_, false);
  // A link that no call waits for is not read, so its acknowledgements and resets are found here.
  if (goes_on) router_.engine().catch_up();
  std::size_t extra = 0;
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const Key key = entry->first;
    goes_on |= look_at(key, true);
    const network::Session* session = connector_.session(key);
    if (session != nullptr) extra += std::max<std::size_t>(session->sockets().size(), 1) - 1;
    entry = entries_.upper_bound(key);
  }
  extra_connections_ = extra;
  if (goes_on) routine_timer_.fire_within(kLookPeriod);
}

bool Healer::is_awaited(Key key) const {
  if (key.second == Purpose::watch) return false;
  const Peer& peer = router_.link_to(key.first)->peer();
  return peer.needs_reading() || peer.has_senders() || peer.awaits_delivery();
}

// Returns true if the session needs another look, even if the process is idle.
bool Healer::look_at(Key key, bool is_routine) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return false;
  Entry& entry = found->second;
  network::Session* session = connector_.session(key);
  if (session == nullptr || session->id != entry.session_id) {
    rdma_.abandon(entry.rdma);
    entries_.erase(found);
    return false;
  }
  const Instant now = Clock::now();
  const std::uint64_t traffic = session->sent() + session->received();
  const bool is_used = std::exchange(entry.traffic, traffic) != traffic || is_awaited(key);
  if (is_used) entry.last_used = now;
  if (is_routine && (is_used || entry.is_owed || entry.broken_since)) {
    entry.is_owed = session->check_connections();
  }
  entry.is_owed |= !is_routine && session->current_path().is_tcp();
  if (!session->paths().front().path.is_tcp() && session->is_sound()) {
    entry.broken_since.reset();
    entry.is_cut = false;
    return false;
  }
  if (!entry.peer && (session->last_failed() != nullptr || session->carries_bulk())) {
    if (const ProcessInfo* known = connector_.find_process(key.first)) entry.peer = *known;
  }
  report_changes(key, entry, *session);
  const std::uint64_t arrivals = session->received() + session->acknowledged();
  if (entry.broken_since && std::exchange(entry.arrivals, arrivals) != arrivals) {
    entry.broken_since.reset();
  }
  if (!session->is_sound()) {
    if (!std::exchange(entry.is_cut, true)) entry.lost_at = now;
    if (!entry.broken_since) {
      entry.broken_since = now;
      entry.arrivals = arrivals;
      entry.backoff = {};
    }
    return mend(key, entry, *session);
  }
  if (std::exchange(entry.is_cut, false)) connector_.stop_dialling(key);
  entry.is_frozen = false;
  session->is_abandoned = false;
  if (key.second == Purpose::watch) connector_.report_condition(key.first);
  if (now - session->primary()->made_at > kProvenAfter) entry.broken_since.reset();
  if (key.second == Purpose::data) {
    add_rdma(key.first, entry, *session);
    add_path(key, entry, *session);
  } else {
    probe_host(entry, key.first);
  }
  return entry.is_owed || entry.broken_since;
}

// Dials a session that has no sound connection. Returns true while that is worth going on with.
bool Healer::mend(Key key, Entry& entry, network::Session& session) {
  const Instant now = Clock::now();
  const std::optional<Connector::Round> round = connector_.round(key);
  const bool is_dialling = round && round->last_start;
  if (round && (!is_dialling || std::ranges::any_of(round->attempts, &Attempt::connected))) {
    entry.is_frozen = std::ranges::any_of(round->attempts, &Attempt::is_unanswered) &&
                      std::ranges::none_of(round->attempts, &Attempt::identified);
  }
  const bool is_needed =
      key.second == Purpose::watch || is_awaited(key) || session.acknowledged() < session.sent();
  const bool was_closed = session.last_failed()->fault.kind == FaultKind::closed;
  // A link that was closed, and has nothing to carry, is not worth a dial at the end of each job.
  session.is_abandoned |=
      (was_closed && (!is_needed || !entry.peer)) || has_gone(key, entry, session);
  const bool is_overdue = time_broken(key) > settings_.unreachable_after;
  // A firewall's resets can pass for a death. So an abandoned session is kept while a group has its
  // peer, and loses nothing if that comes back. Only a control connection that was closed ends.
  const bool is_unwanted =
      (session.is_abandoned || is_overdue) && connector_.find_process(key.first) == nullptr;
  if (is_unwanted || (session.is_abandoned && was_closed && key.second == Purpose::watch)) {
    connector_.end_session(key, "it has gone");
    return false;
  }
  if (key.second == Purpose::watch) connector_.report_condition(key.first);
  // From here on, the watch dials if a call waits. Time without attempts is no outage.
  if (session.is_abandoned && (was_closed || !is_needed)) {
    entry.broken_since.reset();
    return false;
  }
  if (entry.peer && !is_dialling && now >= entry.backoff.next) {
    entry.backoff.note_try(kFirstMendingPause, kLongestMendingPause);
    connector_.dial(*entry.peer, key.second);
  }
  if (is_overdue) return false;
  // The next look may be due before a routine one.
  routine_timer_.fire_within(
      std::clamp<Duration>(now - entry.lost_at, kFirstMendingPause, kLookPeriod) / 2);
  return true;
}

// A connection that breaks is no death. The evidence for one is that the process's socket was
// closed, or that nothing listens where the process did, and that it answers on no other path.
bool Healer::has_gone(Key key, const Entry& entry, const network::Session& session) const {
  const Instant now = Clock::now();
  const network::Session::PathHistory& last = *session.last_failed();
  const FaultKind kind = last.fault.kind;
  const bool is_past_grace = now - entry.lost_at >= kGoneGrace;
  if (!entry.peer) return kind == FaultKind::reset && is_past_grace;
  const std::optional<Connector::Round> round = connector_.round(key);
  // Whatever answered and is not the peer may have taken its port.
  const auto may_be_peer = [](const Attempt& one) { return one.identified || one.is_unanswered(); };
  if (!round || std::ranges::any_of(round->attempts, may_be_peer)) return false;
  // A firewall may always have refused this end, and let the other dial.
  bool is_refused = false;
  bool is_newly_refused = false;
  for (const Attempt& attempt : round->attempts) {
    if (!attempt.refused) continue;
    const Ip remote = attempt.route ? attempt.route->to.ip : Ip{};
    is_refused |= session.has_used(remote);
    is_newly_refused |= attempt.is_local() || has_answered_at(*entry.peer, remote);
  }
  const bool is_certain = kind == FaultKind::closed && (is_refused || is_newly_refused);
  const bool is_likely =
      is_newly_refused || kind == FaultKind::closed || (is_refused && kind == FaultKind::reset);
  if (round->last_start) return is_likely && now - *round->last_start >= kGoneGrace;
  return is_certain || (is_likely && is_past_grace);
}

bool Healer::has_answered_at(const ProcessInfo& peer, const Ip& remote) const {
  const auto probed = answering_.find(peer.network);
  if (probed != answering_.end() && probed->second.contains(remote.bytes)) return true;
  return std::ranges::any_of(std::array{Purpose::watch, Purpose::data}, [&](Purpose purpose) {
    const network::Session* session = connector_.session({peer.id, purpose});
    return session != nullptr && std::ranges::any_of(session->paths(), [&](const auto& used) {
             return used.was_dialled && used.path.remote == remote;
           });
  });
}

Duration Healer::time_broken(Key key) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return 0s;
  const std::optional<Instant>& since = entry->second.broken_since;
  return since ? Clock::now() - *since : 0s;
}

Duration Healer::silence(Key key) const {
  const network::Session* session = connector_.session(key);
  const auto entry = entries_.find(key);
  if (session == nullptr || entry == entries_.end() || entry->second.is_frozen) return 0s;
  Duration unanswered = session->sockets().empty() ? 0s : kForever;
  for (const auto& one : session->sockets()) unanswered = std::min(unanswered, one->silence());
  return std::max(unanswered, time_broken(key));
}

std::optional<Outage> Healer::outage(ProcessId peer) const {
  const Key key = std::max(Key{peer, Purpose::watch}, Key{peer, Purpose::data},
                           [this](Key one, Key other) { return silence(one) < silence(other); });
  const Duration length = silence(key);
  const auto is_frozen = [&](Purpose purpose) {
    const auto entry = entries_.find({peer, purpose});
    return entry != entries_.end() && entry->second.is_frozen;
  };
  if (length == 0s || is_frozen(Purpose::watch) || is_frozen(Purpose::data)) return std::nullopt;
  const network::Session& session = *connector_.session(key);
  const network::Session::PathHistory* last = session.last_failed();
  const bool is_silent =
      last == nullptr || (session.primary() != nullptr && session.primary()->silence() > 0s);
  Outage outage{length, "\nIts host acknowledges nothing: it is down, or the network to it is."};
  if (!is_silent) {
    outage.details =
        concat("\nIts connection through ", connector_.self().interface_with(last->path.own),
               " broke (", describe(last->fault), "), and no new one has carried data.");
  }
  const std::optional<Connector::Round> round = connector_.round(key);
  const std::optional<ProcessInfo>& known = entries_.at(key).peer;
  if (round && known) outage.details += describe_attempts(*known, round->attempts);
  return outage;
}

}  // namespace sennit
