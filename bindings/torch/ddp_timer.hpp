// Keeps Sennit's waits out of the time that DDP reports as backward compute.
//
// DDP records the end of compute in a final callback of the backward pass, and Sennit waits for its
// calls in earlier ones. So Sennit notes the end before it waits, and DDP's timer takes that note.
#pragma once

#include <c10/core/Device.h>

#include <memory>

namespace sennit::adapter {

// A point in time on the host and, for a GPU, also in its current stream.
class Moment;

// Replaces torch's timers for every DDP that is made later, whatever its backend. In a backward
// pass that has no note, they measure what torch's do.
void register_ddp_timers();

// Notes that the current backward pass has finished computing on `device`, unless the pass has a
// note already. Call it from a final callback. The note lasts as long as the returned pointer.
[[nodiscard]] std::shared_ptr<const Moment> note_end_of_compute(c10::Device device);

}  // namespace sennit::adapter
