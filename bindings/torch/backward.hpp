// Lets Sennit wait for its calls at the end of DDP's backward pass, ahead of DDP's own wait.
#pragma once

#include <c10/core/Device.h>

#include <functional>

namespace sennit::adapter {

// Returns true if this thread is in the hook from which DDP starts a bucket's reduction.
bool is_in_ddp_hook();

// Runs `wait` when the current backward pass has computed everything, before DDP waits for its
// futures. An exception from `wait` ends the pass. DDP's statistics for `device` do not count the
// wait as compute.
void before_ddp_waits(c10::Device device, std::function<void()> wait);

}  // namespace sennit::adapter
