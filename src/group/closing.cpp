// How a member leaves its group, and what becomes of its pending calls.
#include <algorithm>

#include "cuda/tuning.hpp"
#include "group/member.hpp"
#include "group/place.hpp"
#include "group/stream_order.hpp"
#include "runtime/thread.hpp"
#include "watch/evidence.hpp"

namespace sennit {
namespace {

constexpr Duration kInterruptPeriod = 20ms;
// How long a closing group waits for calls that make no progress: normally, and after an error.
constexpr Duration kClosingGrace = 5s;
constexpr Duration kGraceAfterError = 1s;
// How much longer a closing group waits for its frames to be delivered, and how often it repeats
// its farewell meanwhile. A farewell makes a receiver read its links even if it is in no call.
constexpr Duration kDeliveryGrace = 500ms;
constexpr Duration kReminderPeriod = 50ms;

Link* link_used_by(const WatchedGroup& group, int rank) {
  const GroupChannels::PeerChannels* other = group.state.channels.find(rank);
  return other != nullptr ? other->peer->link : nullptr;
}

// Returns the members that have not gone, and may not have received all that was sent to them.
std::vector<int> undelivered(const WatchedGroup& group, const Connector& connector) {
  std::vector<int> ranks;
  for (int rank = 0; rank < group.roster.size(); ++rank) {
    const Link* link = link_used_by(group, rank);
    const ControlConnection* control = connector.control(group.roster[rank].process.id);
    const bool owes = (link != nullptr && !link->is_settled() &&
                       group.state.channels.find(rank)->frames_sent() > 0) ||
                      (control != nullptr && !control->is_settled());
    if (owes && !group.has_gone(rank)) ranks.push_back(rank);
  }
  return ranks;
}

// Says farewell, and asks for it and all earlier frames to be acknowledged. The links' requests go
// first, since the farewell is what makes an idle member read them.
void take_leave(Watch& watch, WatchedGroup& group, const Connector& connector) {
  for (const int rank : group.state.channels.ranks_in_use()) {
    if (Link* link = link_used_by(group, rank)) link->settle();
  }
  watch.say_farewell(group);
  for (const ProcessId peer : connector.connected_peers()) {
    if (group.roster.rank_of(peer) >= 0) connector.control(peer)->settle();
  }
}

}  // namespace

// A receive is not waited for, since nobody is going to read its buffer.
const PendingCall* Membership::call_to_finish() const {
  // Later calls may be queued behind this thread's own place, and would never finish.
  if (const Place* place = Place::current();
      place != nullptr && Place::current_in(member_, place->lane) != nullptr) {
    return nullptr;
  }
  for (const PendingCall& call : state_.pending) {
    if (!call.is_dispensable()) return &call;
  }
  return member_.cuda.poller.first_deferred();
}

void Membership::finish_calls_on_close() {
  const Engine::Guard guard(member_.engine());
  finishes_calls_ = true;
}

// This wait has no deadline of its own. The watch treats it like any other wait: it warns, and
// fails the group at the call's timeout.
void Membership::finish_calls(bool is_exiting) {
  if (member_.process().is_inherited()) return;
  const Engine::Guard guard(member_.engine());
  if (finishes_calls_) {
    const Duration timeout = member_.timeout();
    member_.engine().hand_over();
    const Unlocked unlocked(member_.engine().lock());
    await_unseen_calls(member_, timeout, true);
  }
  const std::atomic<bool> never = false;
  const std::uint64_t thread = this_thread();
  // At exit, a thread that is still blocked in a call is a daemon, so the group's calls are not
  // waited for. A helper that is blocked in a nested call is the exception.
  for (const PendingCall& call : state_.pending) {
    const bool is_nested = static_cast<const Operation&>(call).is_nested;  // NOLINT(*-downcast)
    const bool is_blocked = call.waiting_thread != 0 && !call.is_dispensable();
    if (is_exiting && is_blocked && !is_nested) return;
  }
  const auto wait_as = [this](std::uint64_t from, std::uint64_t to) {
    for (PendingCall& call : state_.pending) {
      if (call.is_dispensable() || call.waiting_thread != from) continue;
      call.waiting_thread = to;
    }
  };
  Instant checked = Clock::now();
  bool has_waited = false;
  while (finishes_calls_ && !state_.is_closed && !state_.failure &&
         !(is_exiting && member_.watch().last_error()) && call_to_finish() != nullptr) {
    has_waited = true;
    wait_as(0, thread);
    member_.engine().drive(never, 1ms, false);
    if (member_.hooks().check_interrupt == nullptr || Clock::now() - checked < kInterruptPeriod)
      continue;
    checked = Clock::now();
    member_.engine().hand_over();
    try {
      const Unlocked unlocked(member_.engine().lock());
      member_.hooks().check_interrupt();
    } catch (...) {
      finishes_calls_ = false;
      wait_as(thread, 0);
      throw;
    }
  }
  // The failure is logged, since no caller is left to receive it.
  if (has_waited && state_.failure && !state_.is_closed)
    write_log(LogLevel::error, state_.failure->message);
}

bool Membership::falls_idle(Instant deadline) {
  const Engine::Guard guard(member_.engine());
  const std::atomic<bool> never = false;
  // The wait ends early after an error: peers may be stuck for good, and should hear at once that
  // this rank is leaving.
  while (call_to_finish() != nullptr && !member_.watch().last_error() && Clock::now() < deadline)
    member_.engine().drive(never, 1ms, false);
  return call_to_finish() == nullptr;
}

bool Membership::is_waited_on() const {
  const Engine::Guard guard(member_.engine());
  for (const PendingCall& call :
       state_.pending) {  // NOLINT(*-anyofallof): a Chain is no std::ranges::range
    if (call.waiting_thread != 0 || call.has_callback) return true;
  }
  return meeting_ != nullptr;
}

// No warning is needed if a thread waits for the call, since that thread gets an error.
void Membership::warn_of_dropped_calls() const {
  const PendingCall* first = call_to_finish();
  if (first == nullptr || first->waiting_thread != 0 || state_.failure) return;
  int later = -1;
  for (const PendingCall& call : state_.pending) later += !call.is_dispensable() ? 1 : 0;
  for (const Lane lane : {Lane::cpu, Lane::cuda}) {
    for (const Operation& queued : member_.sequencer(lane).queue()) {
      later += !queued.is_place() || queued.as_place()->use == Place::Use::body ? 1 : 0;
    }
  }
  member_.process().settings.log.warn(
      "rank ", state_.roster.global(state_.roster.rank), " leaves its group and drops ",
      describe(first->record, first->lane, state_.roster.name),
      later > 0 ? concat(", and ", later, " more") : "",
      "\nWait for each call before the group is destroyed or the process exits.");
}

Instant Membership::close(Instant since) {
  if (member_.process().is_inherited()) return since;
  await_unseen_calls(member_, kClosingGrace, false);
  std::shared_future<void> released;
  Instant deadline;
  {
    const Engine::Guard guard(member_.engine());
    since = wind_down(since);
    released = member_.cuda.released;
    deadline = member_.cuda.release_began + cuda::tuning.abort_limit + kGraceAfterError;
  }
  // Waits for the helper that releases the CUDA state. The process may be about to exit, and must
  // not do so while that helper is inside the CUDA driver.
  if (released.valid()) released.wait_until(deadline);
  return since;
}

Instant Membership::wind_down(Instant since) {
  const auto grace = [this] {
    return state_.failure || member_.watch().last_error() ? kGraceAfterError : kClosingGrace;
  };
  since = await_moving_calls(since, grace);
  if (state_.is_closed) return since;
  warn_of_dropped_calls();
  drop_calls();
  await_delivery(since + grace() + kDeliveryGrace);
  leave();
  return since;
}

// The process and its links stay, so what has been sent arrives without being waited for.
void Membership::retire() {
  await_unseen_calls(member_, kClosingGrace, false);
  const Engine::Guard guard(member_.engine());
  await_moving_calls(Clock::now(), [] { return kGraceAfterError; });
  if (!state_.is_closed) {
    drop_calls();
    leave();
  }
  member_.cuda.poller.note_raised();  // the program is recovering from any failure
}

// Waits until no call is left, or none has moved for `grace`. Returns when one last moved.
Instant Membership::await_moving_calls(Instant since, const std::function<Duration()>& grace) {
  const std::atomic<bool> never = false;
  std::uint64_t last_moves = 0;
  for (bool first = true; !state_.is_closed && call_to_finish() != nullptr; first = false) {
    std::uint64_t moves = state_.journals[0].finished() + state_.journals[1].finished();
    for (const PendingCall& call : state_.pending) moves += call.transfers.moves;
    if (std::exchange(last_moves, moves) != moves && !first) since = Clock::now();
    if (Clock::now() - since > grace()) break;
    member_.engine().drive(never, 1ms, false);
  }
  return since;
}

void Membership::drop_calls() {
  if (member_.cuda.poller.first_nccl_tail() != 0) {
    fail_from_nccl_on(Cause::departed, "left before NCCL had finished its calls of group ");
  }
  state_.is_closed = true;
  member_.end_failed_calls();
}

// Says farewell, and waits until the other members have received what was sent to them. The process
// may be about to exit, which would lose what its links still hold.
void Membership::await_delivery(Instant deadline) {
  const std::atomic<bool> never = false;
  if (WatchedGroup* group = member_.watch().find(state_)) {
    take_leave(member_.watch(), *group, member_.process().connector());
  }
  for (Instant reminded = Clock::now();;) {
    // Another thread may make the member leave while this one drives.
    const WatchedGroup* group = member_.watch().find(state_);
    if (group == nullptr) return;
    const std::vector<int> owed = undelivered(*group, member_.process().connector());
    if (owed.empty()) return;
    if (Clock::now() >= deadline) return warn_of_undelivered(*group, owed);
    if (Clock::now() - reminded > kReminderPeriod) {
      reminded = Clock::now();
      for (const int rank : owed) member_.watch().say_farewell(*group, rank);
    }
    member_.engine().drive(never, 1ms, false);
  }
}

void Membership::warn_of_undelivered(const WatchedGroup& group, std::vector<int> ranks) const {
  std::erase_if(ranks, [&](int rank) {
    const Link* link = link_used_by(group, rank);
    return link == nullptr || link->is_settled();
  });
  if (ranks.empty() || state_.failure || member_.watch().last_error()) return;
  member_.process().settings.log.warn(
      "rank ", group.roster.global(group.roster.rank), " leaves group ",
      in_quotes(group.roster.name), " before its last data has reached ",
      rank_list(group.roster.global(ranks)),
      "\nThe network may be down. If this process ends now, that data is lost.");
}

void Membership::abort() {
  if (member_.process().is_inherited()) return;
  const Engine::Guard guard(member_.engine());
  if (state_.is_closed) return;
  fail_from_nccl_on(Cause::aborted, "aborted group ");
  member_.cuda.poller.note_raised();  // the caller knows that its calls have failed
  leave();
}

// Leaving aborts NCCL, so the other ranks' kernels cannot finish either.
void Membership::fail_from_nccl_on(Cause cause, const char* what) {
  Failure failure = state_.blame_self(cause, concat(what, in_quotes(state_.roster.name)));
  failure.first_failed[index_of(Lane::cuda)] = member_.cuda.poller.first_nccl_tail();
  member_.fail(std::move(failure));
}

void Membership::leave() {
  state_.is_closed = true;
  if (meeting_ != nullptr) {
    const std::string what = concat("left while joining group ", in_quotes(state_.roster.name));
    meeting_->abandon(state_.blame_self(Cause::departed, what).error());
  }
  member_.end_failed_calls();
  member_.watch().remove(state_);
  state_.channels.close();
}

}  // namespace sennit
