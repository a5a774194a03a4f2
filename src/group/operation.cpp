#include "group/operation.hpp"

#include "base/limits.hpp"
#include "group/member.hpp"
#include "group/place.hpp"
#include "runtime/thread.hpp"
#include "state/timing.hpp"
#include "watch/disagreement.hpp"
#include "watch/evidence.hpp"

namespace sennit {
namespace {

// The hooks' first call comes sooner than the rest, so that the call's site is known by the time
// that the watch asks for it.
constexpr Duration kFirstHookTime = 20ms;

}  // namespace

Operation::Waiter::Waiter(Operation& operation) : operation_(operation) {
  if (operation.waiters_++ == 0) operation.waiting_thread = this_thread();
  count(1);
  note_waiter(operation.member.timeline(), operation.member.state, operation);
}

Operation::Waiter::~Waiter() {
  if (--operation_.waiters_ == 0) operation_.waiting_thread = 0;
  count(-1);
}

void Operation::Waiter::count(int change) {
  if (is_sequence(operation_.lane))
    operation_.member.state.waiters[index_of(operation_.lane)] += change;
}

Operation::Operation(Member& member, Lane lane, const Signature& signature,
                     const CallOptions& options)
    : PendingCall(member.engine(), *this), member(member) {
  this->lane = lane;
  is_blocking = !options.async;
  record.signature = signature;
  if (options.shape.size() > 1) record.shape = Shape(options.shape);
  if (options.timeout > 0ms) timeout = bounded(options.timeout);
  if (options.async) {
    background.owner = member.shared_from_this();
    background.keep_alive = options.keep_alive;
  }
}

void Operation::fail(const std::exception_ptr& thrown) { member.fail_because(thrown); }

bool Operation::has_succeeded(const Task& task) {
  if (!task.await_ready()) {
    if (transfers.mismatch) report_mismatch();
    return false;
  }
  try {
    task.await_resume();
  } catch (const std::exception&) {
    member.fail_because(std::current_exception());
    return false;
  }
  return true;
}

// Unless the frame itself shows what differs, the call stays pending until the watch has learnt
// what the sender called.
void Operation::report_mismatch() {
  if (auto failure = find_mismatch(member.state, *this)) return member.fail(std::move(*failure));
  member.watch().suspect(member.state, lane, record.number);
}

bool Operation::wait(Duration limit) {
  const Engine::Guard guard(member.engine());
  // A send or a receive is timed only while it is waited for, so a longer wait extends its timeout.
  if (envelope != nullptr && limit < kForever) timeout = std::max(timeout, limit + kHookPeriod);
  if (stage != Stage::ended) Place::make_way_for(member, lane, serial);
  return stage == Stage::ended || await(limit);
}

bool Operation::await(Duration limit) {
  const Waiter waiter(*this);
  is_wait_timed = limit < kForever;
  const WaitHooks& hooks = member.hooks();
  const bool has_hooks = hooks.check_interrupt != nullptr || hooks.call_site != nullptr;
  const Duration first = has_hooks ? std::min(limit, kFirstHookTime) : limit;
  return drive(first, true) || (limit > first && await_with_hooks(limit - first));
}

bool Operation::drive(Duration limit, bool spin) {
  return member.engine().drive(done, limit, spin);
}

bool Operation::await_with_hooks(Duration limit) {
  const WaitHooks& hooks = member.hooks();
  // A signal handler's collective would start inside this thread's place, beside the running one.
  const Place* place = Place::current();
  const bool is_interruptible =
      hooks.check_interrupt != nullptr && (place == nullptr || !place->runs_on_waiter);
  const Instant deadline = Clock::now() + limit;
  for (bool first = true;; first = false) {
    // A hook may have to wait for the GIL. Meanwhile the progress thread drives the links.
    member.engine().hand_over();
    const std::uint64_t moves = transfers.moves;
    std::string found_site;
    try {
      const Unlocked unlocked(member.engine().lock());
      if (first && hooks.call_site != nullptr) found_site = hooks.call_site();
      if (is_interruptible) hooks.check_interrupt();
    } catch (...) {
      interrupt();
      throw;
    }
    if (stage == Stage::ended) return true;
    if (first) site = std::move(found_site);
    const Duration left = deadline - Clock::now();
    if (left <= 0s) return false;
    if (drive(std::min(left, kHookPeriod), transfers.moves != moves)) return true;
  }
}

void Operation::interrupt() {
  if (stage == Stage::running) {
    const PendingCall* inner = member.state.call_inside(*this);
    const std::string call =
        describe(inner != nullptr ? inner->record : record, lane, member.state.roster.name);
    member.fail(member.state.blame_self(Cause::interrupted, concat("was interrupted in ", call)));
  } else if (stage == Stage::queued && (!is_async() || background.is_awaited)) {
    member.finish(*this);
  }
}

bool Operation::abandon() {
  const Engine::Guard guard(member.engine());
  background.is_abandoned = true;
  return stage == Stage::ended;
}

void Operation::dispose() {
  dispose_on_helper([this] { delete this; });
}

Work Operation::outcome() const {
  if (!error) return done_work(source, tag);
  member.cuda.poller.note_raised();
  std::rethrow_exception(error);
}

std::string Operation::describe_pending() const {
  const Engine::Guard guard(member.engine());
  const Roster& roster = member.state.roster;
  std::vector<int> ranks;
  if (stage == Stage::running) ranks = member.state.awaited(*this);
  for (int& rank : ranks) rank = roster.global(rank);
  return concat(describe(record, lane, roster.name),
                ranks.empty() ? "" : concat(", which is waiting for ", rank_list(ranks)));
}

}  // namespace sennit
