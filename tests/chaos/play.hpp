// Runs a plan on forked ranks, and judges what became of them.
#pragma once

#include "chaos/plan.hpp"

namespace sennit::test {

struct Verdict {
  std::string complaint;  // empty if all is well
  std::string transcript;
  int errors = 0;  // ranks that got one
};

// The caller must have no other threads or children.
Verdict play(const Plan& plan);

}  // namespace sennit::test
