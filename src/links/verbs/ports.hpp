// This host's InfiniBand and RoCE ports, as sysfs shows them, and which of them to use.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/settings.hpp"
#include "net/address.hpp"

namespace sennit::verbs {

// What NCCL's variables say. A value that is not a number in range gets a warning, and is ignored.
struct Options {
  static Options from(const Settings& settings);

  // Returns true unless NCCL_IB_HCA rules the port out.
  [[nodiscard]] bool allows(std::string_view device, int port) const;

  std::string adapters;  // "[^][=]name[:port],...", or empty for all
  std::optional<std::uint8_t> gid_index;
  std::uint8_t traffic_class = 0;
  std::uint8_t service_level = 0;
  std::uint16_t pkey_index = 0;
};

struct Port {
  // "mlx5_0:1".
  [[nodiscard]] std::string name() const { return concat(printable(device), ':', int{number}); }
  [[nodiscard]] bool is_usable() const { return is_allowed && problem.empty(); }

  std::string device;
  std::uint8_t number = 0;
  bool is_infiniband = false;
  bool is_allowed = true;
  bool is_near = true;  // it is on the process's NUMA node, or nothing says otherwise
  std::string problem;  // why it cannot be used, if it cannot
  std::string rate;     // such as "200 Gb/sec (4X HDR)"
  Ip gid;
  std::uint8_t gid_index = 0;
  std::string interface;  // whose address the GID is, for RoCE
  int subnet_bits = 64;   // of the GID
};

// Returns the ports in the order of their names. `node` is the process's NUMA node.
std::vector<Port> find_ports(const Options& options, std::optional<unsigned> node,
                             const std::filesystem::path& root = "/");

}  // namespace sennit::verbs
