#include "state/timeline.hpp"

#include <sys/mman.h>

#include "base/error.hpp"

namespace sennit {

Timeline::Timeline()
    : ring_(static_cast<Ring*>(mmap(nullptr, sizeof(Ring), PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
  if (ring_ == MAP_FAILED) throw_system_error("map memory for the times of calls");
}

Timeline::~Timeline() { munmap(ring_, sizeof(Ring)); }

// The oldest slot is left out, since the next call may have been half written to it.
std::vector<TimedCall> Timeline::unroll(std::span<const TimedCall> calls, Position last) {
  std::vector<TimedCall> in_order;
  const std::size_t count = std::min<Position>(last, kLength - 1);
  in_order.reserve(std::min(count, calls.size()));
  for (std::size_t age = count; age-- > 0;) {
    const std::size_t slot = (last - age) % kLength;
    if (slot < calls.size() && calls[slot].state != TimedCall::State::none) {
      in_order.push_back(calls[slot]);
    }
  }
  return in_order;
}

}  // namespace sennit
