// The record of trying to reach one process for one purpose.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "connect/process_info.hpp"

namespace sennit {

// The outcome of an attempt whose connection was closed before any Hello came back.
inline constexpr const char* kClosedEarly = "something answered, and closed the connection";

// An attempt to connect by one route.
struct Attempt {
  [[nodiscard]] bool is_local() const { return !route.has_value(); }
  // Returns true if the host has accepted the connection, and no process has answered on it.
  [[nodiscard]] bool is_unanswered() const { return connected && !identified && outcome.empty(); }

  std::optional<Route> route;  // none for the Unix socket
  std::string outcome;         // empty while it is untried or under way
  bool started = false;
  int failures = 0;           // of earlier tries, which may have met a passing fault
  bool was_accepted = false;  // in an earlier try, which no whole greeting followed
  bool connected = false;
  bool identified = false;  // the right process answered
  bool refused = false;
  bool secret_differs = false;
  bool was_own_fault = false;  // the system refused this process something
};

// The attempts to make on a process, best first. The Unix socket, if there is one, is tried alone.
std::vector<Attempt> plan_attempts(const ProcessInfo& peer, const ProcessInfo& self, bool strict);

// How the last round of attempts failed.
struct DialFailure {
  static DialFailure of(const ProcessInfo& peer, const ProcessInfo& self,
                        const std::vector<Attempt>& attempts);
  // Adds to the report that an earlier connection got no greeting, unless it says that already. The
  // peer may have given up since, and a refusal then says nothing of the cause.
  void note_lost_greeting();
  // Returns true if the process's Unix socket has gone. Any other refusal may be a firewall's.
  [[nodiscard]] bool is_surely_gone() const;

  std::vector<Attempt> attempts;
  std::string report;               // a line for each attempt, and advice
  bool process_gone = false;        // its host answered, and it is not there
  bool refusal_is_telling = false;  // it came from an address that has led to that host before
  bool host_answered = false;       // something accepted a connection
  bool is_local_error = false;      // this process has run out of descriptors or memory
  bool secret_differs = false;      // what answered has another SENNIT_SECRET, or none
  bool has_lost_greeting = false;   // in this round, or in an earlier one
  std::uint32_t other_version = 0;
};

// A line for each attempt, with what has become of it.
std::string describe_attempts(const ProcessInfo& peer, const std::vector<Attempt>& attempts);

}  // namespace sennit
