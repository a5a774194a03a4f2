// A call from its start to its end, as the watch sees it.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <string>

#include "base/chain.hpp"
#include "base/clock.hpp"
#include "links/matcher.hpp"
#include "state/timeline.hpp"

namespace sennit {

struct GroupState;

struct PendingCall : Chained<PendingCall> {
  // The watch's timers for a call. It makes them when it first finds the call pending, and again
  // whenever the call has made progress.
  struct Notes {
    std::uint64_t serial = 0;
    std::uint64_t moves = 0;
    Instant since{};
    Instant waited_since{};  // when a thread began to wait for the call, if that is later
    Instant next_probe{};
    Instant next_query{};
    Instant next_urgent_query{};
    Duration next_warning{};
    std::size_t signs = 0;  // how many signs of departed ranks have been looked into
    int refuser = -1;       // a rank that the call needs, and whose host refuses connections to it
    bool warned_of_cycle = false;
  };

  struct Alternative {
    const GroupState* group;
    const PendingCall* call;
  };

  PendingCall(Engine& engine, Job& job) : transfers(engine, job) {}

  // Returns true if this stands for users' code that has a place in a sequence.
  [[nodiscard]] bool is_place() const { return record.signature.kind == Kind::callback; }
  [[nodiscard]] bool is_receive() const {
    return record.signature.kind == Kind::recv || record.signature.kind == Kind::probe;
  }

  // Returns true if nobody is going to read what the call writes, so that closing may drop it.
  [[nodiscard]] bool is_dispensable() const {
    return is_receive() && !is_expected.load(std::memory_order_relaxed);
  }
  // Returns true if the program may be waiting for the call where Sennit cannot see that.
  [[nodiscard]] bool is_watched() const {
    return has_callback || is_polled.load(std::memory_order_relaxed);
  }
  // A send or a receive is timed only while this is true.
  [[nodiscard]] bool is_waited_for() const { return waiting_thread != 0 || blocks_stream; }

  Record record;
  Lane lane = Lane::cpu;
  Transfers transfers;
  Envelope* envelope = nullptr;  // null unless the call is a send or a receive
  Duration timeout{};
  std::uint64_t waiting_thread = 0;
  // That thread waits for any one of these calls, and so does not depend on this one alone.
  std::span<const Alternative> alternatives;
  bool is_blocking = false;
  bool may_give_up = false;    // it is a probe with a timeout of its own
  bool is_wait_timed = false;  // the latest wait for it has a limit, after which its thread goes on
  bool has_callback = false;
  bool blocks_stream = false;   // a send or a receive at whose gate a GPU is waiting
  bool is_queued_send = false;  // a send that is enqueued, and that its GPU has not reached
  // A CUDA collective has finished its host steps, and the sequence has gone on to the next.
  bool has_left_turn = false;
  bool is_in_nccl = false;  // such a call's GPU has reached NCCL's kernel, which needs every rank
  std::atomic<bool> is_polled = false;    // Work::done() sets this, without the lock
  std::atomic<bool> is_expected = false;  // a stream has been made to wait for the call; likewise
  std::string site;                       // where in the user's program a thread waits for the call
  std::optional<Notes> notes;
  TimedCall timed;                  // a copy of its entry in the Timeline
  Timeline::Position position = 0;  // of that entry
};

}  // namespace sennit
