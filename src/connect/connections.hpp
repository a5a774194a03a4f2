// What the rendezvous, the survivors' agreement and the watch need of a process's connections.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "connect/dial.hpp"
#include "connect/hello.hpp"
#include "connect/link_report.hpp"

namespace sennit {

// How long a process that is out of descriptors or memory waits for some to be freed.
inline constexpr Duration kLocalErrorGrace = 2s;

// Which client a message on a control connection is for.
enum class Topic : std::uint8_t { rendezvous, watch, survivors };

// A time in which nothing has got through to a process that may well be running.
struct Outage {
  Duration length{};
  std::string details;  // further lines for an error, each after a newline
};

// The Connector implements this with sockets. Everything here needs the engine's lock, and calls no
// Client before it returns.
class Connections {
 public:
  class Client {
   public:
    virtual void on_message(ProcessId from, std::string_view message) = 0;
    // A control connection has been made, or has come back after on_lost().
    virtual void on_connected(ProcessId peer) = 0;
    // A control connection has broken, after its last message was delivered, and there is evidence
    // that the peer has ended or has closed all its groups.
    virtual void on_lost(ProcessId peer) = 0;
    // Returns what is needed to dial a process, or null if it is no member of any group.
    [[nodiscard]] virtual const ProcessInfo* find_process(ProcessId id) const = 0;

   protected:
    ~Client() = default;
  };

  [[nodiscard]] virtual const ProcessInfo& self() const = 0;
  virtual void serve(Topic topic, Client& client) = 0;

  // Starts a round of attempts, unless a sound connection exists or a round is under way.
  virtual void dial(const ProcessInfo& peer, Purpose purpose) = 0;
  // Null unless the last round failed, and nothing has connected since. A round that was to mend a
  // connection counts only if this process was at fault: see outage().
  [[nodiscard]] virtual const DialFailure* failure(ProcessId peer, Purpose purpose) const = 0;
  // Like failure(), but a round that has been under way for `at_least` counts as if it ended now.
  [[nodiscard]] virtual std::optional<DialFailure> failure_so_far(ProcessId peer, Purpose purpose,
                                                                  Duration at_least) const = 0;
  // The shortage that has kept this process from accepting connections for `at_least`, if any.
  [[nodiscard]] virtual std::optional<std::string> why_not_accepting(Duration at_least) const = 0;
  // Returns nothing unless the peer's control connection or data link has no path that works.
  [[nodiscard]] virtual std::optional<Outage> outage(ProcessId peer) const = 0;
  // One for each peer that is reached over TCP.
  [[nodiscard]] virtual std::vector<LinkReport> link_reports() const = 0;

  // The remaining functions are about control connections. One that is being mended counts as
  // connected, and keeps its messages until it is.

  [[nodiscard]] virtual bool is_connected(ProcessId peer) const = 0;
  [[nodiscard]] virtual std::vector<ProcessId> connected_peers() const = 0;
  // How long the peer's host, as opposed to its process, has failed to answer. Zero if there is no
  // connection.
  [[nodiscard]] virtual Duration silence(ProcessId peer) const = 0;
  // Returns false if there is no connection.
  virtual bool send(ProcessId peer, Topic topic, std::string_view message) = 0;

 protected:
  ~Connections() = default;
};

}  // namespace sennit
