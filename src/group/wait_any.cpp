// Waits for the first of several calls to end.
#include <algorithm>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "group/member.hpp"
#include "group/place.hpp"
#include "sennit/detail.hpp"

namespace sennit {
namespace {

// How often a thread that drives one engine looks at the calls of another.
constexpr Duration kOtherEnginePeriod = 1ms;

// One thread's wait for calls that share an engine, whose lock it needs. The watch sees a wait for
// one of them, with the rest as alternatives. So it finds a deadlock only if all are stuck.
class AnyWait {
 public:
  explicit AnyWait(std::vector<Operation*> calls) : calls_(std::move(calls)), shown_(choose()) {
    for (Operation* call : calls_) {
      alternatives_.push_back({&call->member.state, call});
      call->background.flags.reserve(call->background.flags.size() + 1);
    }
    for (Operation* call : calls_) {
      call->background.flags.push_back(&has_ended_);
      if (call->stage == Operation::Stage::ended) has_ended_.store(true, std::memory_order_relaxed);
    }
    shown_.alternatives = alternatives_;
  }
  AnyWait(const AnyWait&) = delete;
  AnyWait& operator=(const AnyWait&) = delete;
  ~AnyWait() {
    for (Operation* call : calls_) std::erase(call->background.flags, &has_ended_);
    if (shown_.alternatives.data() == alternatives_.data()) shown_.alternatives = {};
    // A program whose other calls keep ending is not stuck on this one.
    if (has_ended_.load(std::memory_order_relaxed) && shown_.notes && shown_.envelope != nullptr) {
      PendingCall::Notes& notes = *shown_.notes;
      notes.waited_since = Clock::now();
      notes.next_warning =
          notes.waited_since - notes.since + shown_.member.process().settings.warn_after;
    }
  }

  void drive(Duration limit, bool spin) { shown_.member.engine().drive(has_ended_, limit, spin); }
  [[nodiscard]] Operation& shown() const { return shown_; }

 private:
  // Prefers a message, since a collective is timed whether or not it is waited for.
  [[nodiscard]] Operation& choose() const {
    const auto message = std::ranges::find_if(
        calls_, [](const Operation* call) { return call->envelope != nullptr; });
    return message != calls_.end() ? **message : *calls_.front();
  }

  std::vector<Operation*> calls_;
  Operation& shown_;
  Operation::Waiter waiter_{shown_};
  std::vector<PendingCall::Alternative> alternatives_;
  std::atomic<bool> has_ended_ = false;  // atomic only because Engine::drive() needs that
};

// Returns the index of the first work that has ended, or their number. It marks the others as
// polled, so that a receive whose source has left fails alone.
std::size_t first_done(std::span<const Work* const> works) {
  return static_cast<std::size_t>(std::ranges::find_if(works, &Work::done) - works.begin());
}

// A callback that waits for a later collective moves behind it. That must not depend on which of
// the works has ended by now, or ranks would order the callback's own collectives differently.
void make_way_for_all(std::span<const Work* const> works) {
  for (const Work* work : works) {
    const Operation* call = Operation::of(*work);
    if (call == nullptr || Place::current_in(call->member, call->lane) == nullptr) continue;
    const Engine::Guard guard(call->member.engine());
    if (!call->has_ended()) Place::make_way_for(call->member, call->lane, call->serial);
  }
}

// Returns true if one of `works`, which were all pending just now, has ended within `limit`.
bool await_any(std::span<const Work* const> works, Duration limit) {
  Member& member = Operation::of(*works.front())->member;
  Engine& engine = member.engine();
  std::vector<Operation*> calls;
  for (const Work* work : works) {
    Operation* call = Operation::of(*work);
    call->member.check_not_inherited();
    if (&call->member.engine() == &engine) calls.push_back(call);
  }
  const Duration slice = calls.size() == works.size() ? kHookPeriod : kOtherEnginePeriod;
  const WaitHooks& hooks = member.hooks();
  const Instant deadline = Clock::now() + limit;
  const Engine::Guard guard(engine);
  AnyWait wait(std::move(calls));
  Operation& shown = wait.shown();
  shown.is_wait_timed = limit < kForever;
  if (shown.envelope != nullptr && shown.is_wait_timed) {
    shown.timeout = std::max(shown.timeout, limit + kHookPeriod);
  }
  for (bool is_first = true;; is_first = false) {
    wait.drive(std::clamp<Duration>(deadline - Clock::now(), 0s, slice), is_first);
    if (first_done(works) < works.size()) return true;
    if (Clock::now() >= deadline) return false;
    engine.hand_over();
    std::string site;
    {
      const Unlocked unlocked(engine.lock());
      if (is_first && hooks.call_site != nullptr) site = hooks.call_site();
      if (hooks.check_interrupt != nullptr) hooks.check_interrupt();
    }
    if (is_first && shown.stage != Operation::Stage::ended) shown.site = std::move(site);
  }
}

}  // namespace

std::size_t detail::wait_any(std::span<const Work* const> works,
                             std::chrono::milliseconds timeout) {
  if (works.empty()) refuse("wait_any: there is no work to wait for");
  make_way_for_all(works);
  const bool has_timeout = timeout != std::chrono::milliseconds::max();
  if (first_done(works) < works.size() ||
      await_any(works, has_timeout ? std::min(bounded(timeout), kForever - 1s) : kForever)) {
    return first_done(works);
  }
  throw Error(Cause::still_pending,
              concat("the wait's timeout of ", seconds_text(timeout),
                     " ran out. Still pending: ", Operation::of(*works.front())->describe_pending(),
                     works.size() > 1 ? concat(", and ", works.size() - 1, " more") : ""));
}

std::size_t wait_any(std::span<const Work> works, std::chrono::milliseconds timeout) {
  std::vector<const Work*> each;
  each.reserve(works.size());
  for (const Work& work : works) each.push_back(&work);
  return detail::wait_any(each, timeout);
}

}  // namespace sennit
