// Keeps a process's sessions connected, and finds out when a peer has gone for good.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "connect/backoff.hpp"
#include "connect/connections.hpp"
#include "connect/rdma_dialler.hpp"
#include "links/network/session.hpp"
#include "links/router.hpp"

namespace sennit {

class Connector;

// The healer looks at a session when it loses a connection, and at those in use a few times a
// second. It does nothing while the process is idle. Everything here needs the engine's lock.
//
// healer.cpp mends sessions that have no sound connection. healer_paths.cpp gives links further
// paths, takes lost ones back, and reports on them.
class Healer {
 public:
  using Key = std::pair<ProcessId, Purpose>;

  Healer(Timers& timers, Connector& connector, Router& router, const Settings& settings);

  // Called when a session has been given a connection.
  void look_after(Key key, network::Session& session);
  // Called when something has happened to a session, or to an attempt to connect it.
  void look_soon(Key key) noexcept;
  // Called when sessions may be in use.
  void note_use();

  // How long the session has been without a connection that works. Zero if it has one.
  [[nodiscard]] Duration time_broken(Key key) const;
  // Like time_broken(), but zero if the peer's process is what does not answer.
  [[nodiscard]] Duration silence(Key key) const;
  [[nodiscard]] std::optional<Outage> outage(ProcessId peer) const;
  [[nodiscard]] std::vector<LinkReport> reports() const;
  // Returns true if this end has dialled the peer's host at that address with success.
  [[nodiscard]] bool has_answered_at(const ProcessInfo& peer, const Ip& remote) const;

 private:
  // What is known of the path to one of a peer's addresses, beyond the session's history of it.
  struct PathState {
    Backoff backoff;
    bool has_failed_dial = false;                   // since it was last in use
    bool was_outage = false;                        // it was lost when no path worked
    std::optional<std::uint64_t> arrivals_at_loss;  // frames received and acknowledged
    // These are as at the last look.
    bool is_left = false;
    std::size_t connections = 0;
    std::uint64_t checksum_failures = 0;
  };
  struct Entry {
    std::uint64_t session_id = 0;
    std::optional<ProcessInfo> peer;
    std::uint64_t traffic = 0;  // frames sent and received, at the last look
    Instant last_used{};
    bool is_owed = false;  // the peer's host had acknowledgements outstanding at the last look

    // Set from when the session lost its last sound connection, until it has one that has lasted or
    // has carried a frame.
    std::optional<Instant> broken_since;
    std::uint64_t arrivals = 0;  // frames received and acknowledged, when it broke
    Instant lost_at{};           // of the last sound connection
    bool is_cut = false;         // it had no sound connection at the last look
    bool is_frozen = false;      // the peer's host accepts connections, and the peer says nothing
    Backoff backoff;

    bool is_probed = false;
    std::vector<Route> routes;
    Instant routes_found{};
    std::map<decltype(Ip::bytes), PathState> paths;
    std::uint64_t reconnections = 0;
    RdmaDialler::Paths rdma;
  };

  void look_at_all();
  void look_at_urgent();
  bool look_at(Key key, bool is_routine);
  [[nodiscard]] bool is_awaited(Key key) const;
  bool mend(Key key, Entry& entry, network::Session& session);
  [[nodiscard]] bool has_gone(Key key, const Entry& entry, const network::Session& session) const;

  void report_changes(Key key, Entry& entry, const network::Session& session);
  void add_rdma(ProcessId id, Entry& entry, network::Session& session);
  void probe_host(Entry& entry, ProcessId id);
  void add_path(Key key, Entry& entry, network::Session& session);
  [[nodiscard]] bool wants(const ProcessInfo& peer, const network::Session& session,
                           const Route& route) const;
  bool may_warn_of(const Ip& own, network::Fault::Kind kind);

  Connector& connector_;
  Router& router_;
  const Settings& settings_;
  RdmaDialler rdma_;
  std::map<Key, Entry> entries_;
  // By ProcessInfo::network, the addresses at which a host has answered a probe.
  std::map<std::uint64_t, std::set<decltype(Ip::bytes)>> answering_;
  std::set<Key> urgent_;
  Timer routine_timer_;
  Timer urgent_timer_;
  bool is_used_ = false;
  std::size_t extra_connections_ = 0;  // beyond one for each link, at the last routine look
  std::map<std::pair<std::string, network::Fault::Kind>, Instant> warned_at_;  // by interface
};

}  // namespace sennit
