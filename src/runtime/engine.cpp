#include "runtime/engine.hpp"

#include <sched.h>

#include <algorithm>
#include <bit>
#include <mutex>

#include "base/log.hpp"
#include "base/signals.hpp"

namespace sennit {
namespace {

// A waiter spins, then yields, then sleeps. Waking from sleep costs 30 to 60 us on a virtual
// machine, so the waiter stays awake until that cost is a few per cent of the wait.
constexpr Duration kSpinTime = 20us;
constexpr Duration kAwakeTime = 2ms;
// A yield that lasts between these two times is taken to have run another rank. With nothing else
// to run, a yield takes under 1 us. Another rank soon gives the core back. Any other thread keeps
// the core for a whole time slice, and is no reason to stop spinning.
constexpr Duration kEmptyYieldTime = 3us;
constexpr Duration kLongestRankYieldTime = 200us;
// A yield that lasts a time slice has gone to a busy program, and so will the next. A thread that
// sleeps is run as soon as it is woken, so for a while the waiter sleeps instead.
constexpr Duration kTimeSlice = 1ms;
constexpr Duration kContestedTime = 200ms;
constexpr unsigned kSpinsPerClockReading = 64;

// The progress thread shares its core with the user's computation, so it spins only for about as
// long as a context switch takes.
constexpr Duration kBackgroundSpinTime = 5us;

// Waking the progress thread costs the posting thread a system call, which is wasted if the call is
// waited for at once. So while calls are being posted, the progress thread checks for them at this
// interval. After several checks with nothing posted, it parks until it is woken.
constexpr Duration kIdleCheckInterval = 500us;
constexpr int kIdleChecksBeforeParking = 8;

// A wait that begins within this time of a post leaves the progress thread nothing to gain.
constexpr Duration kPromptWaitTime = 100us;

// How often the progress thread polls for dormant calls while the program is making calls. If
// it slept on the links instead, each of the program's frames would wake it.
constexpr Duration kDormantCheckInterval = 1ms;

// Handing the lock to another thread costs a sleep and a wake-up, as much as 50 short calls do. So
// a driver and a thread that makes call after call have it by turns of this length.
constexpr Duration kTurnTime = 100us;
// Turns begin once the lock has been wanted again after this many hand-overs in a row, and go on
// while it is taken this often in a turn. One call takes it up to twice.
constexpr int kHandOversBeforeTurns = 3;
constexpr std::uint32_t kFewestCallsInTurn = 8;

constexpr int kStepsToCatchUp = 1024;

// With more active sources than this, those that only await input rest, and one system call in each
// step stands for all their reads. With fewer, reading at once saves a system call for each
// message.
constexpr std::size_t kMostSourcesRead = 16;

// Yields the core, and returns for how long. Where ranks outnumber cores, yields are expected to
// take long, and count as zero.
Duration timed_yield(bool is_crowded) {
  const Instant began = is_crowded ? Instant() : Clock::now();
  sched_yield();
  return is_crowded ? 0s : Clock::now() - began;
}

}  // namespace

Engine::Engine()
    : background_(start_thread("sennit-progress", [this] { serve_in_background(); })) {}

void Engine::stop() {
  if (!background_.joinable()) return;
  // Sequentially consistent with idle_wait(): it either sees `stopping_` or is woken here.
  stopping_ = true;
  idle_state_ = kAwake;
  futex_wake_all(idle_state_);
  ring(doorbell());
  background_.join();
}

void Engine::add(Source& source, int descriptor) {
  // Neither activate() nor the rest of this function may fail once the source is listed.
  for (std::vector<Source*>* list : {&active_, &unsignalled_}) {
    list->reserve(std::bit_ceil(source_count_ + 1));
  }
  if (descriptor >= 0) listen(source, descriptor);
  ++source_count_;
  if (source.input() == Source::Input::signalled) ++resting_signalled_;
  if (source.input() == Source::Input::unsignalled) unsignalled_.push_back(&source);
  activate(source);
}

void Engine::forget(Source& source) {
  activate(source);
  std::erase(active_, &source);
  std::erase(unsignalled_, &source);
  --source_count_;
}

void Engine::end_rest(Source& source) noexcept {
  source.is_active_ = true;
  active_.push_back(&source);  // add() has made room
  if (source.input() == Source::Input::signalled) --resting_signalled_;
}

void Engine::listen(Source& source, int descriptor) {
  poller_.add(descriptor, EPOLLIN);
  by_descriptor_[descriptor] = &source;
}

void Engine::watch_for_room(int descriptor, bool wanted) {
  poller_.change(descriptor, wanted ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void Engine::ignore(int descriptor) {
  if (by_descriptor_.erase(descriptor) > 0) poller_.remove(descriptor);
}

void Engine::remove(Source& source) {
  flush();
  forget(source);
}

bool Engine::run_jobs() {
  if (runnable_.empty()) return false;
  // A job that schedules itself again waits for the next step, so that a step stays bounded.
  std::size_t count = 0;
  for ([[maybe_unused]] const Job& job : runnable_) ++count;
  for (; count > 0 && !runnable_.empty(); --count) {
    Job& job = runnable_.pop();
    job.scheduled_ = false;
    try {
      job.resume();
    } catch (const std::exception&) {
      job.fail(std::current_exception());
    }
  }
  return true;
}

bool Engine::poll(Source& source) try {
  return source.poll();
} catch (const std::exception& error) {
  is_local_error(error) ? source.fail_locally(message_of(error)) : source.fail(message_of(error));
  return true;
}

bool Engine::may_rest(const Source& source) {
  const Source::Need need = source.need();
  if (need != Source::Need::input) return need == Source::Need::nothing;
  if (active_.size() <= kMostSourcesRead) return false;
  expect_input_anywhere();
  return true;
}

// Polling one source may activate others, which are then polled in the same step.
bool Engine::poll_active() {
  bool moved = false;
  for (std::size_t index = 0; index < active_.size(); ++index) {
    Source& source = *active_[index];
    if (poll(source)) {
      moved = true;
      source.empty_polls_left_ = kEmptyPollsBeforeRest;
    } else if (--source.empty_polls_left_ == 0) [[unlikely]] {
      source.empty_polls_left_ = kEmptyPollsBeforeRest;
      if (!may_rest(source)) continue;
      source.is_active_ = false;
      if (source.input() == Source::Input::signalled) ++resting_signalled_;
      active_[index--] = active_.back();
      active_.pop_back();
    }
  }
  return moved;
}

bool Engine::poll_one_resting() {
  if (unsignalled_.empty()) return false;
  if (++next_unsignalled_ >= unsignalled_.size()) next_unsignalled_ = 0;
  Source& source = *unsignalled_[next_unsignalled_];
  if (source.is_active_ || !poll(source)) return false;
  activate(source);
  return true;
}

// Those that have no work rest again after one poll.
void Engine::activate_unsignalled() {
  for (Source* source : unsignalled_) {
    if (source->is_active_) continue;
    activate(*source);
    source->empty_polls_left_ = 1;
  }
}

void Engine::check_descriptors() {
  Poller::Events storage;
  dispatch(poller_.wait(storage, 0s), false);
  checks_descriptors_ &= pending_calls_ > 0;
}

bool Engine::step() try {
  if (checks_descriptors_ && resting_signalled_ > 0) [[unlikely]] {
    check_descriptors();
  }
  bool moved = poll_active();
  moved |= poll_one_resting();
  moved |= run_jobs();
  flush();
  return moved;
} catch (const std::exception& error) {
  // There was no memory even to report a failure. The exception stops here, because the driver's
  // own call must stay pending.
  log_exception(error);
  return false;
}

bool Engine::has_work() {
  if (pending_calls_ > 0) return true;
  may_have_backlog_ = std::ranges::any_of(active_, &Source::has_backlog);
  return may_have_backlog_;
}

void Engine::find_driver() {
  // Wakes a sleeping driver, which chose what to wake for before the lock's holder changed things.
  if (driver_ == Driver::waiter) {
    if (waiter_asleep_) ring(doorbell());
    return;
  }
  if (!has_work()) return;
  if (background_asleep_) ring(doorbell());
  if (driver_ == Driver::background) return;
  if (!wake_is_urgent_ && needs_driver_.load(std::memory_order_relaxed)) return;  // already asked
  // Many timed checks after each post would take the cores of a crowded machine.
  idle_checks_due_.store(oversubscribed_ ? 1 : kIdleChecksBeforeParking, std::memory_order_relaxed);
  // Sequentially consistent with idle_wait(): either the progress thread sees `needs_driver_`, or
  // this thread sees its `idle_state_`.
  needs_driver_ = true;
  const std::uint32_t idle_state = idle_state_;
  if (idle_state == kParked || (idle_state == kTimedSleep && wake_is_urgent_)) {
    idle_state_ = kAwake;
    futex_wake_all(idle_state_);
  }
}

void Engine::note_long_post() {
  const Instant now = Clock::now();
  if (long_post_at_ == Instant{}) long_post_at_ = now;
  waits_at_once_ &= now - long_post_at_ < kPromptWaitTime;
  wake_is_urgent_ |= !waits_at_once_;
}

bool Engine::drive(const std::atomic<bool>& done, Duration limit, bool spin) {
  const auto is_done = [&done] { return done.load(std::memory_order_relaxed); };
  if (long_post_at_ != Instant{}) [[unlikely]] {
    waits_at_once_ = Clock::now() - std::exchange(long_post_at_, {}) < kPromptWaitTime;
  }
  // The clock is first read when a wait turns out not to be short.
  Instant deadline{};
  if (driver_ == Driver::waiter) [[unlikely]] {
    deadline = Clock::now() + limit;
    wait_for_driver(done, deadline);
    if (driver_ == Driver::waiter) return is_done();
  }
  driver_ = Driver::waiter;
  needs_driver_.store(false, std::memory_order_relaxed);

  Instant idle_since{};
  bool moved = true;
  bool spinning = spin && !is_oversubscribed();
  for (unsigned steps = 1; !is_done(); ++steps) {
    const bool busy = step();
    if (is_done()) break;
    const bool paused = lock_.is_wanted() && share_lock(Driver::waiter, busy, done);
    if (is_done()) break;
    moved |= busy;
    if ((busy || spinning) && !paused && steps % kSpinsPerClockReading != 0) {
      if (!busy) spin_pause();
      continue;
    }
    const Instant now = Clock::now();
    if (deadline == Instant{}) deadline = now + limit;
    if (now >= deadline) break;
    if (std::exchange(moved, false)) idle_since = spin || steps > 1 ? now : now - kAwakeTime;
    spinning = !is_oversubscribed() && now - idle_since < kSpinTime;
    if (busy || spinning) continue;
    if (now - idle_since < kAwakeTime && now >= contested_until_) {
      yield();
    } else {
      sleep(Driver::waiter, deadline - now);
    }
  }
  driver_ = Driver::none;
  call_ended_.notify_all();
  return is_done();
}

bool Engine::stand_by(const std::atomic<bool>& done, Duration limit) {
  hand_over();
  const Instant deadline = Clock::now() + limit;
  for (Duration left = limit; !done.load(std::memory_order_relaxed);
       left = deadline - Clock::now()) {
    if (left <= 0s) return false;
    await_end_of_call(left);
  }
  return true;
}

void Engine::yield() {
  const bool is_crowded = oversubscribed_;
  Duration time{};
  {
    const Unlocked unlocked(lock_);
    time = timed_yield(is_crowded);
  }
  note_yield(time);
}

void Engine::yield_holding_lock() {
  flush();
  note_yield(timed_yield(oversubscribed_));
}

void Engine::note_yield(Duration time) {
  core_is_shared_ = time > kEmptyYieldTime && time < kLongestRankYieldTime;
  if (time >= kTimeSlice) contested_until_ = Clock::now() + kContestedTime;
}

// Lets the threads that want the lock go first. If they keep asking again, the driver pauses for a
// turn, or until a thread begins to wait. Returns true if it paused.
bool Engine::share_lock(Driver self, bool is_busy, const std::atomic<bool>& done) {
  if (is_busy && timestamp() < turn_ends_) return false;
  lock_.give_way();
  if (!lock_.is_wanted() || driver_ != self || done.load(std::memory_order_relaxed)) {
    hand_overs_ = 0;
    return false;
  }
  hand_overs_ = std::min(hand_overs_ + 1, kHandOversBeforeTurns);
  if (hand_overs_ < kHandOversBeforeTurns) return false;
  const std::uint32_t ticket = lock_.ticket();
  wait_began_.wait(lock_, kTurnTime);
  if (lock_.ticket() - ticket > kFewestCallsInTurn) {
    turn_ends_ = timestamp() + kTurnTime / 1ns;
  } else {
    hand_overs_ = 0;
  }
  return true;
}

void Engine::wait_for_driver(const std::atomic<bool>& done, Instant deadline) {
  hand_over();
  for (Instant now = Clock::now(); now < deadline && driver_ == Driver::waiter;
       now = Clock::now()) {
    if (done.load(std::memory_order_relaxed)) return;
    await_end_of_call(deadline - now);
  }
}

void Engine::await_end_of_call(Duration limit) {
  wait_began_.notify_all();
  call_ended_.wait(lock_, limit);
}

void Engine::sleep(Driver self, Duration limit) {
  sleep_limit_ = limit;
  activate_unsignalled();
  // NOLINTNEXTLINE(*-loop-convert): the list may grow meanwhile
  for (std::size_t index = 0; index < active_.size(); ++index) active_[index]->prepare_to_sleep();
  limit = sleep_limit_;
  if (!step()) {
    bool& asleep = self == Driver::waiter ? waiter_asleep_ : background_asleep_;
    Poller::Events storage;
    std::span<const epoll_event> events;
    asleep = true;
    {
      const Unlocked unlocked(lock_);
      events = poller_.wait(storage, limit);
    }
    asleep = false;
    // If a waiter has taken over meanwhile, leave the doorbell and the sources' wake-up settings to
    // that waiter.
    if (driver_ != self) return;
    dispatch(events, true);
    activate_unsignalled();
  }
  for (Source* source : unsignalled_) source->stop_sleeping();
}

void Engine::dispatch(std::span<const epoll_event> events, bool is_driver) {
  for (const epoll_event& event : events) {
    const int descriptor = event.data.fd;
    if (const auto source = by_descriptor_.find(descriptor); source != by_descriptor_.end()) {
      activate(*source->second);
      source->second->descriptor_is_ready();
    } else if (is_driver && descriptor == doorbell().get()) {
      poller_.silence_doorbell();
    }
  }
}

void Engine::catch_up() {
  check_descriptors();
  activate_unsignalled();
  // Stops once a call is under way: that has a driver, or soon will, and may have any amount of
  // work to do.
  for (int i = 0; i < kStepsToCatchUp && step() && pending_calls_ <= dormant_calls_; ++i) {
  }
}

bool Engine::has_only_dormant_calls() const {
  return pending_calls_ > 0 && pending_calls_ == dormant_calls_ &&
         std::ranges::none_of(active_, &Source::has_backlog);
}

void Engine::relieve_background() {
  if (driver_ != Driver::background || !has_only_dormant_calls()) return;
  driver_ = Driver::none;
  for (Source* source : unsignalled_) source->stop_sleeping();
  ring(doorbell());
}

void Engine::serve_in_background() {
  for (int checks_left = 0; !stopping_;) {
    if (!needs_driver_.load(std::memory_order_relaxed)) {
      idle_wait(checks_left);
    } else if (!drive_in_background()) {
      futex_wait(idle_state_, kTimedSleep, kDormantCheckInterval);
      idle_state_ = kAwake;
    }
  }
}

// Returns false if it leaves dormant calls for later. `idle_state_` is then set under the
// lock, so that find_driver() ends the pause for any work that is urgent.
bool Engine::drive_in_background() {
  const std::scoped_lock guard(lock_);
  needs_driver_.store(false, std::memory_order_relaxed);
  if (driver_ != Driver::none) return true;
  if (std::exchange(has_caller_, false) && has_only_dormant_calls()) {
    catch_up();
    if (has_only_dormant_calls()) {
      needs_driver_.store(true, std::memory_order_relaxed);
      idle_state_ = kTimedSleep;
      return false;
    }
  }
  driver_ = Driver::background;
  Instant last_move = Clock::now();
  while (driver_ == Driver::background && !stopping_ && has_work()) {
    const bool busy = step();
    if (busy) {
      last_move = Clock::now();
    } else if (oversubscribed_ || Clock::now() - last_move > kBackgroundSpinTime) {
      sleep(Driver::background, kForever);
    }
    if (lock_.is_wanted()) share_lock(Driver::background, busy, stopping_);
  }
  if (driver_ == Driver::background) driver_ = Driver::none;
  return true;
}

void Engine::idle_wait(int& checks_left) {
  checks_left = std::max(checks_left - 1, idle_checks_due_.exchange(0, std::memory_order_relaxed));
  const IdleState idle_state = checks_left > 0 ? kTimedSleep : kParked;
  // Sequentially consistent with find_driver() and stop(), so that no wake-up is lost.
  idle_state_ = idle_state;
  if (!needs_driver_ && !stopping_)
    futex_wait(idle_state_, idle_state, idle_state == kTimedSleep ? kIdleCheckInterval : kForever);
  idle_state_ = kAwake;
}

}  // namespace sennit
