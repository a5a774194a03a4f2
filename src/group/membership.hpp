// How a member comes to be in its group, and how it leaves.
#pragma once

#include <functional>
#include <span>

#include "base/clock.hpp"
#include "base/settings.hpp"
#include "sennit/group.hpp"

namespace sennit {

struct GroupState;
struct MemberInfo;
struct PendingCall;
class Process;
class Rendezvous;
struct WatchedGroup;

// A part of a Member. Its public functions take the engine's lock.
class Membership {
 public:
  explicit Membership(Member& member);

  // Does what Group's constructor does, with the settings given. `advises_nccl` is false on a
  // thread that must not change the environment.
  static Group join(Store& store, int rank, int size, const GroupOptions& options,
                    const Settings& settings, bool advises_nccl = true);
  Group subgroup(std::span<const int> ranks, const GroupOptions& options);
  // Joins processes whose nonces in `known` are aliases that will never be used again.
  static Group join_once(std::shared_ptr<Process> process, std::span<const MemberInfo> known,
                         int rank, const GroupOptions& options);
  // See the functions of these names in sennit/detail.hpp.
  std::vector<int> agree_on_survivors(std::span<const int> excluded, Duration timeout);
  Group shrink(std::span<const int> survivors, const GroupOptions& options);
  void retire();
  [[nodiscard]] const std::shared_ptr<Process>& process() const;

  // Gives pending calls a few seconds from `since`, and more while they make progress, and then
  // leaves. Returns when they last made progress.
  Instant close(Instant since = Clock::now());
  void abort();
  // See the functions of these names in sennit/detail.hpp.
  void finish_calls_on_close();
  void finish_calls(bool is_exiting);
  // Gives pending calls until `deadline`, and returns true if only receives are left.
  bool falls_idle(Instant deadline);
  // Returns true if a thread or a callback waits for some call, or the members are still meeting.
  [[nodiscard]] bool is_waited_on() const;

 private:
  struct Offshoot;

  Offshoot plan_subgroup(std::span<const int> ranks, const GroupOptions& options,
                         std::uint64_t key);
  void meet(const std::function<void(Rendezvous&)>& how);
  void lay_out();
  void complete_join();
  Instant wind_down(Instant since);
  Instant await_moving_calls(Instant since, const std::function<Duration()>& grace);
  void drop_calls();
  void await_delivery(Instant deadline);
  void warn_of_undelivered(const WatchedGroup& group, std::vector<int> ranks) const;
  void fail_from_nccl_on(Cause cause, const char* what);
  void leave();
  // Returns a pending call that is worth waiting for, or null.
  [[nodiscard]] const PendingCall* call_to_finish() const;
  void warn_of_dropped_calls() const;

  Member& member_;
  GroupState& state_;
  Rendezvous* meeting_ = nullptr;  // null unless a thread is joining
  // Names the group in the aliases of groups that are made from it. Unlike Roster::id(), it is the
  // same on every member of a shrunk group whose rendezvous has failed.
  std::uint64_t lineage_ = 0;
  bool finishes_calls_ = false;
};

}  // namespace sennit
