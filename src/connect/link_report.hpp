// What a process says about its connections over a network to one other.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "links/frame.hpp"

namespace sennit {

struct PathReport {
  static auto fields(auto& self) {
    return std::tie(self.interface, self.remote, self.connections, self.bytes_sent, self.fault,
                    self.is_rdma);
  }

  std::string interface;         // the reporting process's own, or its RDMA port
  std::string remote;            // the address
  std::uint8_t connections = 0;  // that are sound
  std::uint64_t bytes_sent = 0;
  std::string fault;  // why the path is not in use, if it is not
  bool is_rdma = false;
};

// The counts cover the data link and the control connection. The paths are those of the data link,
// if there is one.
struct LinkReport {
  [[nodiscard]] bool has_had_trouble() const {
    return is_silent || reconnections > 0 || checksum_failures > 0 ||
           std::ranges::any_of(paths, [](const PathReport& path) { return !path.fault.empty(); });
  }
  // For `sennit status` and `sennit doctor`, which know the peer by its rank.
  [[nodiscard]] std::string json(int rank) const;

  static auto fields(auto& self) {
    return std::tie(self.peer, self.paths, self.reconnections, self.checksum_failures,
                    self.is_encrypted, self.is_silent, self.is_down);
  }

  ProcessId peer = 0;
  std::vector<PathReport> paths;
  std::uint64_t reconnections = 0;
  std::uint64_t checksum_failures = 0;
  bool is_encrypted = false;
  bool is_silent = false;  // nothing gets through now, though another path may be found
  bool is_down = false;    // the same, and attempts on all paths have begun
};

}  // namespace sennit
