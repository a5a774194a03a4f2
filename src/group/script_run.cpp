#include "group/script_run.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "base/per_process.hpp"
#include "cuda/session.hpp"
#include "cuda/tuning.hpp"
#include "group/member.hpp"
#include "runtime/thread.hpp"
#include "state/timing.hpp"

namespace sennit {
namespace {

// The poller spins for this long after a mark, since a short call's next mark soon follows. It then
// naps for a fraction of the time that it has waited.
constexpr Duration kMarkSpinTime = 100us;
constexpr int kNapFraction = 8;
constexpr Duration kShortestNap = 10us;
constexpr Duration kLongestNap = 1ms;

struct UnraisedFailures {
  std::atomic<int> count = 0;
};

}  // namespace

ScriptRun::ScriptRun(Member& member, Lane lane, const Signature& signature,
                     const CallOptions& options, std::shared_ptr<cuda::Script> script)
    : Operation(member, lane, signature, options), script(std::move(script)) {}

void ScriptRun::set_polled(bool polled) {
  if (is_in_poller_ == polled) return;
  GpuPoller& poller = member.cuda.poller;
  if (polled) poller.activate();
  polled ? poller.polled_.push(*this) : poller.polled_.remove(*this);
  is_in_poller_ = polled;
}

// The next replay resets the cell, perhaps before the last mark has been seen. But a script starts
// only when the one before it has ended.
bool ScriptRun::read_mark() {
  const bool is_over = replay_ != 0 && replay_ != member.cuda.poller.starts_;
  const std::uint32_t mark = is_over ? script->marks() : script->reached();
  if (mark <= reached) return false;
  reached = mark;
  if (envelope == nullptr) note_arrival(member.timeline(), *this);
  ++transfers.moves;
  return true;
}

void ScriptRun::stop() {
  set_polled(false);
  if (!error) return;
  script->is_whole ? member.cuda.poller.retire(*this) : script->fail();
}

GpuPoller::~GpuPoller() {
  if (is_in_engine_) member_.engine().remove(*this);
}

void GpuPoller::activate() {
  last_move_ = Clock::now();
  if (!is_in_engine_) member_.engine().add(*this);
  is_in_engine_ = true;
  member_.engine().activate(*this);
}

Work GpuPoller::publish(std::unique_ptr<ScriptRun> run, bool may_defer) {
  activate();
  if (run->timeout == 0s) run->timeout = member_.timeout();
  const bool defers = may_defer && has_unseen_calls();
  if (defers) deferred_.push_back(run.get());
  ScriptRun& published = *run.release();
  defers ? member_.engine().note_backlog() : member_.submit(published);
  member_.engine().wake_progress_thread();
  return Operation::work_owning(published);
}

std::uint32_t GpuPoller::add(Recording recording, std::shared_ptr<cuda::Cell> starting) {
  activate();
  starting_ = std::move(starting);
  recordings_.emplace(++last_id_, std::move(recording));
  member_.engine().note_backlog();
  return last_id_;
}

bool GpuPoller::has_backlog() const { return has_unseen_calls() || due_abort_; }

bool GpuPoller::poll() {
  if (need() == Need::nothing) return false;
  if (const GroupState& state = member_.state; state.failure || state.is_closed) [[unlikely]] {
    // Once one script runs through open gates, the order of starts is lost. So the failure must
    // cover every call that has yet to finish here.
    if (state.failure && !state.is_over(Lane::cuda) && has_unseen_calls()) {
      Failure wider = *state.failure;
      wider.first_failed[index_of(Lane::cuda)] = 0;
      member_.fail(std::move(wider));
    }
    note_failure();
  }
  const Instant now = Clock::now();
  bool has_moved = take_starts();
  for (ScriptRun& run : polled_) {
    const bool has_run_moved = run.read_mark();
    has_moved |= has_run_moved;
    if (run.can_go_on(has_run_moved, now)) run.transfers.wake();
  }
  if (has_moved) {
    last_move_ = now;
    // While the GPU works through the group's calls, those behind it are not stuck.
    for (ScriptRun& run : polled_) run.transfers.moves += run.is_behind_gpu() ? 1 : 0;
  }
  return has_moved || (now - last_move_ < kMarkSpinTime && !member_.engine().is_oversubscribed());
}

void GpuPoller::prepare_to_sleep() {
  if (need() == Need::nothing) return;
  const Duration nap = (Clock::now() - last_move_) / kNapFraction;
  member_.engine().wake_within(std::clamp(nap, kShortestNap, kLongestNap));
}

void GpuPoller::fail_locally(const std::string& reason) {
  member_.fail(member_.state.own_failure(reason));
}

bool GpuPoller::take_starts() {
  if (!deferred_.empty() && deferred_.front()->script->reached() > 0) {
    ++starts_;
    const cuda::Script* script = deferred_.front()->script.get();
    while (!deferred_.empty() && deferred_.front()->script.get() == script) {
      ScriptRun& run = *deferred_.front();
      deferred_.pop_front();
      member_.submit(run, /*is_by_caller=*/false);
    }
    return true;
  }
  if (recordings_.empty()) return false;
  // The acquire pairs with the GPU's write, which follows its reset of the script's cell. The store
  // is ordered before the next such write by the opening of the script's gate.
  const std::atomic_ref starting(starting_->reached);
  const auto recording = recordings_.find(starting.load(std::memory_order_acquire));
  if (recording == recordings_.end()) return false;
  starting.store(0, std::memory_order_relaxed);
  ++starts_;
  for (std::unique_ptr<ScriptRun>& run : recording->second.make_runs()) {
    run->replay_ = starts_;
    run->is_expected.store(true, std::memory_order_relaxed);
    run->background.is_abandoned = true;
    member_.submit(*run.release(), /*is_by_caller=*/false);
  }
  return true;
}

void GpuPoller::note_failure() {
  if (member_.state.is_over(Lane::cuda)) {
    for (const auto& [id, recording] : std::exchange(recordings_, {})) {
      release_gpu(*recording.script, recording.abort_nccl);
    }
    while (!deferred_.empty()) {
      ScriptRun& run = *deferred_.front();
      deferred_.pop_front();
      member_.submit(run, /*is_by_caller=*/false);  // which refuses it
    }
  }
  // Aborting ends all of NCCL's kernels, so calls from before the failure must finish first.
  if (!due_abort_ || first_nccl_tail() != 0) return;
  retry_on_reserve(
      [this] { run_on_helper([abort = due_abort_, state = member_.cuda.state] { abort(); }); });
  due_abort_ = nullptr;
}

void GpuPoller::release_gpu(const cuda::Script& script, const std::function<void()>& abort_nccl) {
  const GroupState& state = member_.state;
  // It is printed first, since the program's next kernels may crash on what they are given.
  if (state.failure && !state.is_closed && !std::exchange(has_printed_, true)) {
    write_log(LogLevel::error, state.failure->message);
    per_process<UnraisedFailures>().count.fetch_add(1, std::memory_order_relaxed);
    is_unraised_.store(true, std::memory_order_relaxed);
  }
  script.fail();
  if (!abort_nccl || !member_.cuda.state) return;
  due_abort_ = abort_nccl;
  activate();
  member_.engine().note_backlog();
}

// Work that is enqueued cannot be withdrawn, so what it uses is kept until its last mark.
void GpuPoller::retire(ScriptRun& run) {
  release_gpu(*run.script, run.abort_nccl);
  if (run.replay_ != 0 && !run.buffers()) return;
  retry_on_reserve([&] {
    const auto kept =
        std::make_shared<std::vector<std::shared_ptr<void>>>(std::vector<std::shared_ptr<void>>{
            run.script, run.buffers(), run.background.keep_alive, run.cuda_state.lock()});
    cuda::Script& script = *run.script;
    script.gpu.transfers.add([&script, kept, deadline = Clock::now() + cuda::tuning.drain_limit] {
      const bool has_drained = script.reached() == script.marks();
      if (!has_drained && Clock::now() < deadline) return cuda::Progress::none;
      // What is kept may have users' destructors, which could hold up this loop.
      has_drained ? dispose_on_helper([last = std::move(*kept)] {})
                  : cuda::give_up_draining(script.gpu, kept);
      return cuda::Progress::done;
    });
  });
}

void GpuPoller::note_raised() {
  if (!is_unraised_.exchange(false, std::memory_order_relaxed)) return;
  per_process<UnraisedFailures>().count.fetch_sub(1, std::memory_order_relaxed);
}

bool GpuPoller::any_unraised_failure() {
  return per_process<UnraisedFailures>().count.load(std::memory_order_relaxed) > 0;
}

bool GpuPoller::has_tails() const {
  for (const ScriptRun& run : polled_) {  // NOLINT(*-anyofallof): a Chain is no std::ranges::range
    if (run.has_left_turn) return true;
  }
  return false;
}

std::uint64_t GpuPoller::first_nccl_tail() const {
  for (const ScriptRun& run : polled_) {
    if (run.has_left_turn && run.abort_nccl) return run.record.number;
  }
  return 0;
}

}  // namespace sennit
