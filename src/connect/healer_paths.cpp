// How the healer gives links further paths, takes lost ones back, and reports on them.
#include <algorithm>

#include "connect/connector.hpp"
#include "connect/healer.hpp"

namespace sennit {
namespace {

using PathHistory = network::Session::PathHistory;

// Paths are dialled only for a link that has been used within this time.
constexpr Duration kRecentUse = 1s;
// A path that has never worked probably never will, as with an address on a private bridge.
constexpr Duration kFirstPathPause = 250ms;
constexpr Duration kLongestPauseIfUsed = 2s;
constexpr Duration kLongestPauseIfUnused = 5min;
// Routes are looked up again this often: while a path is missing, and otherwise.
constexpr Duration kUrgentRouteLife = 1s;
constexpr Duration kRouteLife = 60s;
// A process that has long transfers with every rank fills its interfaces without further paths.
constexpr std::size_t kMostExtraConnections = 256;
constexpr std::size_t kMostProbedRoutes = 6;
constexpr Duration kWarningInterval = 60s;
// A link that has had no path for this long is reported as down.
constexpr Duration kDownAfter = 500ms;

std::size_t count_to(const network::Session& session, const Ip& remote) {
  return static_cast<std::size_t>(std::ranges::count_if(
      session.sockets(), [&](const auto& one) { return one->path.remote == remote; }));
}

void add_paths(LinkReport& report, const network::Session& session, const ProcessInfo& self) {
  report.paths.clear();
  for (const PathHistory& used : session.paths()) {
    const std::size_t count = session.count_on(used.path);
    PathReport& path = report.paths.emplace_back(PathReport{
        self.interface_with(used.path.own), used.path.remote.text(),
        static_cast<std::uint8_t>(count), used.bytes_sent, count == 0 ? describe(used.fault) : ""});
    for (const auto& connection : session.sockets()) {
      if (connection->path != used.path) continue;
      path.bytes_sent += connection->taken();
      if (connection->silence() > kDownAfter)
        path.fault = describe(network::Fault{network::Fault::Kind::silent});
    }
  }
}

}  // namespace

// All links through an interface meet its fault, and one warning speaks for them.
bool Healer::may_warn_of(const Ip& own, network::Fault::Kind kind) {
  const Instant now = Clock::now();
  const auto [entry, is_first] =
      warned_at_.try_emplace({connector_.self().interface_with(own), kind}, now);
  if (!is_first && now - entry->second < kWarningInterval) return false;
  entry->second = now;
  return true;
}

void Healer::report_changes(Key key, Entry& entry, const network::Session& session) {
  if (session.last_failed() == nullptr) return;
  const ProcessInfo& self = connector_.self();
  const Log& log = settings_.log;
  const auto who = [&entry] { return entry.peer ? entry.peer->host_and_pid() : "another process"; };
  const auto where = [&self](const network::Path& path) {
    return concat(self.interface_with(path.own), " (", path.own.text(), " here, ",
                  path.remote.text(), " there)");
  };
  for (const PathHistory& used : session.paths()) {
    PathState& state = entry.paths[used.path.remote.bytes];
    if (std::exchange(state.checksum_failures, used.checksum_failures) < used.checksum_failures &&
        may_warn_of(used.path.own, network::Fault::Kind::damaged)) {
      log.warn("data from ", who(), " was damaged on its way through ", where(used.path),
               ". It is sent again, and no result is affected. If this recurs, suspect that "
               "network's cards, cables and switches.");
    }
    const bool is_in_use = session.count_on(used.path) > 0;
    if (is_in_use && std::exchange(state.is_left, false)) {
      log.info("the path to ", who(), " through ", where(used.path), " works again");
    }
    if (is_in_use) {
      state.arrivals_at_loss.reset();
      state.was_outage = false;
    }
    if (is_in_use || !session.is_sound()) continue;
    // A path that was only reset is usually back at once, and one that was closed belongs to a
    // process that is ending. After an outage, all paths may be back.
    const bool is_replaced = session.primary()->made_at >= used.failed_at;
    const bool was_silent = used.fault.kind == network::Fault::Kind::silent;
    if (entry.broken_since && !is_replaced) state.was_outage = true;
    const bool is_lost = (was_silent && !state.was_outage) ||
                         (state.has_failed_dial && used.fault.kind != network::Fault::Kind::closed);
    // The path that takes over must have shown that it works.
    const std::uint64_t arrivals = session.received() + session.acknowledged();
    if (!state.arrivals_at_loss) state.arrivals_at_loss = arrivals;
    const bool is_proven = is_replaced || state.arrivals_at_loss != arrivals;
    if (!is_lost || !is_proven || std::exchange(state.is_left, true)) continue;
    const std::string text =
        concat("the path to ", who(), " through ", where(used.path),
               " has stopped working: ", describe(used.fault), ". Using ",
               self.interface_with(session.current_path().own), " until it works again.");
    if (may_warn_of(used.path.own, network::Fault::Kind::silent)) {
      log.warn(text);
    } else {
      log.info(text);
    }
  }
  if (std::exchange(entry.reconnections, session.reconnections()) < session.reconnections()) {
    log.info("connected again to ", who(), key.second == Purpose::watch ? " for the watch" : "",
             ", after a fault on ", self.interface_with(session.last_failed()->path.own), ": ",
             describe(session.last_failed()->fault));
  }
}

// Returns true if the link should have another connection on `route`.
bool Healer::wants(const ProcessInfo& peer, const network::Session& session,
                   const Route& route) const {
  // Other interfaces than those that the user named serve only while none of those does.
  if (!route.obstacle.empty() || !route.from || !route.is_preferred()) return false;
  const std::size_t count = count_to(session, route.to.ip);
  if (count == 0 && session.has_used(route.to.ip)) return true;
  const bool is_local = peer.network == connector_.self().network;
  if (is_local || !session.lead()->is_socket || !session.carries_bulk() ||
      extra_connections_ >= kMostExtraConnections)
    return false;
  if (count > 0) return count < connections_for(std::min(route.to.megabits, route.from->megabits));
  // A route adds nothing if both of its interfaces are in use, as with a second address of each.
  const auto is_in_use = [&](const ProcessInfo& end, const Ip& ip, Ip network::Path::* side) {
    return std::ranges::any_of(session.sockets(), [&](const auto& connection) {
      return end.interface_with(connection->path.*side) == end.interface_with(ip);
    });
  };
  return !is_in_use(connector_.self(), route.from->ip, &network::Path::own) ||
         !is_in_use(peer, route.to.ip, &network::Path::remote);
}

// Dials one path at a time, so that each is chosen in the light of those that exist.
void Healer::add_path(Key key, Entry& entry, network::Session& session) {
  const Instant now = Clock::now();
  const bool lacks_path = std::ranges::any_of(session.paths(), [&](const PathHistory& used) {
    return count_to(session, used.path.remote) == 0;
  });
  if (!entry.peer || now - entry.last_used > kRecentUse ||
      !(lacks_path || session.carries_bulk())) {
    return;
  }
  const Key dial_key{key.first, Purpose::path};
  if (const std::optional<Connector::Round> round = connector_.round(dial_key)) {
    if (round->last_start) return;
    // If the host has accepted the connection, it is the process that does not answer.
    const Attempt& attempt = round->attempts.front();
    entry.paths[attempt.route.value_or(Route{}).to.ip.bytes].has_failed_dial =
        !attempt.is_unanswered();
    connector_.stop_dialling(dial_key);
  }
  if (entry.routes.empty() ||
      now - entry.routes_found > (lacks_path ? kUrgentRouteLife : kRouteLife)) {
    entry.routes = routes_to(*entry.peer, connector_.self(), settings_.interfaces_are_strict());
    entry.routes_found = now;
  }
  const auto is_preferred_and_used = [&](const Route& route) {
    return route.is_preferred() && count_to(session, route.to.ip) > 0;
  };
  const bool has_preferred = std::ranges::any_of(entry.routes, is_preferred_and_used);
  for (const Route& route : entry.routes) {
    PathState& state = entry.paths[route.to.ip.bytes];
    const std::size_t count = count_to(session, route.to.ip);
    const bool was_used = session.has_used(route.to.ip);
    if (count > 0 || (was_used && !route.obstacle.empty())) state.has_failed_dial = count == 0;
    // A dial that has succeeded holds up no further one on the same route.
    if (std::exchange(state.connections, count) < count) state.backoff.next = now;
    if (count > 0 && has_preferred && !route.is_preferred()) session.give_up(route.to.ip);
    if (now < state.backoff.next || !wants(*entry.peer, session, route)) continue;
    state.backoff.note_try(kFirstPathPause,
                           was_used && count == 0 ? kLongestPauseIfUsed : kLongestPauseIfUnused);
    return connector_.dial_routes(*entry.peer, Purpose::path, {&route, 1});
  }
}

void Healer::add_rdma(ProcessId id, Entry& entry, network::Session& session) {
  const auto name = [this, id] {
    const ProcessInfo* peer = connector_.find_process(id);
    return peer != nullptr ? peer->host_and_pid() : "another process";
  };
  const bool is_in_use = Clock::now() - entry.last_used <= kRecentUse;
  const bool may_offer = connector_.self().id < id && is_in_use;
  if (const auto pause = rdma_.look_at({session, entry.rdma, name}, may_offer)) {
    routine_timer_.fire_within(*pause);
  }
}

// A refusal is evidence of a death only at an address that has led to the host's processes. If the
// path in use goes silent, it is too late to find out which do. So each host is probed once.
void Healer::probe_host(Entry& entry, ProcessId id) {
  const Key key{id, Purpose::probe};
  if (const std::optional<Connector::Round> round = connector_.round(key)) {
    for (const Attempt& attempt : round->attempts) {
      if (!attempt.identified || !attempt.route || !entry.peer) continue;
      answering_[entry.peer->network].insert(attempt.route->to.ip.bytes);
    }
    if (!round->last_start) connector_.stop_dialling(key);
    return;
  }
  const ProcessInfo* peer = entry.is_probed ? nullptr : connector_.find_process(id);
  if (peer == nullptr) return;
  entry.is_probed = true;
  if (peer->network == connector_.self().network || !answering_.try_emplace(peer->network).second) {
    return;
  }
  entry.peer = *peer;
  std::vector<Route> routes =
      routes_to(*peer, connector_.self(), settings_.interfaces_are_strict());
  std::erase_if(routes, [](const Route& route) { return !route.obstacle.empty(); });
  routes.resize(std::min(routes.size(), kMostProbedRoutes));
  connector_.dial_routes(*peer, Purpose::probe, routes);
}

std::vector<LinkReport> Healer::reports() const {
  std::vector<LinkReport> found;
  // A peer's control connection comes before its data link.
  for (const auto& [key, entry] : entries_) {
    const network::Session* session = connector_.session(key);
    if (session == nullptr || !session->current_path().is_tcp()) continue;
    if (found.empty() || found.back().peer != key.first) found.emplace_back().peer = key.first;
    LinkReport& report = found.back();
    add_paths(report, *session, connector_.self());
    RdmaDialler::add_to(report, entry.rdma);
    report.reconnections += session->reconnections();
    for (const PathHistory& used : session->paths())
      report.checksum_failures += used.checksum_failures;
    report.is_encrypted = session->is_encrypted();
    if (session->is_abandoned || silence(key) <= kDownAfter) continue;
    report.is_silent = true;
    report.is_down |= entry.is_cut && time_broken(key) > kDownAfter;
  }
  return found;
}

}  // namespace sennit
