// Makes and accepts a process's connections: control connections, and data links on demand.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "connect/connections.hpp"
#include "connect/control_connection.hpp"
#include "connect/handshake.hpp"
#include "connect/healer.hpp"
#include "links/router.hpp"
#include "net/listener.hpp"

namespace sennit {

// A control connection or a link, once made, serves every group and lasts as long as both processes
// do. Everything here needs the engine's lock.
//
// connector.cpp gets sockets through their handshakes, and connector_install.cpp puts them to use.
class Connector final : public Connections {
 public:
  using Key = std::pair<ProcessId, Purpose>;

  // How far the latest round of attempts has got.
  struct Round {
    const std::vector<Attempt>& attempts;
    std::optional<Instant> last_start;  // empty if the round has ended
  };

  Connector(EventLoop& loop, Router& router, const Settings& settings, const TlsContext* tls,
            ProcessInfo self);
  Connector(const Connector&) = delete;
  Connector& operator=(const Connector&) = delete;
  ~Connector();

  [[nodiscard]] const ProcessInfo& self() const override { return self_; }
  void serve(Topic topic, Client& client) override {
    clients_[static_cast<std::size_t>(topic)] = &client;
  }
  void dial(const ProcessInfo& peer, Purpose purpose) override;
  [[nodiscard]] const DialFailure* failure(ProcessId peer, Purpose purpose) const override;
  [[nodiscard]] std::optional<DialFailure> failure_so_far(ProcessId peer, Purpose purpose,
                                                          Duration at_least) const override;
  [[nodiscard]] std::optional<std::string> why_not_accepting(Duration at_least) const override;
  [[nodiscard]] std::optional<Outage> outage(ProcessId peer) const override {
    return healer_.outage(peer);
  }
  [[nodiscard]] std::vector<LinkReport> link_reports() const override { return healer_.reports(); }
  [[nodiscard]] bool is_connected(ProcessId peer) const override {
    return control(peer) != nullptr && control(peer)->is_announced;
  }
  [[nodiscard]] std::vector<ProcessId> connected_peers() const override;
  [[nodiscard]] Duration silence(ProcessId peer) const override {
    return healer_.silence({peer, Purpose::watch});
  }
  bool send(ProcessId peer, Topic topic, std::string_view message) override;

  // Null if there is no control connection to `peer`.
  [[nodiscard]] ControlConnection* control(ProcessId peer) const;
  // Says that calls are being made or are pending, so that links must be looked after.
  void note_use() { healer_.note_use(); }

  // The remaining functions are for the Healer.

  // Null if there is no control connection or link for `key`, or if it is shared memory.
  [[nodiscard]] network::Session* session(Key key) const;
  // Closes the control connection or link.
  void end_session(Key key, const std::string& reason);
  // Tells the clients if the control connection has been abandoned, or has come back since.
  void report_condition(ProcessId peer);
  // Null if no client knows the process.
  [[nodiscard]] const ProcessInfo* find_process(ProcessId id) const;
  // Starts a round on those routes, for a further path or for a probe.
  void dial_routes(const ProcessInfo& peer, Purpose purpose, std::span<const Route> routes);
  // Empty if there has been no round since the last success.
  [[nodiscard]] std::optional<Round> round(Key key) const;
  // Ends any round, and forgets the last one's failure.
  void stop_dialling(Key key);

 private:
  struct Dial;
  struct PendingSocket;
  // Accepted connections whose handshakes failed through this process's fault, with no success
  // since.
  struct Refusals {
    std::string problem;
    Instant first;
    Instant last;
  };

  [[nodiscard]] Handshake::Self own_side() const;
  void accept(Descriptor socket, bool is_local);
  void note_refusal(std::string problem);
  void adopt(Handshake handshake, Dial* dial, std::size_t attempt);
  Handshake::State keep_or_refuse(PendingSocket& pending);
  void advance(PendingSocket& pending);
  void drop(PendingSocket& pending);
  Dial& start_dial(const ProcessInfo& peer, Purpose purpose, std::vector<Attempt> attempts);
  void continue_dial(Dial& dial);
  void start_attempt(Dial& dial, std::size_t index);
  void end_attempt(Dial& dial, Attempt& attempt, const Handshake& ended);
  void record_failure(Key key, DialFailure failure);
  void end_dial(Key key);
  void sweep();

  // Returns true if `key` has a sound connection.
  [[nodiscard]] bool exists(Key key) const;
  [[nodiscard]] Terms terms_for(Key key) const;
  std::optional<Terms> decide(const Handshake& handshake, Instant began);
  [[nodiscard]] bool has_room_for_path(const network::Session& session,
                                       const Handshake& made) const;
  void install(Handshake& handshake);
  void open_session(Key key, std::uint64_t session_id);
  void report_fallback(const Handshake& handshake, const ProcessInfo* peer,
                       const std::vector<Attempt>& attempts);

  EventLoop& loop_;
  Router& router_;
  const Settings& settings_;
  const TlsContext* tls_;
  ProcessInfo self_;
  std::array<Client*, 3> clients_{};
  std::optional<Listener> local_listener_;
  std::optional<Listener> tcp_listener_;
  std::list<PendingSocket> pending_;
  std::map<Key, std::unique_ptr<Dial>> dials_;
  std::map<Key, std::pair<DialFailure, Instant>> failures_;  // with the time of the last one
  std::unordered_map<ProcessId, std::unique_ptr<ControlConnection>> controls_;
  std::optional<Refusals> refusals_;
  Timer sweep_timer_;
  Healer healer_;
  bool warned_of_memory_ = false;
  bool warned_of_interface_ = false;
};

}  // namespace sennit
