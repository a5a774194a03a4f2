// How a member's calls are started and ended.
#include "group/member.hpp"

#include "group/attachment.hpp"
#include "group/host_calls.hpp"
#include "group/perform.hpp"
#include "group/place.hpp"
#include "state/timing.hpp"

namespace sennit {

Member::Member(std::shared_ptr<Process> process, Roster roster, const GroupOptions& options)
    : process_(std::move(process)),
      state(*this, process_->router(), std::move(roster),
            [this](int rank) {
              const MemberInfo& member = state.roster[rank];
              process_->connector().dial(member.process, Purpose::data);
              return GroupChannels::Address{member.process.id, member.group_handle};
            }),
      membership(*this),
      cuda(*this, options.cuda_wait),
      hooks_(options.hooks),
      timeout_(bounded(options.timeout)) {}

std::shared_ptr<Member> Member::create(const std::shared_ptr<Process>& process, int rank, int size,
                                       const GroupOptions& options) {
  Roster roster{options.name, rank, options.global_ranks, std::make_shared<MemberTable>(size)};
  const auto destroy = [](Member* member) {
    if (member->process_->is_inherited()) return;
    const std::shared_ptr<Process> last = member->process_;
    const Engine::Guard guard(last->engine);
    delete member;
  };
  Member* member = nullptr;
  {
    const Engine::Guard guard(process->engine);
    member = new Member(process, std::move(roster), options);
  }
  return {member, destroy};
}

// An inline call holds the lock throughout, so neither the watch nor another thread sees it half
// done. If it cannot finish at once, an Operation continues from where it stopped.
bool Member::allows_inline_calls() const {
  return !state.is_closed && !state.failure && !process_->settings.log.shows(LogLevel::debug);
}

// An inline collective always has the default Origin.
bool Member::allows_inline_collective() {
  const Sequencer& sequence = sequencer(Lane::cpu);
  return allows_inline_calls() && !sequence.has_throws() && !Attachment::any() &&
         (sequence.is_free() || is_in_plain_body());
}

// Returns true if this thread runs a body that holds the CPU sequence, and that no callback issued.
bool Member::is_in_plain_body() {
  const Place* place = Place::current_in(*this, Lane::cpu);
  return place != nullptr && place->use == Place::Use::body &&
         place->transfers.origin == Origin() && sequencer(Lane::cpu).is_free_for(*place);
}

bool Member::is_short(const Request& request, const Round& round) const {
  return request.overlap == Overlap::harmless && request.lane() == Lane::cpu &&
         is_one_round(request, round, *layout) && !must_check_for_nan(request.signature);
}

// An inline call lasts a few microseconds at most, unless it yields its core or crosses a network.
// Such a brief call reads the clock only once.
bool Member::are_inline_calls_brief() const {
  return !engine().is_oversubscribed() && layout->host_count() == 1;
}

Timeline::Position Member::begin_inline(const Signature& signature, std::uint64_t number) const {
  return timeline().begin(signature, number, state.channels.group_handle(),
                          TimedCall::State::arrived);
}

void Member::end_inline(Timeline::Position position) {
  TimedCall& timed = timeline().at(position);
  if (!are_inline_calls_brief()) timed.extend_to(timeline().now());
  timed.state = TimedCall::State::done;
}

std::vector<int> Member::send_ahead(std::span<const Request> requests) {
  std::vector<int> sent;
  const Engine::Guard guard(engine());
  if (!allows_inline_collective() || !is_in_plain_body()) return sent;
  std::uint64_t hash = state.journals[index_of(Lane::cpu)].hash();
  try {
    for (const Request& request : requests) {
      const Round round = round_of(request, layout->size());
      if (!is_short(request, round)) break;
      hash = Journal::hash_after(hash, request.signature);
      if (!try_send_round(state.channels, *layout, hash, round, sent.emplace_back())) break;
    }
  } catch (const std::exception&) {
    fail_because(std::current_exception());
    std::rethrow_exception(error_for_call());
  }
  return sent;
}

Work Member::collective(const Request& request, const CallOptions& options, int sent) {
  const Round round = round_of(request, layout->size());
  const bool may_be_inline = !options.async && is_short(request, round);
  const Engine::Guard guard(engine());
  Collective::HeadStart head_start{.sent = sent};
  if (may_be_inline && allows_inline_collective()) {
    watch().note_call();
    engine().note_caller();
    if (sequencer(Lane::cpu).is_free()) state.note_caller(Lane::cpu);
    Journal& journal = state.journals[index_of(Lane::cpu)];
    head_start.record = &journal.start(request.signature, Shape(options.shape));
    try {
      const std::uint64_t hash = head_start.record->hash;
      const bool has_sent = try_send_round(state.channels, *layout, hash, round, head_start.sent);
      // A brief call is timed while its peers' data is on the way from their caches. On a Xeon that
      // costs a call of 128 bytes about half as much as at any other point.
      const bool is_brief = are_inline_calls_brief();
      if (!is_brief) head_start.position = begin_inline(request.signature, journal.started());
      RoundTerms terms;  // NOLINT(*-member-init): set before use
      head_start.has_run = has_sent && try_await_round(state.channels, *layout, hash, round, terms);
      if (is_brief) head_start.position = begin_inline(request.signature, journal.started());
      if (head_start.has_run) finish_round(state.channels, *layout, round, terms);
      if (head_start.has_run && state.channels.confirm_delivery(Lane::cpu)) {
        journal.finish();
        end_inline(head_start.position);
        return {};
      }
    } catch (const std::exception&) {
      fail_because(std::current_exception());
      std::rethrow_exception(error_for_call());
    }
  }
  // These are passed as copies, so that the inline path can keep the originals in registers.
  return run<Collective>(options, Request(request), Collective::HeadStart(head_start));
}

Work Member::message(Kind kind, const Buffer& data, int rank, std::int64_t tag,
                     const CallOptions& options) {
  const Engine::Guard guard(engine());
  PointToPoint::HeadStart head_start;
  if (!options.async && allows_inline_calls()) {
    watch().note_call();
    engine().note_caller();
    state.note_caller(Lane::envelopes);
    Matcher& matcher = state.channels.matcher();
    try {
      if (kind == Kind::send) head_start.has_run = matcher.try_send(data, rank, tag);
      head_start.position =
          begin_inline(PointToPoint::signature_of(state.roster, kind, data, rank, tag), 0);
      if (kind == Kind::recv) head_start.has_run = matcher.try_receive(data, rank, tag);
    } catch (const std::exception&) {
      fail_because(std::current_exception());
      std::rethrow_exception(error_for_call());
    }
    if (head_start.has_run &&
        (kind == Kind::recv || state.channels.channel(rank, Lane::envelopes).confirm_delivery())) {
      end_inline(head_start.position);
      return Operation::done_work(rank, tag);
    }
  }
  return run<PointToPoint>(options, kind, data, rank, tag, PointToPoint::HeadStart(head_start));
}

template <class Type, class... Arguments>
Work Member::run(const CallOptions& options, const Arguments&... arguments) {
  if (options.async) return post(std::make_unique<Type>(*this, arguments..., options));
  Type operation(*this, arguments..., options);
  return run_to_end(operation);
}

Work Member::run_to_end(Operation& operation) {
  submit(operation);
  if (operation.stage != Operation::Stage::ended) operation.await(kForever);
  return operation.outcome();
}

Work Member::post(std::unique_ptr<Operation> posted) {
  Operation& operation = *posted.release();
  submit(operation);
  try {
    if (operation.is_nested) operation.await(kForever);
  } catch (...) {
    // The wait was interrupted. That has ended the call, unless its GPU has yet to stop.
    operation.background.is_abandoned = true;
    if (operation.stage == Operation::Stage::ended) operation.dispose();
    throw;
  }
  if (operation.is_long()) engine().note_long_post();
  return Operation::work_owning(operation);
}

void Member::submit(Operation& operation, bool is_by_caller) {
  const Lane lane = operation.lane;
  // A completion only waits for a call, so it is never nested and nothing can race with it.
  const bool is_completion =
      operation.is_place() && operation.as_place()->use == Place::Use::completion;
  const bool has_order = is_by_caller && is_sequence(lane) && !is_completion;
  Place* place = has_order ? Place::current_in(*this, lane) : nullptr;
  if (place != nullptr || (has_order && Attachment::any())) order_among_callbacks(operation, place);
  engine().call_began();
  watch().note_call();
  if (operation.timeout == 0s) operation.timeout = timeout_;
  if (operation.is_nested) return start(operation);
  if (is_by_caller) state.note_caller(lane);
  if (!is_sequence(lane)) return start(operation);
  Sequencer& sequence = sequencer(lane);
  operation.serial = sequence.new_serial();
  sequence.is_free() || state.is_over(lane) ? start(operation) : sequence.push(operation);
}

// `place` is this thread's own in the operation's sequence, or null.
void Member::order_among_callbacks(Operation& operation, Place* place) try {
  const Sequencer& sequence = sequencer(operation.lane);
  const Attachment* callback = Attachment::current();
  if (place != nullptr && !operation.is_place()) {
    place->await_reached();
    operation.is_nested = true;
    operation.serial = place->serial;
  } else if (callback != nullptr && callback->home() != &sequence) {
    engine().hand_over();
    const Unlocked unlocked(engine().lock());
    if (!callback->await_earlier(sequence)) {
      process_->settings.log.info("a callback stops waiting for earlier ones, and calls group ",
                                  in_quotes(state.roster.name));
    }
  }
  operation.transfers.origin = Attachment::origin_in(sequence, place, *process_);
} catch (const std::bad_alloc&) {
  fail_because(std::current_exception());
}

void Member::start(Operation& operation) {
  const Lane lane = operation.lane;
  if (state.is_over(lane)) [[unlikely]] {
    return finish(operation, error_for_call());
  }
  // A call that was tried inline has its number already.
  if (Record& record = operation.record;
      is_sequence(lane) && !operation.is_place() && record.number == 0) {
    try {
      record = state.journals[index_of(lane)].start(record.signature, record.shape);
      if (sequencer(lane).has_throws() && sequencer(lane).is_first_after_throw(operation)) {
        operation.transfers.origin = operation.transfers.origin.after_throw();
      }
    } catch (const std::bad_alloc&) {
      fail_because(std::current_exception());
      return finish(operation, error_for_call());
    }
  }
  if (is_sequence(lane)) sequencer(lane).note_start(operation);
  operation.stage = Operation::Stage::running;
  state.pending.push(operation);
  if (!operation.is_place()) {
    begin_timing(timeline(), state, operation, !operation.is_async() || operation.is_nested);
  }
  if (process_->settings.log.shows(LogLevel::debug)) [[unlikely]] {
    write_log(LogLevel::debug, concat("rank ", state.roster.global(state.roster.rank), ": ",
                                      describe(operation.record, lane, state.roster.name)));
  }
  try {
    operation.start();
  } catch (const std::exception&) {
    fail_because(std::current_exception());
  }
}

void Member::finish(Operation& operation, std::exception_ptr error) {
  const Lane lane = operation.lane;
  const bool was_running = operation.stage == Operation::Stage::running;
  const bool had_turn = was_running && is_sequence(lane) && !operation.has_left_turn;
  if (operation.stage == Operation::Stage::queued) sequencer(lane).remove(operation);
  if (was_running) state.pending.remove(operation);
  if (had_turn) sequencer(lane).note_end(operation);
  if (had_turn && !error && !operation.is_place()) state.journals[index_of(lane)].finish();
  operation.stage = Operation::Stage::ended;
  if (error) operation.error = std::move(error);
  end_timing(timeline(), state, operation, operation.error != nullptr);
  operation.stop();
  engine().unschedule(operation);
  engine().call_ended();

  const bool is_abandoned = operation.background.is_abandoned;
  if (operation.has_callback) {
    for (Place* follower : operation.background.followers) follower->set_ready(operation.error);
  }
  for (std::atomic<bool>* flag : operation.background.flags) {
    flag->store(true, std::memory_order_relaxed);
  }
  operation.done.store(true, std::memory_order_release);  // pairs with Operation::has_ended()
  if (is_abandoned) operation.dispose();
  if (had_turn && !sequencer(lane).queue().empty()) advance(lane);
}

void Member::leave_turn(Operation& operation) {
  operation.has_left_turn = true;
  sequencer(operation.lane).note_end(operation);
  state.journals[index_of(operation.lane)].finish();
  advance(operation.lane);
}

void Member::advance(Lane lane) {
  sequencer(lane).advance([this](Operation& next) { start(next); });
}

bool Member::is_busy(Lane lane) {
  const Engine::Guard guard(engine());
  Place* place = Place::current_in(*this, lane);
  if (place != nullptr) place->await_reached();
  return place == nullptr && !sequencer(lane).is_free();
}

std::uint64_t Member::thread_behind(Lane lane) const {
  for (const Operation& queued : sequencers_[index_of(lane)].queue()) {
    if (queued.waiting_thread != 0) return queued.waiting_thread;
  }
  return 0;
}

void Member::set_timeout(std::chrono::milliseconds timeout) {
  if (timeout <= 0ms) refuse("a group's timeout must be positive");
  const Engine::Guard guard(engine());
  timeout_ = bounded(timeout);
}

}  // namespace sennit
