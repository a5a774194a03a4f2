#include "state/timing.hpp"

#include <algorithm>

namespace sennit {
namespace {

// A wait of this many seconds is worth the system call that finds the link's latency.
constexpr float kLongWaitSeconds = 1e-3F;

float latency_of(const GroupState& group, int rank) {
  const GroupChannels::PeerChannels* other = group.channels.find(rank);
  const Link* link = other != nullptr ? other->peer->link : nullptr;
  return link != nullptr ? std::chrono::duration<float>(link->latency()).count() : 0;
}

// A program may wait for a collective where Sennit cannot see it, through a future or by polling.
// It is then taken to have waited from the start.
void assume_unseen_waiter(PendingCall& call) {
  if (call.timed.state != TimedCall::State::posted || call.lane != Lane::cpu) return;
  if (call.is_watched()) {
    call.timed.state = TimedCall::State::arrived;
  }
}

}  // namespace

void begin_timing(Timeline& timeline, const GroupState& group, PendingCall& call,
                  bool is_blocking) {
  const Signature& signature = call.record.signature;
  const bool has_arrived =
      call.lane == Lane::cpu && (is_blocking || group.waiters[index_of(Lane::cpu)] > 0);
  if (!timeline.holds(call.position)) {
    call.position =
        timeline.begin(signature, call.record.number, group.channels.group_handle(),
                       has_arrived ? TimedCall::State::arrived : TimedCall::State::posted);
  }
  call.timed = timeline.at(call.position);
  call.transfers.heard = {timeline.new_serial(), call.timed.began};
}

void hear_anew(Timeline& timeline, PendingCall& call) {
  call.transfers.heard = {timeline.new_serial(), timeline.now()};
}

void note_arrival(Timeline& timeline, PendingCall& call) {
  if (call.timed.state != TimedCall::State::posted) return;
  call.timed.state = TimedCall::State::arrived;
  call.timed.arrived = std::max(call.timed.since_began(timeline.now()), 0.0F);
  if (call.lane == Lane::cuda) hear_anew(timeline, call);
  timeline.update(call.position, call.timed);
}

void note_waiter(Timeline& timeline, const GroupState& group, PendingCall& call) {
  if (call.lane == Lane::cuda) return;
  if (call.position != 0) return note_arrival(timeline, call);
  for (PendingCall& other : group.pending) {
    if (other.lane == call.lane) note_arrival(timeline, other);
  }
}

void refresh_timing(Timeline& timeline, const GroupState& group, PendingCall& call) {
  if (!call.timed.is_pending()) return;
  assume_unseen_waiter(call);
  const std::vector<int> awaited = group.awaited(call);
  call.timed.awaited = awaited.empty() ? -1 : group.roster.global(awaited.front());
  timeline.update(call.position, call.timed);
}

void end_timing(Timeline& timeline, const GroupState& group, PendingCall& call, bool has_failed) {
  TimedCall& timed = call.timed;
  if (!timed.is_pending()) return;
  assume_unseen_waiter(call);
  const Heard& heard = call.transfers.heard;
  timed.extend_to(timeline.now());
  timed.state = has_failed ? TimedCall::State::failed : TimedCall::State::done;
  if (!has_failed && heard.awaited >= 0) {
    timed.awaited = group.roster.global(heard.awaited);
    timed.heard = timed.since_began(heard.time);
    // The time that the peer's first frame spent on the way was no fault of that peer's.
    if (timed.heard - timed.arrived > kLongWaitSeconds)
      timed.heard -= latency_of(group, heard.awaited);
    timed.heard = std::clamp(timed.heard, timed.arrived, timed.ended);
  } else if (!has_failed && !timed.on_device) {
    timed.heard = timed.arrived;  // it only sent. A CUDA call that heard nothing ran in NCCL.
  }
  if (heard.last_remote >= 0) timed.remote = group.roster.global(heard.last_remote);
  timeline.update(call.position, timed);
}

}  // namespace sennit
