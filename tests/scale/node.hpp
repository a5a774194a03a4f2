// One process of a simulated job. Its watch, channels and algorithms are the real ones.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "collectives/call.hpp"
#include "group/request.hpp"
#include "watch/watch.hpp"

namespace sennit::test {

class Cluster;

inline ProcessId id_of(int rank) { return static_cast<ProcessId>(rank) + 1; }
inline int rank_with(ProcessId id) { return static_cast<int>(id - 1); }

// What one rank has sent, and the sockets that it has needed.
struct Counts {
  std::size_t frames = 0;
  std::size_t bytes = 0;         // of payload
  std::size_t remote_bytes = 0;  // of those, to other hosts
  std::size_t links = 0;         // the ranks that it has exchanged frames with
  std::size_t messages = 0;      // on control connections
  std::size_t message_bytes = 0;
  std::size_t connections = 0;
};

class Node final : public Connections, GroupState::Owner, Timers, sennit::Job {
 public:
  Node(Cluster& cluster, int rank);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node() override { engine_.unschedule(*this); }

  // Makes a blocking call after `delay`, with rank 0 as its root.
  void call(Kind kind, const Buffer& input, const Buffer& output, Duration delay = 0s);
  // Ends the process, so that its host closes its sockets and refuses new ones.
  void kill();
  // Makes the process's host answer nothing more.
  void cut_off();

  [[nodiscard]] const std::optional<Failure>& failure() const { return state_.failure; }
  [[nodiscard]] Counts counts() const;
  void reset_counts();

  [[nodiscard]] const ProcessInfo& self() const override;
  void serve(Topic /*topic*/, Client& /*client*/) override {}
  void dial(const ProcessInfo& peer, Purpose purpose) override;
  [[nodiscard]] const DialFailure* failure(ProcessId peer, Purpose purpose) const override;
  [[nodiscard]] std::optional<DialFailure> failure_so_far(ProcessId peer, Purpose purpose,
                                                          Duration at_least) const override;
  [[nodiscard]] std::optional<std::string> why_not_accepting(Duration /*at_least*/) const override {
    return std::nullopt;
  }
  [[nodiscard]] bool is_connected(ProcessId peer) const override {
    return controls_.contains(peer);
  }
  [[nodiscard]] std::vector<ProcessId> connected_peers() const override {
    return {controls_.begin(), controls_.end()};
  }
  [[nodiscard]] std::optional<Outage> outage(ProcessId peer) const override {
    return silence(peer) > 0s ? std::optional(Outage{silence(peer), {}}) : std::nullopt;
  }
  [[nodiscard]] std::vector<LinkReport> link_reports() const override { return {}; }
  [[nodiscard]] Duration silence(ProcessId peer) const override;
  bool send(ProcessId peer, Topic topic, std::string_view message) override;

 private:
  class SimulatedLink;

  void resume() override;
  void end_failed_calls() override;
  bool fail_receive(PendingCall& /*call*/, const Failure& /*cause*/) override { return false; }
  [[nodiscard]] std::uint64_t thread_behind(Lane /*lane*/) const override { return 0; }
  void on_deadline(Instant when) override;

  [[nodiscard]] bool runs() const { return !is_dead_ && !cut_off_since_; }
  void follow_call();
  void end_call();
  void link_to(Node& other);
  void send_frame(Node& to, const Frame& frame, const Payload& payload);

  Cluster& cluster_;
  Engine& engine_;
  int rank_;
  bool is_dead_ = false;
  std::optional<Instant> cut_off_since_;
  std::set<ProcessId> controls_;
  std::map<std::pair<ProcessId, Purpose>, DialFailure> failures_;
  std::map<ProcessId, Instant> last_arrivals_;  // of the messages sent to each process
  Counts counts_;
  std::set<int> partners_;

  Router router_;
  Layout layout_;
  Workspace workspace_;
  std::optional<Request> request_;
  std::optional<PendingCall> pending_;
  std::optional<Call> call_;
  GroupState state_;
  Task task_;
  Watch watch_;
};

}  // namespace sennit::test
