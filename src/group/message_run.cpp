#include "group/message_run.hpp"

#include "cuda/tuning.hpp"
#include "group/cuda_state.hpp"
#include "group/host_calls.hpp"
#include "group/member.hpp"
#include "state/timing.hpp"
#include "watch/disagreement.hpp"

namespace sennit {
namespace {

// How often a message looks again for a free block, or for a helper's result.
constexpr Duration kMessageRetryTime = 50us;

Kind kind_of(const detail::Message& message) { return message.is_send ? Kind::send : Kind::recv; }

}  // namespace

MessageRun::MessageRun(Member& member, const detail::Message& message, const CallOptions& options,
                       std::shared_ptr<cuda::Script> script, cuda::MessageSteps steps)
    : ScriptRun(member, Lane::envelopes,
                PointToPoint::signature_of(member.state.roster, kind_of(message), message.data,
                                           message.rank, message.tag),
                options, std::move(script)),
      data_(message.data),
      is_send_(message.is_send),
      steps_(steps),
      header_message_(transfers, std::as_writable_bytes(std::span(&header_, 1)), message.rank,
                      message.tag) {
  header_message_.on_device = true;
  envelope = &header_message_;
  transfers.wake_for_both();
}

Work MessageRun::make(Member& member, const detail::Message& message, const CallOptions& options) {
  CallOptions posted = options;
  posted.async = true;
  auto run = failing_on_driver_error(member, [&] {
    cuda::Gpu& gpu = cuda::Gpu::open(message.data.device);
    const auto script =
        std::make_shared<cuda::Script>(gpu, nullptr, cuda::Script::Enqueued::by_pump);
    const cuda::MessageSteps steps(*script, direction_of(message), region_of(message.data), false);
    script->end({});
    auto made = std::make_unique<MessageRun>(member, message, posted, script, steps);
    made->start_event_.emplace(name(kind_of(message)), gpu.ordinal, options.stream);
    const cuda::Gpu::Current current(gpu);
    cuda::MessageBlocks::get().prepare(gpu.driver);
    return made;
  });
  close_groups_before_driver_exits();
  MessageRun& call = *run;
  Work work;
  {
    const Engine::Guard guard(member.engine());
    work = member.post(std::move(run));
  }
  if (options.async) return work;
  try {
    work.wait();
  } catch (...) {
    // If the wait was interrupted, the GPU may still be using the caller's buffer.
    const Engine::Guard guard(member.engine());
    while (call.stage != Stage::ended) call.drive(kForever, false);
    throw;
  }
  return call.outcome();
}

void MessageRun::start() {
  Matcher& matcher = member.state.channels.matcher();
  if (is_send_) {
    header_ = {data_.bytes(), static_cast<std::uint64_t>(data_.dtype), ++member.cuda.sends};
    matcher.send(header_message_);
    make_host();
  } else {
    matcher.receive(header_message_);
  }
  resume();
}

void MessageRun::make_host() {
  CudaState& state = member.cuda.state_of(member);
  const Roster& roster = member.state.roster;
  const int peer = header_message_.rank;
  const cuda::MessageHost::Context context{
      *script,
      steps_,
      *this,
      *state.outboxes,
      roster.global(peer),
      roster[peer].process.shm_domain == roster[roster.rank].process.shm_domain,
      state.buffered[peer]};
  host_ = is_send_ ? cuda::MessageHost::of_send(context) : cuda::MessageHost::of_receive(context);
}

// Whatever may end the call comes last on its path, since a helper may then destroy it.
void MessageRun::resume() {
  if (error) return;
  read_mark();
  if (header_message_.mismatch) return refuse_message(header_message_.mismatch);
  if (!host_ && !is_receiving()) {
    if (header_.bytes != data_.bytes() ||
        header_.dtype != static_cast<std::uint64_t>(data_.dtype)) {
      return refuse_message({{static_cast<DType>(header_.dtype), header_.bytes, true}});
    }
    source = header_message_.rank;
    tag = header_message_.tag;
    make_host();
  }
  const bool is_complete = host_ && host_->advance(reached);
  if (incoming_ && incoming_->mismatch) return refuse_message(std::nullopt);
  if (is_complete && !has_runner) return member.finish(*this);

  const bool must_retry = host_ && host_->must_retry();
  retry_at_ = must_retry ? Clock::now() + kMessageRetryTime : Instant::max();
  const bool has_gpu_work = reached < steps_.step_of(steps_.pieces);
  blocks_stream = script->is_whole && has_gpu_work && reached >= steps_.first;
  if (blocks_stream) note_arrival(member.timeline(), *this);
  is_queued_send = script->is_whole && is_send_ && reached == 0;
  const bool waits_for_gpu = host_ ? host_->waits_for_gpu() : reached < steps_.first;
  set_polled(must_retry || (script->is_whole && waits_for_gpu));
  if (!script->is_whole && host_ && host_->has_partner() && !has_had_runner_) start_runner();
}

void MessageRun::stop() {
  member.engine().unschedule(*this);
  ScriptRun::stop();
}

std::int64_t MessageRun::tag_for(bool is_outgoing) const {
  const auto serial = static_cast<std::int64_t>(header_.serial % kTagLimit);
  return kTagLimit + (2 * serial) + (is_outgoing == is_send_ ? 0 : 1);
}

void MessageRun::start_send(ConstBytes bytes) {
  // NOLINTNEXTLINE(*-const-cast): an Envelope serves both directions, and a send only reads.
  const Bytes same(const_cast<std::byte*>(bytes.data()), bytes.size());
  member.state.channels.matcher().send(
      outgoing_.emplace(transfers, same, header_message_.rank, tag_for(true)));
}

void MessageRun::start_receive(Bytes bytes) {
  member.state.channels.matcher().receive(
      incoming_.emplace(transfers, bytes, header_message_.rank, tag_for(false)));
}

// Without a valid `sent`, the two ranks do not speak the same protocol.
void MessageRun::refuse_message(const std::optional<Envelope::Contents>& sent) {
  if (sent && sent->dtype <= last_of(sent->dtype)) {
    header_message_.data = data_;
    header_message_.mismatch = sent;
    if (auto failure = find_mismatch(member.state, *this)) return member.fail(std::move(*failure));
  }
  member.fail_because(
      std::make_exception_ptr(Error(Cause::incompatible, "a CUDA message is malformed")));
}

void MessageRun::start_runner() {
  script->gpu.transfers.add(
      [this, owner = background.owner, state = member.cuda.state] { return pump(); });
  has_runner = has_had_runner_ = true;
}

// Runs on the TransferLoop's thread, without the lock.
cuda::Progress MessageRun::pump() {
  cuda::Gpu& gpu = script->gpu;
  const std::uint32_t before = script->reached();
  std::optional<cuda::Gpu::Current> current;
  try {
    current.emplace(gpu);
    if (!thrown_ && !script->has_failed()) {
      if (!pump_ && start_event_ && !start_event_->has_passed()) return cuda::Progress::none;
      if (!pump_) script->stream = gpu.take_stream();
      if (!pump_) pump_.emplace(*script);
      if (pump_->advance() == before) return cuda::Progress::none;
    }
  } catch (const std::exception&) {
    if (!thrown_) thrown_ = std::current_exception();
  }
  const bool has_failed = thrown_ || script->has_failed();
  const bool is_last = has_failed || script->reached() == script->marks();
  bool has_drained = true;
  if (has_failed && pump_) {
    gives_up_at_ = std::min(gives_up_at_, Clock::now() + cuda::tuning.drain_limit);
    has_drained = current && gpu.has_stopped(script->stream);
    if (!has_drained && Clock::now() < gives_up_at_) return cuda::Progress::none;
  }
  if (is_last && pump_ && has_drained) gpu.streams.give(script->stream);
  current.reset();

  const Engine::Guard guard(member.engine());
  if (!has_drained) cuda::give_up_draining(gpu, host_);
  if (thrown_ && !error) member.fail_because(thrown_);
  has_runner = !is_last;
  if (!error) {
    transfers.wake();
    member.engine().catch_up();
  } else if (is_last) {
    member.finish(*this, error);
  }
  return is_last ? cuda::Progress::done : cuda::Progress::some;
}

}  // namespace sennit
