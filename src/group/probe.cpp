// Describes a message without receiving it.
#include "base/error.hpp"
#include "base/limits.hpp"
#include "group/host_calls.hpp"
#include "group/member.hpp"

namespace sennit {
namespace {

static_assert(kAnyTag == Envelope::kAnyTag);

// How long a probe with a shorter timeout waits if its source seems to have died. That lets the
// watch name the death, so that a loop that polls for the message ends.
constexpr Duration kVerdictTime = 1s;

MessageInfo info_of(const Envelope& probe) {
  const Envelope::Contents& found = probe.found;
  return {probe.rank, probe.tag, found.dtype, found.bytes / size_of(found.dtype), found.on_device};
}

}  // namespace

std::optional<MessageInfo> Group::probe(int source, std::int64_t tag,
                                        std::chrono::milliseconds timeout) try {
  Member& member = Member::of(*this);
  check_message(member.state.roster, Kind::probe, {}, source, tag);
  if (timeout < 0ms) refuse("probe: the timeout must not be negative");
  const bool may_give_up = timeout != std::chrono::milliseconds::max();
  Duration limit = may_give_up ? bounded(timeout) : kForever;

  const Engine::Guard guard(member.engine());
  PointToPoint probe(member, Kind::probe, {}, source, tag, {}, {});
  Envelope& envelope = *probe.envelope;
  if (may_give_up && !member.state.is_over(Lane::envelopes)) {
    Matcher& matcher = member.state.channels.matcher();
    if (matcher.look(envelope)) return info_of(envelope);
    if (member.watch().may_have_lost(member.state, source)) limit = std::max(limit, kVerdictTime);
    // Polling leaves no trace among the process's timed calls.
    if (limit == 0s) {
      member.engine().catch_up();
      return matcher.look(envelope) ? std::optional(info_of(envelope)) : std::nullopt;
    }
    probe.may_give_up = true;
    probe.timeout = kForever;
  }
  member.submit(probe);
  if (probe.stage != Operation::Stage::ended && !probe.await(limit) && !probe.end_probe()) {
    return std::nullopt;
  }
  std::ignore = probe.outcome();
  return info_of(envelope);
} catch (const std::bad_alloc&) {
  Member::of(*this).fail_and_throw(std::current_exception());
}

}  // namespace sennit
