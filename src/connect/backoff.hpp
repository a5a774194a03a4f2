// When to try again.
#pragma once

#include <algorithm>

#include "base/clock.hpp"

namespace sennit {

struct Backoff {
  void note_try(Duration first, Duration longest) {
    pause = std::clamp(2 * pause, first, longest);
    next = Clock::now() + pause;
  }

  Instant next{};
  Duration pause{};
};

}  // namespace sennit
