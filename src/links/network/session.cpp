// How a session takes connections on and gives them up.
#include "links/network/session.hpp"

#include <algorithm>

namespace sennit::network {
namespace {

// A connection that fails this soon suggests that its path is at fault.
constexpr Duration kShortLife = 2s;

}  // namespace

Session::PathHistory& Session::history_of(const Path& path) {
  const auto known = std::ranges::find(paths_, path, &PathHistory::path);
  return known != paths_.end() ? *known : paths_.emplace_back(PathHistory{path});
}

std::size_t Session::count_on(const Path& path) const {
  return static_cast<std::size_t>(std::ranges::count_if(
      sockets_, [&](const auto& one) { return one->path == path && one->is_sound(); }));
}

void Session::add(Stream stream, std::uint64_t connection_id, const Path& path, bool was_dialled) {
  auto made = std::make_unique<SocketConnection>(std::move(stream), connection_id, path);
  connections_.reserve(connections_.size() + 1);
  sockets_.reserve(sockets_.size() + 1);
  history_of(path).was_dialled |= was_dialled;
  owner_.on_added(*made);
  SocketConnection& added = *sockets_.emplace_back(made.get());
  connections_.push_back(std::move(made));
  // The first path was the best that worked, so short frames go back to it.
  if (!is_sound() || (added.path == paths_.front().path && primary_->path != added.path)) {
    primary_ = &added;
  }
  for (std::size_t index = sockets_.size(); index-- > 0;) {
    Connection& other = *sockets_[index];
    if (!other.is_sound()) remove(other, other.fault.value_or(Fault{Fault::Kind::silent}));
  }
  added.made_at = Clock::now();  // so that it counts as newer than the faults that it has mended
  is_abandoned = false;
  is_encrypted_ = added.stream.is_encrypted();
  if (unreplaced_ > 0) {
    --unreplaced_;
    ++reconnections_;
  }
  owner_.on_output(true);
}

void Session::add(std::unique_ptr<Connection> connection) {
  connections_.reserve(connections_.size() + 1);
  owner_.on_added(*connection);
  connections_.push_back(std::move(connection));
  owner_.on_output(true);
}

bool Session::check_connections() {
  while (remove_failed()) {
  }
  bool is_owed = false;
  for (const auto& connection : connections_) {
    is_owed |= connection->check_silence();
    if (!connection->is_socket && connection->has_backlog()) owner_.on_output(true);
  }
  for (std::size_t index = sockets_.size(); index-- > 0;) {
    SocketConnection& connection = *sockets_[index];
    PathHistory& history = history_of(connection.path);
    if (connection.is_sound()) continue;
    if (sockets_.size() > 1) {
      remove(connection, {Fault::Kind::silent});
    } else {
      history.fault = {Fault::Kind::silent};
      last_failed_ = &history - paths_.data();
    }
  }
  rescue_late_frames();
  // An idle link is not left to keep long payloads.
  if (untold_ >= kLongFrame) {
    wanted_ = std::max(wanted_, received_);
    owner_.on_output(false);
  }
  return is_owed;
}

Session::GivenUp Session::given_up() const {
  GivenUp ids = given_up_;
  if (primary_ != nullptr && !primary_->is_sound()) ids.back() = primary_->id;
  return ids;
}

void Session::give_up(std::uint64_t connection_id) {
  for (const auto& connection : connections_) {
    if (connection->id != connection_id) continue;
    connection->give_up(Fault::Kind::replaced);
    owner_.on_output(true);
  }
}

void Session::give_up(const GivenUp& ids) {
  for (std::size_t index = connections_.size(); index-- > 0;) {
    Connection& connection = *connections_[index];
    if (std::ranges::count(ids, connection.id) == 0) continue;
    give_up(connection.id);
    if (connection.fault) remove(connection, *connection.fault);
  }
}

void Session::give_up(const Ip& remote) {
  for (std::size_t index = sockets_.size(); index-- > 0;) {
    if (sockets_[index]->path.remote == remote) remove(*sockets_[index], {Fault::Kind::replaced});
  }
}

bool Session::remove_failed() {
  const auto failed =
      std::ranges::find_if(connections_, [](const auto& one) { return one->fault.has_value(); });
  if (failed == connections_.end()) return false;
  remove(**failed, (*failed)->fault.value_or(Fault{}));
  return true;
}

// Marks the connection's frames to be sent again. Those that end by `delivered` still count as
// that.
void Session::take_frames_off(Connection& connection, Connection::Position delivered) {
  for (std::size_t index = 0; index < kept_.size(); ++index) {
    Kept& kept = kept_[index];
    if (kept.carrier != &connection) continue;
    kept.carrier = nullptr;
    kept.end = kept.end <= delivered ? 0 : kept.end;
    has_lost_frames_ = true;
  }
  delivered_ = acknowledged_;
  // What was said on the connection may not have arrived.
  told_ = 0;
  wanted_ = std::max(wanted_, received_);
  must_ask_ = settling_ > acknowledged_;
}

void Session::remove(Connection& connection, Fault fault) {
  // A peer that has received its data may end before its acknowledgement gets through. So all that
  // had left this host by then counts as delivered.
  const bool may_have_ended = fault.kind == Fault::Kind::closed || fault.kind == Fault::Kind::reset;
  const bool has_no_other_way = connection.is_socket || sockets_.empty();
  take_frames_off(connection, may_have_ended && has_no_other_way ? connection.sent() : 0);
  if (connection.is_socket) note_loss(dynamic_cast<SocketConnection&>(connection), fault);
  std::shift_right(given_up_.begin(), given_up_.end(), 1);  // NOLINT(*-use-ranges): C++23
  given_up_.front() = connection.id;

  owner_.on_removed(connection);
  for (Connection** role : {&rdma_lead_, &recent_, &direct_}) {
    if (*role == &connection) *role = nullptr;
  }
  std::erase_if(connections_, [&connection](const auto& one) { return one.get() == &connection; });
  if (sockets_.empty()) {
    for (const auto& other : connections_) other->give_up(fault.kind);
  }
  choose_rdma_lead();
  must_tell_of_given_up_ = primary_ != nullptr;  // otherwise the next handshake does
  owner_.on_output(true);
  on_change();
}

void Session::note_loss(SocketConnection& socket, Fault fault) {
  PathHistory& history = history_of(socket.path);
  history.fault = fault;
  history.failed_at = Clock::now();
  history.was_short_lived = history.failed_at - socket.made_at < kShortLife;
  history.bytes_sent += socket.taken();
  history.checksum_failures += fault.kind == Fault::Kind::damaged ? 1 : 0;
  last_failed_ = &history - paths_.data();
  ++unreplaced_;
  socket.stream.reset_on_close();
  std::erase(sockets_, &socket);
  if (primary_ == &socket) choose_primary();
}

void Session::choose_primary() {
  const auto best = std::ranges::max_element(sockets_, std::less(), [](const auto& one) {
    return std::pair(one->is_sound(), one->meter.rate());
  });
  primary_ = best != sockets_.end() ? *best : nullptr;
}

void Session::choose_rdma_lead() {
  if (rdma_lead_ != nullptr && !rdma_lead_->is_sound()) rdma_lead_ = nullptr;
  std::size_t sound = 0;
  for (const auto& connection : connections_) {
    if (connection->is_socket || !connection->is_sound()) continue;
    ++sound;
    if (rdma_lead_ == nullptr) rdma_lead_ = connection.get();
  }
  if (std::exchange(sound_rdma_, sound) < sound) on_change();
}

void Session::close() {
  while (!connections_.empty()) remove(*connections_.back(), {Fault::Kind::replaced});
  drop_blocks();
}

void Session::drop_blocks() {
  for (const auto& connection : connections_) connection->drop_blocks();
  for (std::size_t index = 0; index < kept_.size(); ++index) kept_[index].payload = {};
  early_.clear();
}

}  // namespace sennit::network
