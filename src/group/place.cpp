#include "group/place.hpp"

#include "base/limits.hpp"
#include "group/attachment.hpp"
#include "group/member.hpp"
#include "runtime/thread.hpp"

namespace sennit {
namespace {

thread_local Place* current_place = nullptr;

}  // namespace

Place::Place(Member& member, Lane lane, Use use)
    : Operation(member, lane, {.kind = Kind::callback}, {.async = true}),
      use(use),
      last_change(Attachment::last_change_seen()) {
  code_.reserve(1);  // so that code can be moved in without failing
}

Place* Place::current() { return current_place; }

Place* Place::current_in(const Member& member, Lane lane) {
  Place* place = current_place;
  const bool is_here = place != nullptr && &place->member == &member && place->lane == lane;
  return is_here && is_sequence(lane) ? place : nullptr;
}

Work Place::enqueue(Member& member, Lane lane, std::function<void()> body, bool is_awaited) {
  auto place = std::make_unique<Place>(member, lane, Use::body);
  if (lane == Lane::cuda) member.cuda.is_used.store(true, std::memory_order_relaxed);
  if (Place* outer = current_in(member, lane)) {
    {
      const Engine::Guard guard(member.engine());
      outer->await_reached();
    }
    body();
    // The Work still names its sequence, as it does on a rank where this call is not nested.
    place->serial = outer->serial;
    place->stage = Stage::ended;
    place->done.store(true, std::memory_order_relaxed);
    return work_owning(*place.release());
  }
  place->code_.emplace_back([body = std::move(body)](const std::exception_ptr&) { body(); });
  place->background.is_awaited = is_awaited;
  const Engine::Guard guard(member.engine());
  member.fail_unless_helped();
  return member.post(std::move(place));
}

bool Place::follow(Operation& call, Use use, Code& code) {
  Member& member = call.member;
  auto place = std::make_unique<Place>(member, call.callback_lane(), use);
  place->awaited = {call.serial};
  const Engine::Guard guard(member.engine());
  if (call.stage != Stage::ended) member.fail_unless_helped();
  if (call.stage == Stage::ended) return false;
  std::vector<Place*>& followers = call.background.followers;
  if (!is_sequence(place->lane) && !followers.empty()) {
    followers.front()->code_.push_back(std::move(code));  // one job keeps them in order
    return true;
  }
  followers.push_back(place.get());
  call.has_callback = true;
  place->code_.push_back(std::move(code));
  // Whoever takes a future often waits for it next, which is quicker than waking a thread.
  place.release()->join_queue(use != Use::completion || call.lane != Lane::cpu || call.is_long());
  return true;
}

Place& Place::reserve(Member& member, Lane lane, std::vector<std::uint64_t> awaited, Code& code) {
  auto place = std::make_unique<Place>(member, lane, Use::callback);
  place->awaited = std::move(awaited);
  const Engine::Guard guard(member.engine());
  member.fail_unless_helped();
  place->code_.push_back(std::move(code));
  place->join_queue(true);
  return *place.release();
}

void Place::join_queue(bool is_urgent) {
  if (is_sequence(lane)) member.submit(*this);
  if (use == Use::callback) {
    member.sequencer(lane).add_callback(*this);
    launch_callbacks();  // submit() may have unlocked, and the place become ready meanwhile
  }
  // A thread that attaches code to a call is not going to wait for that call.
  if (is_urgent) member.engine().wake_progress_thread();
}

void Place::make_way_for(Member& member, Lane lane, std::uint64_t serial) try {
  Place* place = current_in(member, lane);
  if (place == nullptr || place->use == Use::body) return;
  Sequencer& sequencer = member.sequencer(lane);
  if (place->stage == Stage::running && sequencer.is_ahead_of(*place, serial)) {
    member.state.pending.remove(*place);
    place->notes.reset();
    place->is_reached_.store(false, std::memory_order_relaxed);
    sequencer.note_end(*place);
    sequencer.push(*place);
  }
  sequencer.move_behind(*place, serial);
  member.advance(lane);
  place->launch_callbacks();
  member.engine().wake_progress_thread();
} catch (const std::bad_alloc&) {
  member.fail_because(std::current_exception());  // this rank's order may now differ from others'
}

void Place::await_reached() {
  while (!is_reached_.load(std::memory_order_relaxed)) {
    member.engine().drive(is_reached_, kForever, false);
  }
}

void Place::set_reached() {
  is_reached_.store(true, std::memory_order_relaxed);
  member.engine().wake_waiters();
}

void Place::start() {
  set_reached();
  if (use != Use::body) return;
  is_dormant_ = true;
  member.engine().count_dormant_calls(1);
  launch();
}

void Place::stop() {
  if (std::exchange(is_dormant_, false)) member.engine().count_dormant_calls(-1);
  set_reached();
}

// A body drives the links itself when it waits, which saves a hand-off for each of its calls.
bool Place::drive(Duration limit, bool spin) {
  const Instant began = Clock::now();
  Engine& engine = member.engine();
  return engine.drive(is_reached_, limit, spin) &&
         engine.stand_by(done, limit - (Clock::now() - began));
}

void Place::set_ready(std::exception_ptr outcome) {
  outcome_ = std::move(outcome);
  is_ready = true;
  if (use != Use::callback) return launch();
  member.sequencer(lane).note_ready();
  launch_callbacks();
}

void Place::launch_callbacks() {
  if (Place* next = member.sequencer(lane).take_next_callback()) next->launch();
}

void Place::keep_on_helper(Member& member, std::uint64_t serial) {
  const Engine::Guard guard(member.engine());
  if (Place* place = member.sequencer(Lane::cpu).find_completion(serial))
    place->needs_helper_ = true;
}

void Place::complete_here(Member& member, std::uint64_t serial, Duration limit) {
  Place* place = nullptr;
  {
    const Engine::Guard guard(member.engine());
    place = member.sequencer(Lane::cpu).find_completion(serial);
    if (place == nullptr || place->is_launched || std::exchange(place->is_claimed_, true)) return;
    const bool is_due = member.engine().drive(place->is_due_, limit);
    place->is_claimed_ = false;
    if (!is_due) return member.engine().wake_progress_thread();
    // Converting an error runs the binding's own code, in which a signal handler could start.
    if (place->needs_helper_ || place->outcome_) return place->launch();
    place->is_launched = place->runs_on_waiter = true;
  }
  place->run();
}

void Place::launch() {
  if (is_claimed_) {
    is_due_.store(true, std::memory_order_relaxed);
    return member.engine().wake_waiters();
  }
  is_launched = true;
  retry_on_reserve([this] { queue_on_helper([this] { run(); }); });
}

void Place::run() {
  // The member must outlive the last unlock, by when a body may have been destroyed.
  const std::shared_ptr<Member> owner = background.owner;
  const bool has_work = use == Use::body;
  std::ignore = Engine::Guard(owner->engine());  // once it is free, the awaited call's Work is done
  const std::exception_ptr thrown = run_code();
  {
    const Engine::Guard guard(owner->engine());
    // Later calls would otherwise take the numbers of those that the body did not get to make.
    if (thrown && !owner->state.next_has_failed(lane)) owner->fail_because(thrown);
    if (use == Use::callback) {
      owner->sequencer(lane).remove_callback(*this);
      launch_callbacks();
    }
    if (!has_work) owner->engine().wake_progress_thread();
    if (is_sequence(lane) && stage != Stage::ended) owner->finish(*this, thrown);
  }
  if (!has_work) delete this;
}

// Returns what a body threw. Other code has no caller to throw to.
std::exception_ptr Place::run_code() {
  std::exception_ptr thrown;
  current_place = this;
  for (const Code& code : code_) {
    thrown = thrown_by([&] { code(outcome_); });
    if (!thrown || use == Use::body) continue;
    write_log(LogLevel::error,
              concat("a callback threw: ", Failure::of(std::exchange(thrown, nullptr)).message));
  }
  // A body's Work may live on, but what its code holds must go now.
  if (use == Use::body) code_.clear();
  current_place = nullptr;
  return thrown;
}

}  // namespace sennit
