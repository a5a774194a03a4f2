// Runs a request on host memory.
#pragma once

#include "collectives/round.hpp"
#include "group/request.hpp"

namespace sennit {

Round round_of(const Request& request, int ranks);

// Returns true if the request runs as the single `round`, which is short enough to run inline.
bool is_one_round(const Request& request, const Round& round, const Layout& layout);

// Runs `request` to its end. The request must outlive the Task. `sent` is the number of messages
// that try_send_round() has sent already.
Task perform(Call& call, const Request& request, int sent = 0);
// Like perform(), for a reduction. First the ranks tell each other whether their input holds a NaN,
// and all throw NanFound if any does.
Task perform_unless_nan(Call& call, const Request& request, const Roster& roster);
// Ends a call that has run inline, by waiting until its frames have been delivered.
Task finish_delivery(Call& call);

}  // namespace sennit
