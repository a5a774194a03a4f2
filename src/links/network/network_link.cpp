#include "links/network/network_link.hpp"

#include <algorithm>

#include "base/limits.hpp"

namespace sennit {
namespace {

// This many bytes in flight keep a link of 100 Gbit/s full over a round trip of half a millisecond.
constexpr std::size_t kDepth = std::size_t{7} << 20;

// No event says that bytes have left or been acknowledged. So while a call waits for that, the
// engine sleeps for a time between these two limits, which grows as the stall lasts.
constexpr Duration kShortestLook = 1ms;
constexpr Duration kLongestLook = 50ms;

}  // namespace

NetworkLink::NetworkLink(std::shared_ptr<Peer> peer, std::uint64_t session_id)
    : Link(std::move(peer),
           {.frame_size = kMaxPayload, .depth = kDepth, .looks = 64, .crosses_network = true}),
      session_(*this, session_id) {}

// A Peer has one link in its life, so its tickets are the session's numbers.
Sent NetworkLink::send(const Frame& frame, const Payload& payload, Ticket /*ticket*/) {
  return session_.send(frame, payload);
}

// The frame must still go, since other groups share the session.
void NetworkLink::cancel(Ticket ticket) noexcept try {
  retry_on_reserve([&] { session_.stop_borrowing(ticket); });
} catch (const std::exception& error) {
  fail_locally(message_of(error));
}

Duration NetworkLink::latency() const {
  const network::SocketConnection* socket = session_.primary();
  const bool is_used = socket != nullptr && socket == session_.lead();
  return is_used ? socket->shortest_round_trip() / 2 : Duration();
}

void NetworkLink::on_added(network::Connection& connection) {
  engine().listen(*this, connection.descriptor());
}

void NetworkLink::on_removed(network::Connection& connection) noexcept {
  engine().ignore(connection.descriptor());
}

void NetworkLink::on_output(bool needs_transmit) noexcept {
  if (!needs_transmit) return engine().flush_soon(*this);
  engine().activate(*this);
  engine().note_backlog();
}

bool NetworkLink::update_deliveries() {
  peer().acknowledged(session_.delivered());
  if (std::exchange(progress_, session_.progress()) == session_.progress()) return false;
  stalled_since_.reset();
  stall_reported_ = false;
  peer().note_progress();
  return true;
}

void NetworkLink::check_deliveries() {
  session_.flush();
  update_deliveries();
}

bool NetworkLink::poll() {
  if (peer().closed) return false;
  const bool is_look_due = session_.is_look_due();
  if (std::exchange(has_slept_, false)) session_.rescue_late_frames();
  bool moved = session_.transmit();
  if (peer().awaits_delivery() ||
      (session_.has_backlog() && (peer().has_senders() || peer().awaits_release()))) {
    moved |= update_deliveries();
  }
  if (!is_look_due) moved |= peer().resume_sender();
  moved |= session_.is_look_due();
  // A read is a system call, which a call that uses only shared memory must not pay for.
  if (!session_.receive(peer().needs_reading())) {
    const bool is_idle = !moved && !peer().has_senders() && !session_.has_unwritten_frames();
    return moved || (is_idle && peer().awaits_release() && session_.release_newest());
  }
  engine().activate(*this);  // no socket signals what has been read into a buffer
  return true;
}

const Link::Front* NetworkLink::peek() {
  engine().activate(*this);
  return session_.peek();
}

Source::Need NetworkLink::need() const {
  if (peer().closed) return Need::nothing;
  if (has_backlog() || peer().has_senders() || peer().awaits_delivery() ||
      peer().awaits_release()) {
    return Need::polling;
  }
  return peer().needs_reading() ? Need::input : Need::nothing;
}

void NetworkLink::prepare_to_sleep() {
  bool lacks_memory = false;
  for (const auto& connection : session_.sockets()) {
    // A socket that lacks memory still reports room, so watching it then would make the engine
    // spin.
    const bool wanted = connection->has_backlog() && !connection->lacks_memory();
    if (std::exchange(connection->is_watched_for_room, wanted) != wanted) {
      engine().watch_for_room(connection->descriptor(), wanted);
    }
    lacks_memory |= connection->has_backlog() && !wanted;
  }
  const bool is_awaited =
      peer().awaits_delivery() || peer().awaits_release() || peer().has_senders();
  has_slept_ = true;
  const bool may_be_late = session_.sockets().size() > 1 && session_.is_carrying_long_frames();
  if (session_.sockets().empty() || !(is_awaited || lacks_memory || may_be_late)) return;
  if (!stalled_since_) stalled_since_ = Clock::now();
  const Duration stalled = Clock::now() - *stalled_since_;
  engine().wake_within(std::clamp(stalled / 4, kShortestLook, kLongestLook));
  // The peer's window may be full because none of its threads is reading the link.
  if (stalled >= kShortestLook && !std::exchange(stall_reported_, true)) peer().stalled();
}

bool NetworkLink::is_settled() const {
  return peer().closed || session_.is_abandoned || session_.is_settled();
}

Link::Condition NetworkLink::condition() const {
  if (session_.is_sound() || session_.is_draining()) return Condition::sound;
  return session_.is_abandoned ? Condition::abandoned : Condition::broken;
}

std::string NetworkLink::describe() const {
  const network::Connection* lead = session_.lead();
  return lead != nullptr ? lead->describe()
                         : session_.current_path().describe(session_.is_encrypted());
}

void NetworkLink::fail(const std::string& reason) {
  if (peer().closed) return;
  session_.close();
  peer().broke(reason);
}

}  // namespace sennit
