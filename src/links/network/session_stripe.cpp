// How a session shares long frames out among its connections.
#include <algorithm>

#include "links/network/session.hpp"

namespace sennit::network {
namespace {

// Short frames move to a connection that is this many times faster than theirs.
constexpr double kClearlyFaster = 2;
// Estimates are rough, so a slower connection gets a frame only if it seems this much sooner there.
constexpr double kStripingMargin = 1.1;

// A connection is judged to have fallen behind only over at least this time.
constexpr Duration kLeastLateness = 30ms;

// A trial is two samples' worth of padding. A connection that gets no frames is tried again after a
// pause that doubles, in case its path has improved or the trial was disturbed.
constexpr int kTrialFrames = 2;
constexpr Duration kFirstTrialPause = 250ms;
constexpr Duration kLongestTrialPause = 30s;

}  // namespace

// Returns how many of the connection's bytes are under way.
Connection::Position Session::measure(Connection& connection) {
  const Connection::Position position = connection.acknowledged();
  connection.meter.update(position, position < connection.long_end, Clock::now());
  return connection.taken() - position;
}

// Measures a connection with padding. No call waits for that, so a slow path delays none.
void Session::try_if_due(Connection& connection) {
  const Instant now = Clock::now();
  if (connection.meter.is_busy() || now < connection.next_trial) return;
  const BlockRef zeros = owner_.lease(kMaxPayload);
  std::ranges::fill(zeros.bytes(), std::byte{0});
  Header padding{.payload_sum = crc32c(zeros.bytes())};
  padding.frame.length = kMaxPayload;
  for (int count = 0; count < kTrialFrames; ++count) {
    connection.reserve(kMaxPayload);
    connection.long_end = connection.append(padding, {zeros.bytes(), zeros});
  }
  connection.meter.start();
  write(connection);
  connection.trial_pause =
      std::clamp(2 * connection.trial_pause, kFirstTrialPause, kLongestTrialPause);
  connection.next_trial = now + connection.trial_pause;
}

bool Session::is_striped(std::size_t length) const {
  return length >= kLongFrame && (rdma_lead_ != nullptr ? sound_rdma_ : sockets_.size()) > 1;
}

Connection& Session::connection_for(std::size_t length) {
  return is_striped(length) ? choose(length) : *lead();
}

// Chooses the connection on which the frame would arrive first, behind what is under way there. So
// each carries a share in proportion to its rate, and one too slow to help carries nothing.
Connection& Session::choose(std::size_t length) {
  Connection* best = lead();
  const auto is_alternative = [this](const auto& other) {
    return other.get() != lead() && other->is_socket == lead()->is_socket && other->is_sound();
  };
  const auto arrival_on = [&](Connection& connection) {
    const auto bytes = static_cast<double>(measure(connection) + length);
    return connection.meter.rate() > 0 ? bytes / connection.meter.rate() : 0;
  };
  double soonest = arrival_on(*best);
  for (const auto& other : connections_) {
    if (!is_alternative(other)) continue;
    const double arrival = arrival_on(*other) * kStripingMargin;
    if (arrival == 0 || arrival >= soonest) continue;
    best = other.get();
    soonest = arrival;
  }
  if (best->meter.rate() > kClearlyFaster * lead()->meter.rate()) {
    if (best->is_socket) {
      primary_ = dynamic_cast<SocketConnection*>(best);
    } else {
      rdma_lead_ = best;
    }
  }
  const Instant now = Clock::now();
  best->next_trial = now + std::max(best->trial_pause, kFirstTrialPause);
  for (const auto& other : connections_) {
    if (is_alternative(other)) try_if_due(*other);
  }
  best->meter.start();
  return *best;
}

// An RDMA connection is paced by its receiver, so it cannot be seen to fall behind.
void Session::rescue_late_frames() {
  if (sockets_.size() < 2 || rdma_lead_ != nullptr || kept_.empty() || has_lost_frames_) return;
  SocketConnection* idle = nullptr;
  for (const auto& connection : sockets_) {
    const bool is_idle = measure(*connection) == 0 && connection->is_sound();
    if (is_idle && (idle == nullptr || connection->meter.rate() > idle->meter.rate())) {
      idle = connection;
    }
  }
  if (idle == nullptr) return;
  if (idle->meter.rate() == 0 && primary_->meter.is_busy()) return try_if_due(*idle);
  for (const auto& connection : sockets_) {
    SocketConnection& late = *connection;
    const std::optional<double> rate = late.meter.rate_so_far(kLeastLateness);
    if (!late.meter.is_busy() || !rate || kClearlyFaster * *rate >= idle->meter.rate() ||
        late.waits_for_receiver()) {
      continue;
    }
    // Its backlog stays, so that must hold no caller's memory.
    bool has_frames = false;
    for (std::size_t index = 0; index < kept_.size(); ++index) {
      if (kept_[index].carrier != &late) continue;
      has_frames = true;
      release(index);
    }
    late.meter.fall_to(*rate);
    if (primary_ == &late) primary_ = idle;
    if (!has_frames) continue;
    take_frames_off(late, 0);
    owner_.on_output(true);
  }
}

}  // namespace sennit::network
