// How a connector decides which sockets to keep, and gives them to control connections and links.
#include <algorithm>

#include "base/hash.hpp"
#include "connect/connector.hpp"
#include "links/network/network_link.hpp"

namespace sennit {
namespace {

// A further path belongs to the data link.
Connector::Key session_key(Connector::Key key) {
  return {key.first, std::min(key.second, Purpose::data)};
}

}  // namespace

ControlConnection* Connector::control(ProcessId peer) const {
  const auto entry = controls_.find(peer);
  return entry == controls_.end() ? nullptr : entry->second.get();
}

std::vector<ProcessId> Connector::connected_peers() const {
  std::vector<ProcessId> peers;
  peers.reserve(controls_.size());
  for (const auto& [peer, connection] : controls_) {
    if (connection->is_announced) peers.push_back(peer);
  }
  return peers;
}

bool Connector::send(ProcessId peer, Topic topic, std::string_view message) {
  ControlConnection* connection = control(peer);
  if (connection == nullptr || !connection->is_announced) return false;
  if (connection->path().is_tcp()) healer_.note_use();
  connection->send(concat(static_cast<char>(topic), message));
  return true;
}

network::Session* Connector::session(Key key) const {
  if (key.second == Purpose::watch) {
    ControlConnection* connection = control(key.first);
    return connection != nullptr ? &connection->session() : nullptr;
  }
  Link* link = router_.link_to(key.first);
  return link != nullptr ? link->session() : nullptr;
}

const ProcessInfo* Connector::find_process(ProcessId id) const {
  for (const Client* client : clients_) {
    if (const ProcessInfo* known = client->find_process(id)) return known;
  }
  return nullptr;
}

bool Connector::exists(Key key) const {
  if (key.second > Purpose::data) return false;
  if (const network::Session* known = session(key)) return known->is_sound();
  return key.second == Purpose::data && router_.link_to(key.first) != nullptr;
}

Terms Connector::terms_for(Key key) const {
  const network::Session* known = session(key);
  return known != nullptr ? Terms{known->id, known->given_up()} : Terms{};
}

// Returns this end's Terms if the socket is to be kept. Its handshake `began` at that time.
std::optional<Terms> Connector::decide(const Handshake& handshake, Instant began) {
  const Key key{handshake.peer, handshake.purpose};
  // Nobody may have read the link since it was reset.
  if (key.second != Purpose::watch && session(key) != nullptr) router_.engine().catch_up();
  network::Session* known = session(key);
  if (known != nullptr && known->id != handshake.terms.session) {
    // The peer has ended a session that it had before this handshake. One that it has confirmed
    // since is only news that these Terms are too old for.
    const std::optional<Instant>& confirmed_at = known->confirmed_at();
    if (confirmed_at && *confirmed_at >= began) return std::nullopt;
    if (confirmed_at) end_session(key, "it gave the link up");
    known = session(key);
  }
  if (known != nullptr) known->give_up(handshake.terms.given_up);
  const bool is_wanted = key.second == Purpose::path
                             ? known != nullptr && known->id == handshake.terms.session &&
                                   has_room_for_path(*known, handshake)
                             : !exists(key) && (known == nullptr || !handshake.own_ring);
  if (!is_wanted) return std::nullopt;
  return known != nullptr ? terms_for(key) : Terms{random_word()};
}

// Both ends may have dialled the same path.
bool Connector::has_room_for_path(const network::Session& session, const Handshake& made) const {
  const network::Path& path = made.path;
  const auto own = std::ranges::find(self_.addresses, path.own, &Address::ip);
  return session.sockets().size() < network::kMostConnections &&
         session.count_on(path) < connections_for(own != self_.addresses.end() ? own->megabits : 0);
}

void Connector::install(Handshake& handshake) {
  const std::uint64_t session_id = handshake.terms.session;
  const ProcessId id = handshake.peer;
  const Key key = session_key({id, handshake.purpose});
  const network::Session* old = session(key);
  const bool is_new = old == nullptr || old->id != session_id;
  // This end has given the link up since it sent its Terms.
  if (is_new && handshake.purpose == Purpose::path) return end_dial({id, Purpose::path});
  if (is_new) end_session(key, "it replaced the link");
  stop_dialling(key);
  if (handshake.dialled) stop_dialling({id, handshake.purpose});
  refusals_.reset();
  if (handshake.own_ring && handshake.peer_memory) {
    const int descriptor = handshake.stream.socket().get();
    return router_.attach(std::make_unique<ShmLink>(router_.peer(id), handshake.stream.release(),
                                                    std::move(handshake.own_ring->mapping),
                                                    std::move(*handshake.peer_memory)),
                          descriptor);
  }
  if (is_new) open_session(key, session_id);
  try {
    network::Session& kept = *session(key);
    kept.give_up(handshake.terms.given_up);
    kept.add(std::move(handshake.stream), handshake.connection_id(), handshake.path,
             handshake.dialled);
    healer_.look_after(key, kept);
  } catch (const std::exception&) {
    end_session(key, "it could not be set up");
    throw;
  }
  if (key.second == Purpose::watch) report_condition(id);
}

void Connector::report_condition(ProcessId peer) {
  ControlConnection& connection = *control(peer);
  const bool is_there = !connection.session().is_abandoned;
  if (std::exchange(connection.is_announced, is_there) == is_there) return;
  for (Client* client : clients_) is_there ? client->on_connected(peer) : client->on_lost(peer);
}

void Connector::open_session(Key key, std::uint64_t session_id) {
  const ProcessId id = key.first;
  if (key.second == Purpose::data) {
    return router_.attach(std::make_unique<NetworkLink>(router_.peer(id), session_id));
  }
  const auto on_message = [this, id](std::string_view message) {
    if (message.empty() || static_cast<unsigned char>(message[0]) >= clients_.size()) {
      throw_malformed("a message on no topic");
    }
    clients_[static_cast<unsigned char>(message[0])]->on_message(id, message.substr(1));
  };
  controls_.emplace(id, std::make_unique<ControlConnection>(loop_, session_id, on_message,
                                                            [this, key] { end_session(key, {}); }));
}

void Connector::end_session(Key key, const std::string& reason) {
  if (key.second != Purpose::watch) {
    if (Link* link = router_.link_to(key.first)) link->fail(reason);
    return;
  }
  ControlConnection* connection = control(key.first);
  if (connection == nullptr) return;
  connection->session().close();
  const bool was_announced = connection->is_announced;
  controls_.erase(key.first);
  if (!was_announced) return;
  for (Client* client : clients_) client->on_lost(key.first);
}

// Logs why a first connection is not the best one that was planned. `peer` is null unless this end
// has been dialling it, with `attempts`.
void Connector::report_fallback(const Handshake& handshake, const ProcessInfo* peer,
                                const std::vector<Attempt>& attempts) {
  if (handshake.is_local || session({handshake.peer, handshake.purpose}) != nullptr) return;
  const network::Path& path = handshake.path;
  const auto used = std::ranges::find(self_.addresses, path.own, &Address::ip);
  if (used != self_.addresses.end() && !used->preferred &&
      !std::exchange(warned_of_interface_, true)) {
    settings_.log.warn(settings_.interfaces_variable, '=', in_quotes(settings_.interfaces),
                       " names no interface that reaches ", path.remote.text(), ". Using ",
                       printable(used->interface), " instead.");
  }
  const auto winner = std::ranges::find_if(attempts, [&](const Attempt& attempt) {
    return attempt.route && attempt.route->to.ip == path.remote;
  });
  if (peer == nullptr || winner == attempts.begin() || winner == attempts.end()) return;
  const std::string text =
      concat("reaching ", peer->host_and_pid(), " over TCP at ", path.remote.text(),
             ", since better ways failed:", describe_attempts(*peer, {attempts.begin(), winner}));
  if (attempts.front().is_local() && !std::exchange(warned_of_memory_, true)) {
    settings_.log.warn(text);
  } else {
    settings_.log.info(text);
  }
}

}  // namespace sennit
