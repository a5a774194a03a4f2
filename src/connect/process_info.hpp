// What a process publishes about itself, and the order in which others try its addresses.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "connect/hello.hpp"
#include "net/interfaces.hpp"

namespace sennit {

// Returns a number that is equal for processes under one kernel.
std::uint64_t machine_key();

// A ProcessInfo is encoded alike in every version of the protocol, so that processes of different
// versions can still connect, and report the mismatch.
struct ProcessInfo {
  // Fills in everything but the port.
  static ProcessInfo of_this_process(const Settings& settings, bool can_share_memory);

  [[nodiscard]] std::string socket_name() const;
  // "host b, pid 4711".
  [[nodiscard]] std::string host_and_pid() const;
  // The name of the interface that has an address, fit to print, or else the address itself.
  [[nodiscard]] std::string interface_with(const Ip& ip) const;

  static auto fields(auto& self) {
    return std::tie(self.id, self.token, self.network, self.shm_domain, self.port, self.addresses,
                    self.host, self.pid);
  }

  ProcessId id = 0;
  Token token{};  // random
  // Equal for processes that share a loopback interface.
  std::uint64_t network = 0;
  // Equal for processes that expect to share memory. If sharing then fails, they use TCP.
  std::uint64_t shm_domain = 0;
  std::uint16_t port = 0;  // zero if it does not use TCP
  std::vector<Address> addresses;
  std::string host;
  std::int32_t pid = 0;
};

// One way to try to reach a process over TCP.
struct Route {
  // Returns true unless another library's variable names other interfaces at either end.
  [[nodiscard]] bool is_preferred() const { return to.preferred && (!from || from->preferred); }

  Address to;
  std::optional<Address> from;  // the own address that would be used, if it is an allowed one
  std::string obstacle;         // why it is not worth dialling, if it is not
};

// The type of source_for(), which tests replace.
using SourceOf = std::function<Ip(const Ip&)>;

// Best first: named interfaces, then loopback, then the faster, then the nearer.
std::vector<Route> routes_to(const ProcessInfo& peer, const ProcessInfo& self, bool strict,
                             const SourceOf& source_of = source_for);

// Returns how many connections a link's long frames get on an interface of this speed.
std::size_t connections_for(std::uint32_t megabits);

}  // namespace sennit
