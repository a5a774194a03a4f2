// What one member knows of its group: the roster, the channels, the calls and any failure.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "connect/roster.hpp"
#include "links/group_channels.hpp"
#include "runtime/thread.hpp"
#include "state/failure.hpp"
#include "state/journal.hpp"
#include "state/pending_call.hpp"

namespace sennit {

// The threads that made a group's latest calls.
struct Callers {
  // Returns the thread that will presumably make the next call on `lane`.
  [[nodiscard]] std::uint64_t of(Lane lane) const {
    return is_sequence(lane) && by_sequence[index_of(lane)] != 0 ? by_sequence[index_of(lane)]
                                                                 : any;
  }
  static auto fields(auto& self) { return std::tie(self.any, self.by_sequence, self.are_several); }

  std::uint64_t any = 0;
  std::array<std::uint64_t, kSequences> by_sequence{};
  bool are_several = false;  // more than one thread has made calls
};

// A Member writes this, and the watch reads it and sets `failure`. The engine's lock guards it, but
// the roster is fixed once the group is joined.
struct GroupState {
  // What the watch needs from the Member that runs the calls.
  class Owner {
   public:
    // Ends each call that `failure`, which has just been set or widened, covers.
    virtual void end_failed_calls() = 0;
    // Ends one receive with an error, and leaves the group usable. Returns false, having done
    // nothing, if its message has begun to arrive.
    virtual bool fail_receive(PendingCall& call, const Failure& cause) = 0;
    // Returns a thread that waits for a call which is still queued in the sequence, or zero.
    [[nodiscard]] virtual std::uint64_t thread_behind(Lane lane) const = 0;

   protected:
    ~Owner() = default;
  };

  GroupState(Owner& owner, Router& router, Roster members, GroupChannels::Reach reach)
      : owner(owner),
        roster(std::move(members)),
        channels(router, roster.rank, roster.size(), std::move(reach)) {}

  void note_caller(Lane lane) {
    const std::uint64_t last = std::exchange(callers.any, this_thread());
    if (last != callers.any && last != 0) callers.are_several = true;
    if (is_sequence(lane)) callers.by_sequence[index_of(lane)] = callers.any;
  }
  // Returns the collective that is running in `place`, or null. Also null if that is no place.
  [[nodiscard]] const PendingCall* call_inside(const PendingCall& place) const;
  // Returns true if `failure` covers call `number` of `lane`.
  [[nodiscard]] bool has_failed(Lane lane, std::uint64_t number) const {
    return failure && (!is_sequence(lane) || number >= failure->first_failed[index_of(lane)]);
  }
  // Returns true if `failure` covers the first call of `lane` that has not finished.
  [[nodiscard]] bool next_has_failed(Lane lane) const {
    return has_failed(lane, is_sequence(lane) ? journals[index_of(lane)].finished() + 1 : 0);
  }
  // Returns true if no more calls can succeed on `lane`.
  [[nodiscard]] bool is_over(Lane lane) const { return is_closed || next_has_failed(lane); }

  // Returns a failure that blames this member: "rank 2 (host b, pid 4711) " and then `what`.
  [[nodiscard]] Failure blame_self(Cause cause, const std::string& what) const;
  // Like blame_self(), for an error that this member has met.
  [[nodiscard]] Failure own_failure(const std::string& reason, Cause cause = Cause::system) const;
  // Returns the ranks that `call` waits for directly.
  [[nodiscard]] std::vector<int> awaited(const PendingCall& call) const;
  // Returns the ranks of awaited(), and those that `call` has yet to send to.
  [[nodiscard]] std::vector<int> needed(const PendingCall& call) const;

  Owner& owner;
  Roster roster;
  GroupChannels channels;
  bool is_joined = false;
  bool is_closed = false;
  std::array<Journal, kSequences> journals;
  Chain<PendingCall> pending;
  Callers callers;
  std::array<int, kSequences> waiters{};  // the threads that wait for some call of each sequence
  std::optional<Failure> failure;
  std::optional<Refusal> last_refusal;
};

}  // namespace sennit
