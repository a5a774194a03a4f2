#include "group/host_calls.hpp"

#include "group/member.hpp"
#include "group/perform.hpp"
#include "watch/disagreement.hpp"

namespace sennit {
namespace {

// A call of this size takes about as long as waking the progress thread does.
constexpr std::size_t kLongCallBytes = 256 << 10;

}  // namespace

Collective::Collective(Member& member, const Request& request, HeadStart head_start,
                       const CallOptions& options)
    : Operation(member, request.lane(), request.signature, options),
      request_(&request),
      sent_(head_start.sent),
      has_run_(head_start.has_run),
      call_(*member.layout, member.state.channels, lane, member.workspace(lane), transfers) {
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
  return call.kind == Kind::all_to_all || call.count * size_of(call.dtype) >= kLongCallBytes;
}

void Collective::start() {
  call_.sign(record.hash);
  task_ = has_run_ ? finish_delivery(call_)
          : member.must_check_for_nan(record.signature)
              ? perform_unless_nan(call_, *request_, member.state.roster)
              : perform(call_, *request_, sent_);
  if (has_succeeded(task_)) member.finish(*this);
}

void Collective::resume() {
  if (!transfers.mismatch) call_.resume();
  if (has_succeeded(task_)) member.finish(*this);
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
  if (envelope_.mismatch) [[unlikely]] {
    if (auto failure = find_mismatch(member.state, *this)) return member.fail(std::move(*failure));
  }
  if (transfers.receiving > 0) return transfers.wake_when(transfers.receiving, 0);
  if (transfers.sending > 0) return transfers.wake_when(transfers.sending, 0);
  source = envelope_.rank;
  member.finish(*this);
}

}  // namespace sennit
