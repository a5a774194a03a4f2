#include "group/stream_order.hpp"

#include <algorithm>

#include "group/collective_run.hpp"
#include "group/cuda_state.hpp"
#include "group/message_run.hpp"
#include "group/place.hpp"

namespace sennit {
namespace {

using detail::CudaWay;

constexpr Duration kGpuWaitHookPeriod = 20ms;

// What all of a script's runs are made from, also for a graph's later replays.
struct RunOptions {
  [[nodiscard]] CallOptions get() const {
    return {.async = true, .timeout = timeout, .shape = shape, .keep_alive = keep_alive};
  }

  std::chrono::milliseconds timeout;
  std::vector<std::int64_t> shape;
  std::shared_ptr<void> keep_alive;
};

// Stands for a call that has been captured, and so has nothing to do until a replay.
class CapturedCall final : public Operation {
 public:
  explicit CapturedCall(Member& member) : Operation(member, Lane::envelopes, {}, {.async = true}) {
    stage = Stage::ended;
    done.store(true, std::memory_order_relaxed);
  }
  void start() override {}
  void resume() override {}
};

// What a graph keeps of one script.
struct InGraph {
  ~InGraph() {
    const std::shared_ptr<Member> alive = member.lock();
    if (!alive || alive->process().is_inherited()) return;
    const Engine::Guard guard(alive->engine());
    alive->cuda.poller.remove(id);
  }

  std::weak_ptr<Member> member;
  std::shared_ptr<CudaState> state;
  std::shared_ptr<cuda::Script> script;
  std::uint32_t id = 0;
};

// Puts one call's script on a stream, on the caller's thread.
class Enqueuer {
 public:
  Enqueuer(Member& member, const char* call, int device, const CallOptions& options, CudaWay way)
      : member_(member),
        options_(options),
        way_(way),
        gpu(cuda::Gpu::open(device)),
        state(member.cuda.usable_state(member)),
        call_(call) {
    if (Place::current_in(member, Lane::cuda) != nullptr) {
      refuse(call, ": it cannot be captured, or follow a capture, inside a callback of its group");
    }
  }

  // Runs `step` with the GPU's context current.
  void on_gpu(const std::function<void()>& step) {
    failing_on_driver_error(member_, [&] {
      const cuda::Gpu::Current current(gpu);
      step();
    });
  }

  // Orders the script with the group's collectives and batches.
  void use_track(bool is_collective) {
    lock_ = std::unique_lock(state->track_mutex);
    const CudaSlot& slot = member_.cuda;
    may_defer_ = is_collective || slot.has_captured_message.load(std::memory_order_relaxed);
    const bool is_first_capture = way_ == CudaWay::captured && is_collective &&
                                  !slot.has_captured_collective.load(std::memory_order_relaxed);
    // Calls in the host wait know nothing of the track, so they must end first.
    if (is_first_capture && member_.is_busy(Lane::cuda)) {
      Place::enqueue(member_, Lane::cuda, [] {}, false).wait();
    }
    const cuda::Track* latest = state->track.load(std::memory_order_relaxed);
    if (latest != nullptr && &latest->gpu != &gpu) {
      if (state->starting) {
        refuse(call_, ": the group has captured calls on cuda:", latest->gpu.ordinal,
               ", and cannot change to cuda:", gpu.ordinal, ". Make another group for that GPU.");
      }
      await_gpu(member_);
    }
    on_gpu([&] {
      track_ = &state->streams.track(gpu);
      if (way_ == CudaWay::captured && !state->starting) {
        state->starting = cuda::new_pinned_cell(gpu.driver);
      }
    });
    state->track.store(track_, std::memory_order_release);
    stream = options_.async && !options_.on_given_stream ? track_->stream : caller();
  }

  // Orders it only with the lone messages to, or from, the same peer.
  void use_stream_for(const detail::Message& message) {
    on_gpu([&] {
      cuda::MessageStream& own = state->streams.for_messages(gpu, message.rank, message.is_send);
      lock_ = std::unique_lock(own.mutex);
      stream = options_.on_given_stream ? caller() : own.stream;
    });
  }

  [[nodiscard]] RunOptions run_options() const {
    return {options_.timeout,
            {options_.shape.begin(), options_.shape.end()},
            way_ == CudaWay::captured ? nullptr : options_.keep_alive};
  }

  // `write` writes the script, and returns how to make its `calls` runs.
  std::vector<Work> enqueue(std::size_t calls, const std::function<GpuPoller::Recording()>& write) {
    std::vector<Work> works;
    on_gpu([&] {
      std::optional<cuda::Capture> capture;
      if (way_ == CudaWay::captured) capture.emplace(gpu.driver, caller());
      if (stream != caller()) gpu.order_after(stream, caller());
      if (track_ != nullptr) track_->begin(stream, capture ? &*capture : nullptr);
      const auto end = std::make_shared<cuda::StreamEnd>(gpu, caller(), way_ == CudaWay::blocking);
      works = capture ? add_to_graph(write(), calls, *capture, end) : publish(write(), end);
      if (track_ != nullptr) track_->end(stream, capture ? &*capture : nullptr);
      if (stream != caller()) end->record(stream);
    });
    lock_.unlock();
    return works;
  }

  [[nodiscard]] cuda::Stream caller() const { return static_cast<cuda::Stream>(options_.stream); }

 private:
  std::vector<Work> publish(const GpuPoller::Recording& written,
                            const std::shared_ptr<cuda::StreamEnd>& end) {
    ScriptRuns runs = written.make_runs();
    std::vector<Work> works;
    works.reserve(runs.size());
    {
      const Engine::Guard guard(member_.engine());
      for (std::unique_ptr<ScriptRun>& run : runs) {
        run->background.stream_end = end;
        run->cuda_state = state;
        works.push_back(member_.cuda.poller.publish(std::move(run), may_defer_));
      }
    }
    try {
      written.script->enqueue();
    } catch (const std::exception& error) {
      // The hosts may have met for the call already, so the failure must name it.
      {
        const Engine::Guard guard(member_.engine());
        Failure failure = member_.state.own_failure(message_of(error));
        failure.first_failed[index_of(Lane::cuda)] = Operation::of(works.front())->record.number;
        if (!member_.state.is_closed) member_.fail(std::move(failure));
      }
      written.script->cut_short();
      throw;
    }
    return works;
  }

  std::vector<Work> add_to_graph(GpuPoller::Recording written, std::size_t calls,
                                 const cuda::Capture& capture,
                                 const std::shared_ptr<cuda::StreamEnd>& end) {
    const auto kept = std::make_shared<InGraph>();
    kept->member = member_.weak_from_this();
    kept->state = state;
    kept->script = written.script;
    {
      const Engine::Guard guard(member_.engine());
      kept->id = member_.cuda.poller.add(std::move(written), state->starting);
    }
    capture.keep(kept);
    kept->script->capture(*state->starting, kept->id);
    std::vector<Work> works;
    while (works.size() < calls) {
      auto call = std::make_unique<CapturedCall>(member_);
      call->background.stream_end = end;
      works.push_back(Operation::work_owning(*call.release()));
    }
    return works;
  }

  Member& member_;
  const CallOptions& options_;
  CudaWay way_;

 public:
  cuda::Gpu& gpu;
  const std::shared_ptr<CudaState> state;
  cuda::Stream stream = nullptr;

 private:
  const char* call_;
  cuda::Track* track_ = nullptr;
  bool may_defer_ = false;
  std::unique_lock<std::recursive_mutex> lock_;
};

// NCCL registers a graph's buffers, and kernels that disagree could then overrun an output. So the
// ranks compare such a call while they capture it.
void compare_now(Member& member, cuda::Gpu& gpu, Signature signature, const cuda::Plan& plan,
                 const RunOptions& options) {
  await_gpu(member);
  signature.mode = CudaMode::capturing;
  const auto script =
      std::make_shared<cuda::CollectiveScript>(gpu, nullptr, cuda::Script::Enqueued::by_pump);
  script->add_first_gate(plan, true, false);
  cuda::Pump(*script).advance();
  auto run = std::make_unique<CollectiveRun>(member, signature, options.get(), script);
  Work work;
  {
    const Engine::Guard guard(member.engine());
    work = member.post(std::move(run));
  }
  work.wait();
}

// A blocking call's Work is done, and stands for no operation.
void conclude(std::vector<Work>& works, const CallOptions& options, bool needs_source) {
  if (options.async) return;
  for (Work& work : works) {
    needs_source ? detail::wait_on_host(work) : work.wait();
    work = Operation::done_work(work.source(), work.tag());
  }
}

}  // namespace

CudaWay way_of(Member& member, const char* call, int device, void* stream, bool is_message) {
  cuda::Gpu& gpu = cuda::Gpu::open(device);
  const CudaSlot& slot = member.cuda;
  const bool is_captured = cuda::is_capturing(call, gpu, static_cast<cuda::Stream>(stream));
  const bool is_ordered = slot.is_stream_ordered.load(std::memory_order_relaxed);
  const bool has_captured = (is_message ? slot.has_captured_message : slot.has_captured_collective)
                                .load(std::memory_order_relaxed);
  if (!is_captured && !is_ordered && !has_captured) return CudaWay::paused;
  // The ranks decide for collectives together, in the first call.
  if (is_captured || is_message) {
    const cuda::Gpu::Current current(gpu);
    const std::string against = cuda::error_message_of([&] { gpu.prepare_for_stream_order(); });
    if (is_captured && !against.empty()) refuse(call, ": it cannot be captured, since ", against);
    if (!against.empty()) return CudaWay::paused;
  }
  if (is_captured) return CudaWay::captured;
  return is_ordered ? CudaWay::ordered : CudaWay::blocking;
}

std::optional<Work> enqueue_collective(Member& member, const Request& request,
                                       const cuda::Plan& plan, const CallOptions& options,
                                       CudaWay way) {
  Enqueuer enqueuer(member, name(plan.kind), request.device, options, way);
  enqueuer.use_track(true);
  cuda::Gpu& gpu = enqueuer.gpu;
  CudaState& state = *enqueuer.state;
  const RunOptions run_options = enqueuer.run_options();
  Signature signature = request.signature;
  if (way == CudaWay::captured) {
    if (const std::string& against = state.paths.against_stream_order(); !against.empty()) {
      refuse(name(plan.kind), ": it cannot be captured (", against, ')');
    }
    enqueuer.on_gpu([&] {
      signature.path =
          state.paths.path_to_capture(gpu, plan, member.state.roster, member.process().settings);
    });
    signature.mode = CudaMode::replay;
    signature.capture = ++state.captured_collectives;
    member.cuda.has_captured_collective.store(true, std::memory_order_relaxed);
    if (signature.path == CudaPath::nccl) compare_now(member, gpu, signature, plan, run_options);
  } else {
    signature.mode = CudaMode::stream_order;
    signature.path = state.paths.prepared_path(gpu, plan);
    if (signature.path == CudaPath::none) return std::nullopt;
  }
  std::vector<Work> works = enqueuer.enqueue(1, [&] {
    const auto script = std::make_shared<cuda::CollectiveScript>(gpu, enqueuer.stream,
                                                                 cuda::Script::Enqueued::whole);
    state.paths.write_whole(*script, signature.path, plan);
    const auto make_runs = [&member, signature, run_options, script] {
      ScriptRuns runs;
      runs.push_back(std::make_unique<CollectiveRun>(member, signature, run_options.get(), script));
      return runs;
    };
    return GpuPoller::Recording{script, make_runs, script->abort_nccl};
  });
  conclude(works, options, false);
  return std::move(works.front());
}

std::vector<Work> enqueue_messages(Member& member, std::span<const detail::Message> messages,
                                   bool is_batch, const CallOptions& options, CudaWay way) {
  const detail::Message& first = messages.front();
  const char* call = name(first.is_send ? Kind::send : Kind::recv);
  Enqueuer enqueuer(member, call, first.data.device, options, way);
  if (way == CudaWay::captured)
    member.cuda.has_captured_message.store(true, std::memory_order_relaxed);
  is_batch || member.cuda.has_messages_on_track() ? enqueuer.use_track(false)
                                                  : enqueuer.use_stream_for(first);
  std::vector<Work> works = enqueuer.enqueue(messages.size(), [&] {
    const auto script = std::make_shared<cuda::Script>(enqueuer.gpu, enqueuer.stream,
                                                       cuda::Script::Enqueued::whole);
    std::vector<std::optional<cuda::MessageSteps>> steps(messages.size());
    std::vector<cuda::Region> outputs;
    for (const bool sends : {true, false}) {
      for (std::size_t i = 0; i < messages.size(); ++i) {
        if (messages[i].is_send != sends) continue;
        steps[i].emplace(*script, direction_of(messages[i]), region_of(messages[i].data), is_batch);
        if (!sends) outputs.push_back(region_of(messages[i].data));
      }
    }
    script->end(outputs);
    const auto make_runs = [&member, all = std::vector(messages.begin(), messages.end()), steps,
                            run_options = enqueuer.run_options(), script] {
      ScriptRuns runs;
      for (std::size_t i = 0; i < all.size(); ++i) {
        runs.push_back(std::make_unique<MessageRun>(member, all[i], run_options.get(), script,
                                                    steps[i].value()));
      }
      return runs;
    };
    return GpuPoller::Recording{script, make_runs, {}};
  });
  const bool takes_any = first.rank == kAnySource || first.tag == kAnyTag;
  conclude(works, options, takes_any && way != CudaWay::captured);
  if (!options.async && !first.is_send && !takes_any) {
    works.front() = Operation::done_work(first.rank, first.tag);
  }
  return works;
}

bool await_gpu(Member& member, int device, void* stream, Duration limit, bool calls_hooks) {
  std::optional<cuda::StartEvent> event;
  if (device != kHost) event.emplace("barrier", device, stream);
  std::shared_ptr<CudaState> state;
  {
    const Engine::Guard guard(member.engine());
    state = member.cuda.state;
  }
  const cuda::Track* track = state ? state->track.load(std::memory_order_acquire) : nullptr;
  Instant next_check = Clock::now() + kGpuWaitHookPeriod;
  const auto is_over = [&] {
    if ((track == nullptr || track->is_idle()) && (!event || event->has_passed())) return true;
    if (Clock::now() < next_check) return false;
    if (member.error()) return true;
    if (calls_hooks && member.hooks().check_interrupt != nullptr) member.hooks().check_interrupt();
    next_check = Clock::now() + kGpuWaitHookPeriod;
    return false;
  };
  return cuda::poll_until(is_over, limit);
}

void await_unseen_calls(Member& member, Duration limit, bool calls_hooks) {
  {
    const Engine::Guard guard(member.engine());
    if (!member.cuda.poller.has_unseen_calls() || member.watch().last_error()) return;
  }
  std::string trouble = concat("its GPU had not finished its calls after ", seconds_text(limit));
  try {
    if (await_gpu(member, kHost, nullptr, limit, calls_hooks)) return;
  } catch (const Error& error) {
    if (error.cause() != Cause::system) throw;
    trouble = message_of(error);
  }
  const Engine::Guard guard(member.engine());
  if (!member.state.is_closed) member.fail(member.state.own_failure(trouble));
}

}  // namespace sennit
