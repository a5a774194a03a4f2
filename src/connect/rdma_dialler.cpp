#include "connect/rdma_dialler.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/hash.hpp"

namespace sennit {
namespace {

// A link shares its long frames among this many ports at most.
constexpr std::ptrdiff_t kMostRdmaPaths = 4;
// The other end's best port nearly always works if any does, so a port pauses after this many
// tries.
constexpr std::uint32_t kTriesInARow = 2;
constexpr Duration kFirstRdmaPause = 250ms;
constexpr Duration kLongestPauseIfWorked = 4s;
constexpr Duration kLongestPauseIfNever = 5min;
constexpr Duration kPortWarningInterval = 60s;
constexpr Duration kShortestConnectingPause = 1ms;
// A connection also fails when its peer ends. The sockets show that within this time.
constexpr Duration kLossGrace = 200ms;

using Stage = RdmaDialler::Paths::Stage;

std::ptrdiff_t count_working(const RdmaDialler::Paths& paths) {
  return std::ranges::count_if(paths.by_port, [](const auto& one) { return one.second.works(); });
}

bool is_offered(const RdmaDialler::Paths& paths, std::uint64_t id) {
  return paths.unfinished && paths.stage == Stage::offered && paths.unfinished->history()->id == id;
}

int common_bits(const Ip& one, const Ip& other) {
  int bits = 0;
  while (bits < 128 && one.shares_prefix(other, bits + 1)) ++bits;
  return bits;
}

}  // namespace

bool RdmaDialler::is_wanted() {
  if (std::exchange(has_looked_, true) || !settings_.allow_rdma) return fabric_ != nullptr;
  auto fabric = std::make_shared<verbs::Fabric>(arena_, settings_);
  if (fabric->ports().empty()) {
    if (settings_.asks_for_rdma) warn_of_tcp(concat(": ", fabric->obstacle()));
  } else if (!settings_.secret.empty()) {
    warn_of_tcp(
        ": SENNIT_SECRET is set, and RDMA is not encrypted. SENNIT_LINKS=shm,tcp silences this.");
  } else {
    fabric_ = std::move(fabric);
    if (const std::string why = fabric_->obstacle(); !why.empty()) warn_of_tcp(concat(": ", why));
  }
  return fabric_ != nullptr;
}

// One warning speaks for all of a process's links.
void RdmaDialler::warn_of_tcp(const std::string& text) {
  const std::string whole = concat("using TCP, not RDMA", text);
  std::exchange(has_warned_of_tcp_, true) ? settings_.log.info(whole) : settings_.log.warn(whole);
}

void RdmaDialler::warn_of_port(const std::string& port, const std::string& text) {
  const auto [entry, is_first] = warned_at_.try_emplace(port, Clock::now());
  if (!is_first && Clock::now() - entry->second < kPortWarningInterval)
    return settings_.log.info(text);
  entry->second = Clock::now();
  settings_.log.warn(text);
}

std::optional<Duration> RdmaDialler::look_at(Link link, bool may_offer) {
  Paths& paths = link.paths;
  std::erase_if(abandoned_, [](const auto& one) { return !one->is_connecting(); });
  // The offer, or its answer, may have been lost with a socket.
  const auto* lost = link.session.last_failed();
  if (paths.unfinished && paths.stage == Stage::offered && lost != nullptr &&
      lost->failed_at >= paths.staged_at) {
    paths.unfinished.reset();
  }
  for (auto& [port, path] : paths.by_port) note_changes(link, port, path);
  const auto is_connecting = [&] { return paths.unfinished && paths.stage != Stage::offered; };
  if (is_connecting()) finish(link);
  for (const std::string& bytes :
       is_connecting() ? std::vector<std::string>() : link.session.take_notes()) {
    if (const std::optional<RdmaNote> note = decode<RdmaNote>(bytes)) {
      std::visit([&](const auto& body) { this->receive(link, note->id, body); }, note->body);
    }
  }
  if (may_offer && is_wanted()) {
    offer(link);
    warn_if_exhausted(link);
  }
  if (is_connecting())
    return std::max(kShortestConnectingPause, (Clock::now() - paths.staged_at) / 2);
  std::optional<Duration> pause;
  for (auto& [port, path] : paths.by_port) {
    if (path.lost_at && Clock::now() - *path.lost_at >= kLossGrace) warn_of_loss(link, port, path);
    if (path.lost_at) pause = kLossGrace;
  }
  return pause;
}

void RdmaDialler::abandon(Paths& paths) {
  if (paths.unfinished && paths.unfinished->is_connecting())
    abandoned_.push_back(std::move(paths.unfinished));
}

void RdmaDialler::warn_of_loss(const Link& link, const std::string& port, Path& path) {
  const Instant lost_at = std::exchange(path.lost_at, std::nullopt).value_or(Instant());
  const auto* socket = link.session.last_failed();
  if (socket != nullptr && socket->failed_at >= lost_at - kLossGrace) return;
  path.is_left = true;
  fabric_->refresh();
  const auto own = std::ranges::find(fabric_->ports(), port, &verbs::Port::name);
  if (own != fabric_->ports().end() && !own->problem.empty()) path.loss = own->problem;
  if (!path.works()) path.fault = path.loss;
  warn_of_port(port, concat("RDMA to ", link.peer_name(), " through ", port,
                            " has stopped working: ", path.loss, ". No result is affected. Using ",
                            count_working(link.paths) > 0 ? "another adapter" : "TCP",
                            " until it works again."));
}

void RdmaDialler::finish(const Link& link) {
  Paths& paths = link.paths;
  const std::shared_ptr<const verbs::History> history = paths.unfinished->history();
  const bool answers = paths.stage == Stage::answering;
  try {
    if (!paths.unfinished->finish_connecting()) return;
    const RdmaAnswer answer{paths.unfinished->endpoint(), paths.choices};
    paths.by_port[history->port].history = history;
    link.session.add(std::move(paths.unfinished));
    if (answers) link.session.send_note(encode(RdmaNote{history->id, answer}));
  } catch (const Error& error) {
    paths.unfinished.reset();
    if (!answers) return note_failure(paths.by_port[history->port], message_of(error));
    const RdmaRefusal refusal{concat(history->port, ": ", message_of(error)), true, paths.choices};
    link.session.send_note(encode(RdmaNote{history->id, refusal}));
  }
}

void RdmaDialler::note_changes(const Link& link, const std::string& port, Path& path) {
  using Kind = network::Fault::Kind;
  if (!path.history) return;
  const verbs::History& history = *path.history;
  const auto where = [&] { return concat("RDMA to ", link.peer_name(), " through ", port); };
  path.remote = history.remote;
  if (path.works() && (!std::exchange(path.has_worked, true) || !path.fault.empty())) {
    settings_.log.info(where(), path.is_left ? " works again" : concat(" works, to ", path.remote));
    link.paths.reconnections += path.bytes_sent > 0 ? 1 : 0;
    path.fault.clear();
    path.is_left = false;
    path.failures = 0;
    if (path.backoff.pause > kLongestPauseIfWorked) path.backoff = {};
  }
  if (!history.fault) return;
  const std::string fault = !history.reason.empty() ? history.reason
                            : history.is_own_fault  ? describe(network::Fault{*history.fault})
                                                    : "it was given up";
  link.paths.checksum_failures += *history.fault == Kind::damaged ? 1 : 0;
  if (!history.is_proven) {
    // The session tells the other end only that the connection is given up.
    if (history.is_own_fault) {
      link.session.send_note(
          encode(RdmaNote{history.id, RdmaRefusal{concat(port, ": ", fault), true}}));
    }
    path.failed_id = history.id;
    return note_failure(path, fault, !history.is_own_fault);
  }

  path.has_worked = path.is_quiet = true;
  path.bytes_sent += history.bytes_sent;
  path.backoff.note_try(kFirstRdmaPause, kLongestPauseIfWorked);
  path.fault = fault;
  if (history.is_own_fault) {
    path.lost_at = Clock::now();
    path.loss = fault;
  }
  path.history.reset();
}

void RdmaDialler::note_failure(Path& path, std::string fault, bool is_quiet) {
  path.fault = std::move(fault);
  path.is_quiet = is_quiet || path.has_worked;
  path.history.reset();
  if (++path.failures % std::clamp(path.choices, 1U, kTriesInARow) != 0) return;
  path.backoff.note_try(kFirstRdmaPause,
                        path.has_worked ? kLongestPauseIfWorked : kLongestPauseIfNever);
}

void RdmaDialler::offer(const Link& link) {
  Paths& paths = link.paths;
  const auto is_on_trial = [](const auto& one) {
    return one.second.is_open() && !one.second.works();
  };
  const std::ptrdiff_t working = count_working(paths);
  const bool has_bulk = link.session.carries_bulk() || link.session.has_received_bulk();
  if (paths.unfinished || std::ranges::any_of(paths.by_port, is_on_trial) ||
      working >= kMostRdmaPaths)
    return;
  const auto is_due = [&](const verbs::Port& port) {
    const Path& path = paths.by_port[port.name()];
    // A far port serves only while no other works, and a second one only for long frames.
    const bool adds = working == 0 || (port.is_near && has_bulk);
    return port.is_allowed && adds && !path.history && Clock::now() >= path.backoff.next;
  };
  if (std::ranges::none_of(fabric_->ports(), is_due)) return;
  fabric_->refresh();
  for (const verbs::Port& port : fabric_->ports()) {
    if (!is_due(port)) continue;
    Path& path = paths.by_port[port.name()];
    try {
      if (!port.is_usable()) throw Error(Cause::system, port.problem);
      paths.unfinished = std::make_unique<verbs::RdmaConnection>(fabric_, port, random_word() | 1);
      paths.stage = Stage::offered;
      paths.staged_at = Clock::now();
      // Every other try is at the other end's best port.
      const std::uint32_t turn = path.failures % 2 == 0 ? 0 : 1 + (path.failures / 2);
      const RdmaOffer body{paths.unfinished->endpoint(), turn, working == 0};
      return link.session.send_note(encode(RdmaNote{paths.unfinished->history()->id, body}));
    } catch (const Error& error) {
      path.choices = 1;
      note_failure(path, message_of(error));
    }
  }
}

// Warns once every port has had its tries.
void RdmaDialler::warn_if_exhausted(const Link& link) {
  Paths& paths = link.paths;
  if (has_warned_of_tcp_ || paths.unfinished) return;
  std::map<std::string, std::vector<std::string>> ports_by_fault;
  for (const auto& [port, path] : paths.by_port) {
    if (path.history || path.has_worked) return;
    if (!path.is_quiet && !path.fault.empty()) ports_by_fault[path.fault].push_back(port);
  }
  std::string text;
  for (const auto& [fault, ports] : ports_by_fault)
    text += concat("\n  ", join(ports, ", "), ": ", fault);
  if (!text.empty()) warn_of_tcp(concat(", to reach ", link.peer_name(), ':', text));
}

// Best first. On a network whose rails do not meet, only a port of the same subnet or name works.
std::vector<verbs::Port> RdmaDialler::ports_for(const Link& link, const RdmaOffer& offer) const {
  const verbs::QueuePairAddress& other = offer.endpoint.pair;
  std::vector<verbs::Port> ports = fabric_->ports();
  std::erase_if(ports, [&](const verbs::Port& port) {
    const auto path = link.paths.by_port.find(port.name());
    const bool is_taken = path != link.paths.by_port.end() && path->second.is_open();
    return !port.is_usable() || is_taken || port.is_infiniband != other.is_infiniband ||
           port.gid.is_v4() != other.gid.is_v4();
  });
  std::ranges::stable_sort(ports, std::greater(), [&](const verbs::Port& port) {
    return std::tuple(port.gid.shares_prefix(other.gid, port.subnet_bits), port.is_near,
                      port.name() == other.port, common_bits(port.gid, other.gid));
  });
  return ports;
}

void RdmaDialler::receive(const Link& link, std::uint64_t id, const RdmaOffer& offer) {
  const auto refuse = [&](std::string reason, bool is_fault) {
    link.session.send_note(encode(RdmaNote{id, RdmaRefusal{std::move(reason), is_fault, 1}}));
  };
  if (!is_wanted()) return refuse("it has no adapter, or its settings rule RDMA out", false);
  // The other end has given up whatever it did not start to use, and all if this is to be the
  // first.
  for (auto& [port, path] : link.paths.by_port) {
    if (path.is_open() && (offer.is_first || !path.history->has_heard))
      link.session.give_up(path.history->id);
    note_changes(link, port, path);
  }
  fabric_->refresh();
  const std::vector<verbs::Port> ports = ports_for(link, offer);
  if (const std::string why = fabric_->obstacle(); !why.empty()) return refuse(why, offer.is_first);
  if (ports.empty()) {
    return refuse("no free port has that kind of network and of GID. NCCL_IB_GID_INDEX may differ.",
                  offer.is_first);
  }
  const verbs::Port& port = ports[offer.turn % ports.size()];
  try {
    auto made = std::make_unique<verbs::RdmaConnection>(fabric_, port, id);
    made->start_connecting(offer.endpoint, false);
    abandon(link.paths);
    link.paths.unfinished = std::move(made);
    link.paths.stage = Stage::answering;
    link.paths.staged_at = Clock::now();
    link.paths.choices = static_cast<std::uint32_t>(ports.size());
  } catch (const Error& error) {
    refuse(concat(port.name(), ": ", message_of(error)), true);
  }
}

void RdmaDialler::receive(const Link& link, std::uint64_t id, const RdmaAnswer& answer) {
  Paths& paths = link.paths;
  if (!is_offered(paths, id)) return;
  Path& path = paths.by_port[paths.unfinished->history()->port];
  path.choices = answer.choices;
  try {
    paths.unfinished->start_connecting(answer.endpoint, true);
    paths.stage = Stage::finishing;
    paths.staged_at = Clock::now();
  } catch (const Error& error) {
    paths.unfinished.reset();
    note_failure(path, message_of(error));
  }
}

void RdmaDialler::receive(const Link& link, std::uint64_t id, const RdmaRefusal& refusal) {
  const std::string fault = concat("at the other end, ", printable(refusal.reason));
  for (auto& [port, path] : link.paths.by_port) {
    if (path.failed_id != id || !path.is_quiet) continue;
    path.fault = fault;
    path.is_quiet = path.has_worked;
  }
  if (!is_offered(link.paths, id)) return;
  Path& path = link.paths.by_port[link.paths.unfinished->history()->port];
  link.paths.unfinished.reset();
  path.choices = refusal.choices;
  note_failure(path, fault, !refusal.is_fault);
}

// Ports that have never served the link are listed only if they explain why none does.
void RdmaDialler::add_to(LinkReport& report, const Paths& paths) {
  for (const auto& [port, path] : paths.by_port) {
    const bool explains = !path.fault.empty() && !path.is_quiet && count_working(paths) == 0;
    if (!path.works() && !path.has_worked && !explains) continue;
    report.paths.push_back({port, path.history ? path.history->remote : path.remote,
                            static_cast<std::uint8_t>(path.works() ? 1 : 0),
                            path.bytes_sent + (path.history ? path.history->bytes_sent : 0),
                            path.works() ? "" : path.fault, true});
  }
  report.reconnections += paths.reconnections;
  report.checksum_failures += paths.checksum_failures;
}

}  // namespace sennit
