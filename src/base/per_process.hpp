// Singletons that are safe across fork() and during exit().
#pragma once

#include <cstdint>

#include "base/descriptor.hpp"

namespace sennit {

// The process's one T. It is never destroyed, since threads may use it during exit. A forked child
// gets a new one, since the parent's may have been locked or half-changed by a thread now gone.
template <class T>
T& per_process() {
  static T* instance = nullptr;
  static std::uint32_t generation = 0;
  const Descriptor::ForkGuard guard;
  if (instance == nullptr || generation != fork_generation()) {
    instance = new T;
    generation = fork_generation();
  }
  return *instance;
}

}  // namespace sennit
