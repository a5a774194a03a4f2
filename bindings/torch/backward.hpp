// Taking part in the wait at the end of DDP's backward pass.
#pragma once

#include <functional>

namespace sennit::adapter {

// Whether this thread is in the hook from which DDP starts a bucket's reduction.
bool is_in_ddp_hook();

// Runs `wait` when the current backward pass has computed everything, before DDP waits for its
// futures. What it throws ends the pass.
void before_ddp_waits(std::function<void()> wait);

}  // namespace sennit::adapter
