// The times of a process's recent calls, in all its groups, in a ring that can lie in a file.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "base/quick_clock.hpp"
#include "links/copy.hpp"
#include "state/signature.hpp"

namespace sennit {

// A record stores these as they are, so the layout and the numbers of Kind, DType and Op are part
// of its format. Ranks are global, and negative if there is none.
//
// A rank *arrives* when it needs the others: at once in a blocking call, when a thread waits for an
// asynchronous one, and when its GPU reaches a CUDA call. It then waits until it has *heard* from
// every peer that it exchanges data with. The rest of the call is spent on that data.
struct TimedCall {
  enum class State : std::uint8_t { none, posted, arrived, done, failed };

  [[nodiscard]] Signature signature() const {
    return {kind, dtype, op, on_device, root, count, detail};
  }
  [[nodiscard]] bool is_pending() const {
    return state == State::posted || state == State::arrived;
  }
  // Returns the seconds from `began` to a timestamp.
  [[nodiscard]] float since_began(std::int64_t time) const {
    return static_cast<float>(time - began) * 1e-9F;
  }
  // Sets the times of a pending call as if it had waited until `time`.
  void extend_to(std::int64_t time) {
    heard = ended = std::max(since_began(time), arrived);
    if (state == State::posted) arrived = ended;
  }

  std::int64_t began = 0;    // a timestamp()
  std::uint64_t number = 0;  // zero for a message
  std::uint64_t count = 0;
  std::uint64_t detail = 0;
  float arrived = 0;  // these three are in seconds from `began`
  float heard = 0;
  float ended = 0;
  std::int32_t root = 0;
  std::int32_t awaited = -1;  // the rank that took longest to be heard from
  std::int32_t remote = -1;   // the rank with which data last crossed a network
  std::uint32_t group_handle = 0;
  Kind kind{};
  DType dtype{};
  Op op{};
  State state : 3 = State::none;
  std::uint8_t reserved : 4 = 0;  // readers ignore these
  bool on_device : 1 = false;
};
static_assert(sizeof(TimedCall) == 64);

// The engine's lock guards it.
class Timeline {
 public:
  static constexpr std::size_t kLength = 1 << 15;
  // Counts the calls that have been added. Zero stands for none.
  using Position = std::uint64_t;

  struct Ring {
    alignas(sizeof(TimedCall)) Position last;
    alignas(sizeof(TimedCall)) std::array<TimedCall, kLength> calls;
  };

  Timeline();
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline();

  // Adds a call that begins now. It is written in place: a copy would have to wait for the stores
  // that made it, and so for those of the message that has just been sent.
  Position begin(const Signature& signature, std::uint64_t number, std::uint32_t group_handle,
                 TimedCall::State state) {
    TimedCall& call = at(last_ + 1);
    call.began = clock_.now();
    call.number = number;
    call.count = signature.count;
    call.detail = signature.detail;
    call.arrived = call.heard = call.ended = 0;
    call.root = signature.root;
    call.awaited = call.remote = -1;
    call.group_handle = group_handle;
    call.kind = signature.kind;
    call.dtype = signature.dtype;
    call.op = signature.op;
    call.state = state;
    call.reserved = 0;
    call.on_device = signature.on_device;
    return advance();
  }
  // The call must still be in the ring.
  TimedCall& at(Position position) { return ring_->calls[position % kLength]; }
  [[nodiscard]] bool holds(Position position) const {
    return position != 0 && last_ - position < kLength - 1;
  }
  // Replaces the call at `position`. If that has left the ring, adds it again.
  void update(Position& position, const TimedCall& call) {
    const bool is_held = holds(position);
    at(is_held ? position : last_ + 1) = call;
    if (!is_held) position = advance();
  }
  std::int64_t now() { return clock_.now(); }
  // Returns a number that is new, and never zero.
  std::uint64_t new_serial() { return ++serials_; }

  // Returns the calls of a ring, oldest first. `calls` may lack the ring's end.
  static std::vector<TimedCall> unroll(std::span<const TimedCall> calls, Position last);
  [[nodiscard]] std::vector<TimedCall> calls() const { return unroll(ring_->calls, last_); }
  // The ring has pages of its own, over which a file may be mapped.
  [[nodiscard]] Ring* ring() const { return ring_; }

 private:
  static constexpr Position kPrefetchedAhead = 4;

  Position advance() {
    // The process can be killed between any two stores, and the call must be whole by then.
    std::atomic_signal_fence(std::memory_order_release);
    ring_->last = ++last_;
    prefetch_for_writing(reinterpret_cast<std::byte*>(&at(last_ + kPrefetchedAhead)));
    return last_;
  }

  QuickClock clock_;
  Ring* ring_;
  Position last_ = 0;
  std::uint64_t serials_ = 0;
};

}  // namespace sennit
