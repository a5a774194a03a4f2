// How a session shares long frames out among its connections.
#include <algorithm>

#include "links/tcp/session.hpp"

namespace sennit::tcp {
namespace {

// Short frames move to a connection that is this many times faster than theirs.
constexpr double kClearlyFaster = 2;
// Estimates are rough, so a slower connection gets a frame only if it seems this much sooner there.
constexpr double kStripingMargin = 1.1;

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

// Chooses the connection on which the frame would arrive first, behind what is under way there. So
// each carries a share in proportion to its rate, and one too slow to help carries nothing.
Connection& Session::choose(std::size_t length) {
  Connection* best = primary_;
  const auto arrival_on = [&](Connection& connection) {
    const auto bytes = static_cast<double>(measure(connection) + length);
    return connection.meter.rate() > 0 ? bytes / connection.meter.rate() : 0;
  };
  double soonest = arrival_on(*primary_);
  for (const auto& other : connections_) {
    if (other.get() == primary_ || !other->is_sound()) continue;
    const double arrival = arrival_on(*other) * kStripingMargin;
    if (arrival == 0 || arrival >= soonest) continue;
    best = other.get();
    soonest = arrival;
  }
  if (best->meter.rate() > kClearlyFaster * primary_->meter.rate()) primary_ = best;
  const Instant now = Clock::now();
  best->next_trial = now + std::max(best->trial_pause, kFirstTrialPause);
  for (const auto& other : connections_) {
    if (other.get() != primary_ && other->is_sound()) try_if_due(*other);
  }
  best->meter.start();
  return *best;
}

}  // namespace sennit::tcp
