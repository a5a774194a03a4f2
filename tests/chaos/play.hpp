// Runs a plan on forked ranks, and judges what became of them.
#pragma once

#include <sys/mman.h>

#include "chaos/plan.hpp"

namespace sennit::test {

struct Verdict {
  std::string complaint;  // empty if all is well
  std::string transcript;
  // From the fault to the last rank's error; none if no rank got one.
  std::optional<Duration> delay;
  std::array<int, 3> mishaps{};  // how many of each kind happened
};

// Zeroed memory that forked children share with this process, for as long as it lives.
template <class T>
T* share(std::size_t count) {
  void* memory =
      mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return static_cast<T*>(memory);
}

// The caller must have no other threads or children.
Verdict play(const Plan& plan);

}  // namespace sennit::test
