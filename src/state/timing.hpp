// Keeps a pending call's entry in the Timeline up to date. All of it needs the engine's lock.
#pragma once

#include "state/group_state.hpp"

namespace sennit {

// Starts to time a call that has its number. If the call was first tried inline, its `position` is
// that of the entry which was made then.
void begin_timing(Timeline& timeline, const GroupState& group, PendingCall& call, bool is_blocking);
// Records that the rank has arrived in the call, unless it has already. See TimedCall.
void note_arrival(Timeline& timeline, PendingCall& call);
// Forgets whom a CUDA call has heard from. The hosts can meet for it before any GPU has reached it.
void hear_anew(Timeline& timeline, PendingCall& call);
// Records that a thread has begun to wait for `call`, and so for the collective that is ahead of
// it.
void note_waiter(Timeline& timeline, const GroupState& group, PendingCall& call);
// Records whom the call is waiting for, and keeps it in the ring for as long as it is pending.
void refresh_timing(Timeline& timeline, const GroupState& group, PendingCall& call);
void end_timing(Timeline& timeline, const GroupState& group, PendingCall& call, bool has_failed);

}  // namespace sennit
