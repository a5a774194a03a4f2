// Gathers a report from every process that the control connections reach, for all who need them.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "runtime/timers.hpp"
#include "watch/notice.hpp"

namespace sennit {

// A reason to want the job's reports.
struct Concern {
  // Equal wherever the same reports would lead to the same conclusion, as on all ranks that wait in
  // one collective. Only the lowest rank among those is sent the reports.
  std::uint64_t key = 0;
  int rank = 0;
  // If false, the concern starts no query, but takes part in one that another starts.
  bool is_due = true;
  // Gets the reports, or null if another process judges them. It is not called if the query is
  // given up, and the concern then still stands.
  std::function<void(const Reports*)> conclude;
};

// This is the echo algorithm, with extinction. A wave floods all control connections, so it gets
// round processes that are frozen or dead. Each process's parent is the one from which the wave
// first came, and reports are combined on their way up that tree. Of waves that start together one
// survives, so a process sends about one notice on each connection however many ask.
//
// Processes that would start a wave wait for a random time first, and for a pause after the last
// wave that grows with the job's size and with how long that wave took.
class JobQuery {
 public:
  class Client {
   public:
    [[nodiscard]] virtual Report report(Urgency urgency) const = 0;
    // Returns the concerns that this process has now. It changes nothing.
    virtual std::vector<Concern> concerns(Urgency urgency) = 0;
    [[nodiscard]] virtual int job_size() const = 0;

   protected:
    ~Client() = default;
  };

  JobQuery(Timers& timers, Connections& connections, Client& client, Urgency urgency);

  // Arranges for a query, if a concern is due.
  void consider();

  void receive(ProcessId from, const notice::Ask& ask);
  void receive(ProcessId from, notice::Answer answer);
  void receive(ProcessId from, const notice::Outcome& outcome);
  void on_lost(ProcessId peer);

 private:
  // This process's part in one wave.
  struct Part {
    notice::Ask ask;
    ProcessId parent = 0;  // zero at the root
    Instant began{};
    Instant last_answer{};
    Instant last_ask{};
    std::vector<Concern> concerns;
    std::set<ProcessId> asked;
    std::set<ProcessId> awaited;  // those that have sent neither this wave nor their last answer
    std::map<ProcessId, std::set<std::uint64_t>> children;  // with the keys that each has claimed
    std::map<ProcessId, ProcessId> child_toward;  // for each process whose claim came this way
    // What has yet to go to the parent. The root keeps all.
    ReportSet reports;
    std::map<std::uint64_t, Claim> claims;  // by key
    bool has_gap = false;
  };

  [[nodiscard]] bool has_due_concern() const;
  [[nodiscard]] std::uint64_t draw() const;
  Part& join(const notice::Ask& ask, ProcessId parent);
  [[nodiscard]] Duration patience(int doublings) const;
  void set_deadline(const Part& part);
  void set_aside();
  void ask_again(Part& part);
  void start(bool is_repeat, ReportSet earlier);
  static void add_claim(Part& part, const Claim& claim);
  void settle(Part& part, ProcessId peer);
  void advance(Part& part);
  void answer(Part& part);
  void on_deadline();
  void decide(Part& part, bool is_complete);
  void finish(const notice::Outcome& outcome);
  void deliver(const Part& part, const notice::Outcome& outcome);
  void refuse(ProcessId peer, Wave wave);

  Connections& connections_;
  Client& client_;
  Urgency urgency_;
  Wave wave_;  // the latest that this process has taken part in
  std::uint64_t latest_epoch_ = 0;
  std::optional<Part> part_;  // in that wave, while it lasts
  // Parts in earlier waves, whose outcomes may still come. An outcome that carries reports is long,
  // so on a busy network the next wave can overtake it.
  std::deque<Part> overtaken_;
  std::optional<Instant> pause_from_;
  // How often the usual patience must be doubled to fit a query. It follows the time that the last
  // one took, and grows with each that this process has seen come to nothing. Otherwise the waves
  // of an overloaded job would cut each other short for ever.
  int slowness_ = 0;
  Instant last_join_{};
  Timer start_timer_;
  Timer answer_timer_;
  Timer deadline_;
};

}  // namespace sennit
