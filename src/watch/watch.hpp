// Monitors a process's groups: compares members' calls, detects deaths, and spreads failures.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <optional>
#include <set>

#include "watch/hang_detector.hpp"
#include "watch/job_query.hpp"
#include "watch/watched_group.hpp"

namespace sennit {

// The watch runs on the event loop, so it needs neither the caller's thread nor the GIL. The fast
// path pays only for note_call(). Every function needs the engine's lock.
class Watch final : public Connections::Client, JobQuery::Client {
 public:
  using Groups = std::map<std::uint32_t, WatchedGroup>;  // by group handle

  static constexpr Duration kTickPeriod = 50ms;

  // Says, for as long as it lives, that a thread waits to make a new group with `members`.
  class Change {
   public:
    Change(Watch& watch, std::span<const MemberInfo> members)
        : watch_(watch), place_(watch.changes_.insert(watch.changes_.end(), members)) {}
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;
    ~Change() { watch_.changes_.erase(place_); }

   private:
    Watch& watch_;
    std::list<std::span<const MemberInfo>>::iterator place_;
  };

  Watch(Timers& timers, Connections& connections, Router& router, const Settings& settings);

  WatchedGroup& add(GroupState& state);
  // Records that the calling thread is about to join through `meeting`. The watch enforces
  // `timeout`.
  void joining(WatchedGroup& group, Rendezvous& meeting, Duration timeout);
  // Records that the group has been joined, so that its roster is complete.
  void joined(GroupState& state);
  // Sends a farewell to each member that has a control connection. Repeated calls do nothing.
  void say_farewell(WatchedGroup& group);
  // Sends a farewell to one member, even if it has had one. Each farewell makes that member read
  // the frames that are waiting on its links.
  void say_farewell(const WatchedGroup& group, int rank);
  // Says farewell, and forgets the group.
  void remove(const GroupState& state);
  [[nodiscard]] const Groups& groups() const { return groups_; }
  [[nodiscard]] WatchedGroup* find(std::uint32_t group_handle);
  // Returns null once the member has left.
  [[nodiscard]] WatchedGroup* find(const GroupState& state) {
    return find(state.channels.group_handle());
  }

  void note_call() {
    has_last_error_ = false;
    active_ = true;
    if (!tick_timer_.is_set()) [[unlikely]] {
      tick_timer_.fire_within(kTickPeriod);
    }
  }
  // Records that a caller has been given this error.
  void note_error_raised(const Failure& failure);
  // Returns the last error that a caller was given, unless a call has been made or a group joined
  // since.
  [[nodiscard]] std::optional<Failure> last_error() const;
  // Records that another rank disagrees about call `number`, so that a job query will explain it.
  void suspect(const GroupState& state, Lane lane, std::uint64_t number);

  // Fails the group on every member. The failure covers the calls that have not finished on this
  // rank, and any earlier ones that `failure` names.
  void fail(GroupState& state, Failure failure);
  // Applies a failure that a member has declared. If it is news, forwards it to the connected
  // members other than `from`.
  void accept(GroupState& state, const Failure& failure, ProcessId from = 0);

  // Tells a member of this rank's latest call. Dials a control connection if there is none.
  void probe(WatchedGroup& group, int rank, Lane lane, bool is_blocked = false);
  // Dials a member again, and asks it to dial back.
  void request_link(const WatchedGroup& group, int rank);
  // Returns true if the process's host has refused the last control connection to it.
  [[nodiscard]] bool is_refused_by(ProcessId process) const;
  // For a program that polls for a message from `source`, which may be any, and so never waits long
  // enough to be looked into. Returns true if no such rank can send, and one seems to have died.
  // Dials a control connection, so that a later call can tell. If all have left in good order, and
  // the polling goes on, warns once.
  [[nodiscard]] bool may_have_lost(const GroupState& state, int source);
  // Returns the connected processes whose hosts have stopped acknowledging.
  [[nodiscard]] std::vector<ProcessId> cut_off_peers() const;
  // Has `use` called with the reports of a routine job query. It replaces any that is waiting.
  void ask_for_reports(std::function<void(const Reports&)> use);

  [[nodiscard]] Connections& connections() const { return connections_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }

  void on_message(ProcessId from, std::string_view bytes) override;
  void on_connected(ProcessId peer) override;
  void on_lost(ProcessId peer) override;
  [[nodiscard]] const ProcessInfo* find_process(ProcessId id) const override;

  // Called at each tick. The watch ticks while calls are made, and for a second afterwards.
  std::function<void()> on_tick = [] {};
  // Called when a group is being joined, has been joined, has failed, is about to be removed and
  // has been removed. Neither this nor the next may throw.
  std::function<void()> on_change = [] {};
  // Called when a process's control connection has closed for good.
  std::function<void(ProcessId)> on_loss = [](ProcessId) {};
  std::function<std::optional<Pace>()> own_pace = [] { return std::nullopt; };

 private:
  // What is kept of a closed group, for members that ask afterwards.
  struct ClosedGroup {
    std::uint32_t group_handle;
    CallProgress progress;
    std::map<int, std::uint64_t> frames;
  };

  void tick();
  void keep_ticking();
  void report_local_errors();
  void warn_of_unseen_disagreement(const WatchedGroup& group) const;
  void send_or_dial(const ProcessInfo& peer, const Notice& notice);
  [[nodiscard]] CallProgress last_progress(const WatchedGroup& group) const;
  void release_if_recovering(WatchedGroup& group, int waiter);
  void announce_if_quiet(WatchedGroup& group);
  void spread_failure(const GroupState& state, ProcessId except);
  void compare(WatchedGroup& group, Lane lane, const Record& theirs);
  void dispute(WatchedGroup& group, Lane lane, std::uint64_t number, ProcessId from);
  void route(const WatchedGroup& group, notice::DialBack call);
  // Sends `make(its group handle)` to each connected member but `except`.
  void tell_neighbours(const Roster& roster, ProcessId except,
                       const std::function<Notice(std::uint32_t)>& make);

  [[nodiscard]] Report report(Urgency urgency) const override;
  std::vector<Concern> concerns(Urgency urgency) override;
  [[nodiscard]] int job_size() const override;

  void receive(ProcessId from, const notice::Probe& probe);
  void receive(ProcessId from, notice::Farewell farewell);
  void receive(ProcessId from, const notice::Failed& failed);
  void receive(ProcessId from, notice::Drain drain);
  void receive(ProcessId from, const notice::DialBack& call);
  void receive(ProcessId from, const notice::Dispute& notice);
  template <class Step>
    requires requires(Step step) { step.urgency; }
  void receive(ProcessId from, Step&& step) {
    JobQuery& query = step.urgency == Urgency::urgent ? urgent_query_ : routine_query_;
    query.receive(from, std::forward<Step>(step));
  }

  Connections& connections_;
  Router& router_;
  const Settings& settings_;
  JobQuery urgent_query_;
  JobQuery routine_query_;
  std::function<void(const Reports&)> use_reports_;
  HangDetector hang_detector_;
  Groups groups_;
  std::deque<ClosedGroup> closed_groups_;
  // The latest notice for each process whose control connection is still being dialled.
  std::map<ProcessId, Notice> unsent_;
  std::set<ProcessId> link_requests_;  // the processes that have been sent a DialBack lately
  Instant link_requests_since_{};
  std::uint64_t routes_ = 0;
  Timer tick_timer_;
  std::map<ProcessId, std::string> local_errors_;  // why each peer's link has just lost frames
  Timer local_error_timer_;
  bool active_ = false;  // whether anything has happened since the last tick
  int quiet_ticks_ = 0;
  std::list<std::span<const MemberInfo>> changes_;
  bool has_last_error_ = false;
  Failure last_error_;
  std::uint64_t errors_given_ = 0;
};

}  // namespace sennit
