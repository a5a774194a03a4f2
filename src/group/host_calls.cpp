#include "group/host_calls.hpp"

#include "group/member.hpp"
#include "group/own_operator.hpp"
#include "group/perform.hpp"
#include "watch/disagreement.hpp"

namespace sennit {
namespace {

// A call of this size takes about as long as waking the progress thread does.
constexpr std::size_t kLongCallBytes = 256 << 10;

}  // namespace

HostCollective::HostCollective(Member& member, Lane lane, const Signature& signature,
                               const CallOptions& options)
    : Operation(member, lane, signature, options),
      call_(*member.layout, member.state.channels, lane, member.workspace(lane), transfers) {}

void HostCollective::start() {
  call_.sign(record.hash);
  task_ = make_task(call_);
  if (has_succeeded(task_)) member.finish(*this);
}

void HostCollective::resume() {
  if (!transfers.mismatch) call_.resume();
  if (has_succeeded(task_)) member.finish(*this);
}

Collective::Collective(Member& member, const Request& request, HeadStart head_start,
                       const CallOptions& options)
    : HostCollective(member, request.lane(), request.signature, options),
      request_(&request),
      sent_(head_start.sent),
      has_run_(head_start.has_run),
      function_(options.function) {
  position = head_start.position;
  if (head_start.record != nullptr) record = *head_start.record;
  if (!options.async) return;
  const auto inputs = request.input.list;
  const auto outputs = request.output.list;
  kept_ = std::make_unique<Arguments>(
      Arguments{request, {inputs.begin(), inputs.end()}, {outputs.begin(), outputs.end()}});
  kept_->request.input.list = kept_->inputs;
  kept_->request.output.list = kept_->outputs;
  request_ = &kept_->request;
}

bool Collective::is_long() const {
  const Signature& call = record.signature;
  return call.omits_counts() || call.count * size_of(call.dtype) >= kLongCallBytes;
}

Task Collective::make_task(Call& call) {
  if (has_run_) return finish_delivery(call);
  if (record.signature.op == Op::function) {
    return perform_with_operator(call, *request_, *function_, member);
  }
  return member.must_check_for_nan(record.signature)
             ? perform_unless_nan(call, *request_, member.state.roster)
             : perform(call, *request_, sent_);
}

Signature PointToPoint::signature_of(const Roster& roster, Kind kind, const Buffer& data, int rank,
                                     std::int64_t tag) {
  return {.kind = kind,
          .dtype = data.dtype,
          .on_device = data.device != kHost,
          .root = rank < 0 ? rank : roster.global(rank),
          .count = data.count,
          .detail = static_cast<std::uint64_t>(tag)};
}

PointToPoint::PointToPoint(Member& member, Kind kind, Buffer data, int rank, std::int64_t tag,
                           HeadStart head_start, const CallOptions& options)
    : Operation(member, Lane::envelopes, signature_of(member.state.roster, kind, data, rank, tag),
                options),
      envelope_(transfers, data, rank, tag),
      has_run_(head_start.has_run) {
  position = head_start.position;
  envelope = &envelope_;
  envelope_.is_probe = kind == Kind::probe;
}

bool PointToPoint::is_long() const { return envelope_.data.bytes() >= kLongCallBytes; }

void PointToPoint::start() {
  Matcher& matcher = member.state.channels.matcher();
  if (has_run_) {
    member.state.channels.channel(envelope_.rank, lane).await_delivery(transfers);
  } else {
    record.signature.kind == Kind::send ? matcher.send(envelope_) : matcher.receive(envelope_);
  }
  resume();
}

void PointToPoint::resume() {
  if (envelope_.lacks_memory) [[unlikely]] {
    throw std::bad_alloc();
  }
  if (envelope_.mismatch) [[unlikely]] {
    if (auto failure = find_mismatch(member.state, *this)) return member.fail(std::move(*failure));
  }
  if (transfers.receiving > 0) return transfers.wake_when(transfers.receiving, 0);
  if (transfers.sending > 0) return transfers.wake_when(transfers.sending, 0);
  source = envelope_.rank;
  tag = envelope_.tag;
  member.finish(*this);
}

// A probe has no buffer, and no other rank knows of it, so the group goes on.
void PointToPoint::interrupt() {
  if (!envelope_.is_probe) return Operation::interrupt();
  if (stage != Stage::ended) end_probe();
}

bool PointToPoint::end_probe() {
  const bool has_found = !member.state.channels.matcher().withdraw(envelope_);
  member.finish(*this);
  return has_found;
}

}  // namespace sennit
