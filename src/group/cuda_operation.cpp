#include "group/cuda_operation.hpp"

#include <sched.h>

#include <cstdlib>

#include "group/cuda_state.hpp"
#include "group/perform.hpp"
#include "runtime/thread.hpp"
#include "sennit/detail.hpp"
#include "state/timing.hpp"

namespace sennit {
namespace {

// How often a blocking call's runner calls the group's WaitHooks.
constexpr Duration kCudaHookPeriod = 20ms;
// How long a waiting thread yields before it sleeps. Waking from sleep would make a short call take
// half as long again.
constexpr Duration kGpuAwakeTime = 500us;

}  // namespace

CudaOperation::CudaOperation(Member& member, const Signature& signature, int device,
                             cuda::Plan plan, const CallOptions& options)
    : Operation(member, Lane::cuda, signature, options),
      CallContext(member.state.roster, member.process().settings),
      HostCollectives(static_cast<CallContext&>(*this)),
      start_event_(name(signature.kind), device, options.stream),
      plan_(std::move(plan)) {}

Work CudaOperation::make(Member& member, const Signature& signature, int device,
                         const cuda::Plan& plan, const CallOptions& options) {
  auto call = failing_on_driver_error(member, [&] {
    return std::make_unique<CudaOperation>(member, signature, device, plan, options);
  });
  {
    const Engine::Guard guard(member.engine());
    member.cuda.is_used.store(true, std::memory_order_relaxed);
    if (call->is_async()) return member.post(std::move(call));
    call->waiting_thread = this_thread();
    member.submit(*call);
  }
  call->next_hook_ = Clock::now() + kCudaHookPeriod;
  call->run_to_end();
  if (call->interruption_) std::rethrow_exception(call->interruption_);
  return call->outcome();
}

void CudaOperation::start() {
  member.cuda.state_of(member);
  if (is_async()) run_on_helper([this, owner = background.owner] { run_to_end(); });
  has_runner = true;
  end_step();
}

void CudaOperation::resume() {
  if (!call_) return;
  if (!transfers.mismatch) call_->resume();
  follow_task();
}

void CudaOperation::follow_task() {
  if (!has_succeeded(task_)) return;
  task_ = {};
  call_.reset();
  end_step();
}

void CudaOperation::end_step() {
  need_driver(false);
  step_has_ended_.store(true, std::memory_order_relaxed);
}

void CudaOperation::stop() {
  task_ = {};
  call_.reset();
  is_over_.store(true, std::memory_order_release);  // pairs with check()
  step_has_ended_.store(true, std::memory_order_relaxed);
  need_driver(true);
  member.engine().unschedule(*this);
  member.cuda.call_ended.notify_all();
}

// Waits without polling the links. The helper that runs the call polls them itself, which saves a
// hand-off at each step.
bool CudaOperation::drive(Duration limit, bool spin) {
  const auto is_done = [this] { return done.load(std::memory_order_relaxed); };
  Engine& engine = member.engine();
  const Instant began = Clock::now();
  engine.wake_progress_thread();
  engine.hand_over();
  if (spin) {
    const Unlocked unlocked(engine.lock());
    while (!is_done() && Clock::now() - began < std::min(limit, kGpuAwakeTime)) sched_yield();
  }
  for (Instant now = began; !is_done() && now - began < limit; now = Clock::now()) {
    member.cuda.call_ended.wait(engine.lock(), limit - (now - began));
  }
  return is_done();
}

// Tells the engine whether the call needs a thread to poll the links. Between steps it does not, so
// no thread is woken for it.
void CudaOperation::need_driver(bool needed) {
  if (std::exchange(needs_driver_, needed) == needed) return;
  needed ? member.engine().call_began() : member.engine().call_ended();
}

void CudaOperation::run_to_end() {
  std::exception_ptr thrown;
  try {
    perform();
  } catch (const cuda::Cancelled&) {  // NOLINT(*-empty-catch): `error` says why
  } catch (const std::exception&) {
    thrown = std::current_exception();
  }
  const Engine::Guard guard(member.engine());
  if (!has_runner) return;  // it ended before its turn
  if (thrown && !error) member.fail_because(thrown);
  member.finish(*this, error);
}

void CudaOperation::perform() {
  await_step();
  std::shared_ptr<CudaState> state;
  {
    const Engine::Guard guard(member.engine());
    if (is_over_.load(std::memory_order_relaxed)) throw cuda::Cancelled();
    ++transfers.moves;
    state = member.cuda.state;
  }
  cuda::Session session(*this, start_event_);
  {
    const Engine::Guard guard(member.engine());
    note_arrival(member.timeline(), *this);
  }
  state->paths.perform(session, *this, plan_);
  if (record.signature.mode == CudaMode::first_call) {
    state->paths.prepare_for_stream_order(session, *this, plan_);
  }
  // The first collective loads NCCL. Exit handlers run in reverse order, so registering again here
  // closes the groups before NCCL's handlers run.
  [[maybe_unused]] static const int registered = std::atexit(detail::close_all_groups);
}

void CudaOperation::run(Kind kind, const ConstParts& input, const Parts& output, int root,
                        Reduction reduction) {
  const Request request(roster, kind, input, output, root, reduction);
  step([&] {
    call_.emplace(*member.layout, member.state.channels, lane, member.workspace(lane), transfers);
    call_->sign(record.hash);
    task_ = sennit::perform(*call_, request);
    follow_task();
  });
}

void CudaOperation::mismatch(int sender, std::size_t sent, std::size_t expected) {
  step([&] {
    transfers.mismatch = {sender, record.hash + expected, expected, record.hash + sent};
    report_mismatch();
  });
  throw cuda::Cancelled();
}

void CudaOperation::step(const std::function<void()>& begin) {
  {
    const Engine::Guard guard(member.engine());
    if (is_over_.load(std::memory_order_relaxed)) throw cuda::Cancelled();
    step_has_ended_.store(false, std::memory_order_relaxed);
    need_driver(true);
    ++transfers.moves;
    try {
      begin();
    } catch (const std::exception&) {
      member.fail_because(std::current_exception());
    }
    if (!member.engine().drive(step_has_ended_, kCudaHookPeriod)) {
      member.engine().wake_progress_thread();
    }
  }
  await_step();
}

void CudaOperation::await_step() {
  while (!step_has_ended_.load(std::memory_order_relaxed)) {
    check();
    const Engine::Guard guard(member.engine());
    member.engine().drive(step_has_ended_, kCudaHookPeriod, !has_runner);
  }
  // Whichever thread ended the step has finished with its buffers once the lock is free.
  std::ignore = Engine::Guard(member.engine());
  check();
}

void CudaOperation::check() {
  if (!is_async() && Clock::now() >= next_hook_) call_hooks();
  // Pairs with stop(): the thread that failed the call is done with the step's buffers.
  if (is_over_.load(std::memory_order_acquire)) throw cuda::Cancelled();
}

void CudaOperation::call_hooks() {
  const WaitHooks& hooks = member.hooks();
  try {
    if (!std::exchange(knows_site_, true) && hooks.call_site != nullptr) {
      std::string found = hooks.call_site();
      const Engine::Guard guard(member.engine());
      site = std::move(found);
    }
    if (hooks.check_interrupt != nullptr) hooks.check_interrupt();
  } catch (...) {
    interruption_ = std::current_exception();
    const Engine::Guard guard(member.engine());
    if (!is_over_.load(std::memory_order_relaxed)) interrupt();
  }
  next_hook_ = Clock::now() + kCudaHookPeriod;
}

}  // namespace sennit
