#include "group/collective_run.hpp"

#include "group/member.hpp"
#include "group/perform.hpp"
#include "state/timing.hpp"

namespace sennit {

CollectiveRun::CollectiveRun(Member& member, const Signature& signature, const CallOptions& options,
                             const std::shared_ptr<cuda::CollectiveScript>& script)
    : ScriptRun(member, Lane::cuda, signature, options, script), steps_(*script) {
  abort_nccl = script->abort_nccl;
}

void CollectiveRun::start() {
  set_polled(true);
  resume();
}

// Whatever may end the call comes last on its path, since a helper may then destroy it.
void CollectiveRun::resume() {
  read_mark();
  if (call_ && !transfers.mismatch) call_->resume();
  while (!steps_.is_done()) {
    if (!call_ && !can_meet()) return;
    if (!call_) begin_meeting();
    if (!has_succeeded(task_)) return;
    drop_meeting();
    if (steps_.mark() == 0) hear_anew(member.timeline(), *this);
    if (const auto wrong = steps_.complete()) {
      transfers.mismatch = {wrong->sender, record.hash + wrong->expected, wrong->expected,
                            record.hash + wrong->sent};
      return report_mismatch();
    }
  }
  if (reached == script->marks()) return member.finish(*this);
  is_in_nccl = abort_nccl && reached > 0;
  if (!has_left_turn) member.leave_turn(*this);
}

bool CollectiveRun::can_go_on(bool has_moved, Instant /*now*/) {
  return steps_.is_done() ? has_moved : !call_ && can_meet();
}

bool CollectiveRun::can_meet() const {
  return !transfers.mismatch && reached >= steps_.mark() &&
         !(steps_.follows_earlier_calls() && member.cuda.poller.has_tails());
}

void CollectiveRun::begin_meeting() {
  const cuda::Meeting& meeting = steps_.begin();
  const Request& request = request_.emplace(member.state.roster, meeting.kind, meeting.input(),
                                            meeting.output(), meeting.root, meeting.reduction);
  Call& call =
      call_.emplace(*member.layout, member.state.channels, lane, member.workspace(lane), transfers);
  call.sign(record.hash);
  ++transfers.moves;
  task_ = perform(call, request);
}

void CollectiveRun::drop_meeting() {
  task_ = {};
  call_.reset();
}

void CollectiveRun::stop() {
  drop_meeting();
  ScriptRun::stop();
}

}  // namespace sennit
