// Counts the transfers that one call has posted, and wakes the call when it can go on.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "links/origin.hpp"
#include "runtime/engine.hpp"

namespace sennit {

// Describes a frame that the call did not expect. The frame's data has not been used.
struct Mismatch {
  int rank;
  std::uint64_t expected_label;
  std::uint64_t expected_bytes;  // of the whole message
  std::uint64_t label;
};

// What a call has heard from its peers, which tells waiting for them from moving data.
struct Heard {
  std::uint64_t serial =
      0;                  // tells a channel that its next frame is the call's first from its rank
  std::int64_t time = 0;  // the timestamp() of the latest such first frame, or of the call's start
  std::int64_t longest_gap = 0;
  int awaited = -1;      // the rank whose first frame ended that gap
  int last_remote = -1;  // the rank with which data last crossed a network
};

class Transfers {
 public:
  Transfers(Engine& engine, Job& job) : engine_(engine), job_(job) {}

  // Schedules the job once `counter`, which is `sending` or `receiving`, has fallen to `at_most`.
  void wake_when(const int& counter, int at_most) {
    awaited_ = &counter;
    at_most_ = at_most;
  }
  // From now on, schedules the job whenever either counter falls to zero.
  void wake_for_both() { wakes_for_both_ = true; }
  void wake() { engine_.schedule(job_); }

  void finish_one(int& counter) {
    --counter;
    if (counter <= at_most_ && (awaited_ == &counter || wakes_for_both_)) {
      awaited_ = nullptr;
      wake();
    }
  }

  // Records that `rank` has shown, just now, that it is in the call.
  void hear(int rank) {
    const std::int64_t now = timestamp();
    const std::int64_t gap = now - std::exchange(heard.time, now);
    if (heard.awaited >= 0 && gap < heard.longest_gap) return;
    heard.longest_gap = gap;
    heard.awaited = rank;
  }

  int sending = 0;          // queued messages, borrowed payloads and awaited deliveries
  int receiving = 0;        // posted receives that are not complete
  std::uint64_t moves = 0;  // grows with any progress; while it does, the call is not stuck
  Origin origin;            // the call's origin, merged with those of the frames received
  std::optional<Mismatch> mismatch;
  Heard heard;

 private:
  Engine& engine_;
  Job& job_;
  const int* awaited_ = nullptr;
  int at_most_ = 0;
  bool wakes_for_both_ = false;
};

}  // namespace sennit
