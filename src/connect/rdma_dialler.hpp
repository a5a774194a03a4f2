// Gives links RDMA connections, replaces those that fail, and says why a link has none.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "connect/backoff.hpp"
#include "connect/link_report.hpp"
#include "connect/rdma_note.hpp"
#include "links/network/session.hpp"

namespace sennit {

// A part of the Healer. The end with the lower identity offers one of its ports at a time, and the
// other answers with the port that suits it best. Meanwhile the link goes on as it was, so no call
// ever waits for this. Everything here needs the engine's lock.
class RdmaDialler {
 public:
  // What is known of one of this process's ports, for one link.
  struct Path {
    [[nodiscard]] bool is_open() const { return history && !history->fault; }
    [[nodiscard]] bool works() const { return is_open() && history->is_proven; }

    std::shared_ptr<const verbs::History>
        history;  // of its latest connection, until that has failed
    std::string remote;
    std::string fault;      // of its last try
    bool is_quiet = false;  // that fault is worth no warning
    bool has_worked = false;
    std::optional<Instant>
        lost_at;                  // until that is logged, or has turned out to come with a socket's
    std::string loss;             // the reason for that
    bool is_left = false;         // its loss has been logged
    std::uint32_t failures = 0;   // since it last worked
    std::uint64_t failed_id = 0;  // of the last connection that failed its trial
    std::uint32_t choices = 1;    // the ports that the other end has for it
    Backoff backoff;
    std::uint64_t bytes_sent = 0;  // by its connections that have failed
  };
  struct Paths {
    std::map<std::string, Path> by_port;
    // The connection that is being made, until the session has it.
    std::unique_ptr<verbs::RdmaConnection> unfinished;
    enum class Stage : std::uint8_t { offered, answering, finishing } stage{};
    Instant staged_at{};
    std::uint32_t choices = 0;  // for the answer
    std::uint64_t reconnections = 0;
    std::uint64_t checksum_failures = 0;
  };
  struct Link {
    network::Session& session;
    Paths& paths;
    std::function<std::string()> peer_name;
  };

  RdmaDialler(Arena& arena, const Settings& settings) : arena_(arena), settings_(settings) {}

  // Returns true if links should have RDMA connections. The first call logs why not, if that
  // matters.
  bool is_wanted();
  // The link's session must have a sound socket. Returns when it needs the next look, if it does.
  std::optional<Duration> look_at(Link link, bool may_offer);
  // Drops the connection that is being made, without waiting for its thread.
  void abandon(Paths& paths);
  static void add_to(LinkReport& report, const Paths& paths);

 private:
  void note_changes(const Link& link, const std::string& port, Path& path);
  static void note_failure(Path& path, std::string fault, bool is_quiet = false);
  void warn_of_loss(const Link& link, const std::string& port, Path& path);
  static void finish(const Link& link);
  void offer(const Link& link);
  void warn_if_exhausted(const Link& link);
  void receive(const Link& link, std::uint64_t id, const RdmaOffer& offer);
  static void receive(const Link& link, std::uint64_t id, const RdmaAnswer& answer);
  static void receive(const Link& link, std::uint64_t id, const RdmaRefusal& refusal);
  [[nodiscard]] std::vector<verbs::Port> ports_for(const Link& link, const RdmaOffer& offer) const;
  void warn_of_tcp(const std::string& text);
  void warn_of_port(const std::string& port, const std::string& text);

  Arena& arena_;
  const Settings& settings_;
  bool has_looked_ = false;
  std::shared_ptr<verbs::Fabric> fabric_;  // null if RDMA is ruled out for good
  std::vector<std::unique_ptr<verbs::RdmaConnection>> abandoned_;
  bool has_warned_of_tcp_ = false;
  std::map<std::string, Instant> warned_at_;  // by port
};

}  // namespace sennit
