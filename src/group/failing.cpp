// How a member's group fails, and how its calls and callers learn of that.
#include "group/member.hpp"
#include "watch/evidence.hpp"

namespace sennit {
namespace {

// In bytes. The reason for a refusal travels with every report to the watch.
constexpr std::size_t kLongestRefusal = 400;

Operation& operation_of(PendingCall& call) {
  return static_cast<Operation&>(call);  // NOLINT(*-downcast): every pending call is one
}

// Returns nullopt unless `thrown` is a NanFound.
std::optional<Failure> nan_failure(const GroupState& state, const std::exception_ptr& thrown) try {
  std::rethrow_exception(thrown);
} catch (const NanFound& found) {
  const Roster& roster = state.roster;
  const Journal& journal = state.journals[index_of(found.lane)];
  std::vector<int> ranks = roster.global(found.ranks);
  std::ranges::sort(ranks);
  const std::string where = concat(" (", roster[found.ranks.front()].process.host_and_pid(), ')');
  return Failure{Cause::nan,
                 concat(rank_list(ranks), ranks.size() == 1 ? where : "", " fed a NaN into ",
                        describe(*journal.find(journal.started()), found.lane, roster.name),
                        std::ssize(ranks) < roster.size() ? "\nNo other input held one. " : "\n",
                        "Look at that step's data, loss and gradients "
                        "there, as with torch.autograd.detect_anomaly()."),
                 ranks};
} catch (...) {
  return std::nullopt;
}

}  // namespace

void Member::fail_because(const std::exception_ptr& local_error) {
  if (state.is_closed) return;
  if (auto nan = nan_failure(state, local_error)) return fail(std::move(*nan));
  Failure cause = Failure::of(local_error);
  if (cause.cause == Cause::disagreement) return fail(std::move(cause));
  fail(state.own_failure(cause.message, cause.cause));
}

void Member::fail_and_throw(const std::exception_ptr& local_error) {
  const Engine::Guard guard(engine());
  fail_because(local_error);
  cuda.poller.note_raised();
  std::rethrow_exception(error_for_call());
}

void Member::fail_unless_helped() try { process_->require_helper(); } catch (const Error&) {
  fail_because(std::current_exception());
}

bool Member::fail_receive(PendingCall& call, const Failure& cause) {
  const std::exception_ptr error = std::make_exception_ptr(cause.error());
  // A script that is enqueued cannot be withdrawn, and fails the group when the GPU reaches it.
  if (operation_of(call).background.stream_end) return false;
  if (!state.channels.matcher().withdraw(*call.envelope)) return false;
  finish(operation_of(call), error);
  return true;
}

void Member::end_failed_calls() {
  for (const Lane lane : {Lane::cpu, Lane::cuda, Lane::envelopes, Lane::bulk, Lane::heads}) {
    if (state.is_over(lane)) state.channels.close(lane);
  }
  std::vector<Operation*> ended;
  for (PendingCall& call : state.pending) {
    const bool is_covered = call.has_left_turn
                                ? state.is_closed || state.has_failed(call.lane, call.record.number)
                                : state.is_over(call.lane);
    if (is_covered && !call.is_place()) ended.push_back(&operation_of(call));
  }
  for (Operation* operation : ended) {
    if (!operation->has_runner) {
      finish(*operation, error_for_call());
    } else if (!operation->error) {
      operation->error = error_for_call();
      operation->stop();
    }
  }
  // A runner or a place may still hold its sequence, but the queue need not wait for it.
  for (const Lane lane : {Lane::cpu, Lane::cuda}) {
    const Chain<Operation>& queue = sequencer(lane).queue();
    while (state.is_over(lane) && !queue.empty()) finish(*queue.begin(), error_for_call());
  }
  cuda.poller.note_failure();
  if (state.is_closed) cuda.release();
}

std::exception_ptr Member::error_for_call() {
  if (!state.failure) {
    return std::make_exception_ptr(
        Error(Cause::closed, concat("group ", in_quotes(state.roster.name), " has been closed")));
  }
  if (!state.is_closed) watch().note_error_raised(*state.failure);
  return std::make_exception_ptr(state.failure->error());
}

std::exception_ptr Member::error() {
  const Engine::Guard guard(engine());
  return state.failure ? std::make_exception_ptr(state.failure->error()) : nullptr;
}

void Member::raise_failure() {
  const Engine::Guard guard(engine());
  if (!state.failure) return;
  cuda.poller.note_raised();
  std::rethrow_exception(error_for_call());
}

void Member::note_error() {
  if (process_->is_inherited()) return;
  const Engine::Guard guard(engine());
  cuda.poller.note_raised();
  if (state.failure && !state.is_closed) watch().note_error_raised(*state.failure);
}

void Member::note_refusal(const Error& error) {
  if (error.cause() != Cause::invalid_argument || process_->is_inherited()) return;
  const Engine::Guard guard(engine());
  Refusal& refusal =
      state.last_refusal.emplace(Refusal{message_of(error).substr(0, kLongestRefusal)});
  for (std::size_t i = 0; i < kSequences; ++i) {
    refusal.calls_before[i] = state.journals[i].started();
    for (const Operation& call : sequencers_[i].queue()) {
      refusal.calls_before[i] += call.is_place() ? 0 : 1;
    }
  }
}

void Member::refuse_inherited() const {
  throw Error(Cause::closed, concat("group ", in_quotes(state.roster.name),
                                    " belongs to the process that forked this one. A forked child "
                                    "can make groups of its own."));
}

}  // namespace sennit
