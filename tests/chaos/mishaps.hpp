// Makes the network's faults happen at exact points of what this process writes.
#pragma once

#include <array>
#include <atomic>

#include "chaos/plan.hpp"

namespace sennit::test {

// How many mishaps of each kind have happened.
using MishapCounts = std::array<std::atomic<int>, 3>;

// The mishap happens once the process has written that many more bytes over TCP, and is then added
// to `counts`. One that is still to happen is replaced, but passes on its kind if it is a black
// hole.
void arm(const Mishap& mishap, MishapCounts& counts);

}  // namespace sennit::test
