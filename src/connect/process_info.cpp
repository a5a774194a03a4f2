#include "connect/process_info.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/hash.hpp"

namespace sennit {
namespace {

// An interface that does not report its speed is usually virtual, and no slower than this.
constexpr std::uint32_t kAssumedMegabits = 1000;

std::uint32_t speed_of(const Address& address) {
  return address.megabits != 0 ? address.megabits : kAssumedMegabits;
}

}  // namespace

std::uint64_t machine_key() {
  std::string boot_id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
  return mix(0, boot_id.empty() ? host_name() : boot_id);
}

ProcessInfo ProcessInfo::of_this_process(const Settings& settings, bool can_share_memory) {
  ProcessInfo self;
  self.id = random_word();
  self.token = {random_word(), random_word()};
  struct stat name_space{};
  stat("/proc/thread-self/ns/net", &name_space);
  self.network = mix(machine_key(), name_space.st_ino);
  self.shm_domain = can_share_memory ? mix(mix(self.network, geteuid()), settings.host) : self.id;
  if (settings.allow_tcp) self.addresses = select_addresses(host_addresses(), settings);
  self.host = settings.host.empty() ? host_name() : settings.host;
  self.pid = getpid();
  return self;
}

std::string ProcessInfo::socket_name() const { return concat("sennit-", id); }

std::string ProcessInfo::host_and_pid() const {
  return concat("host ", printable(host), ", pid ", pid);
}

std::string ProcessInfo::interface_with(const Ip& ip) const {
  const auto address = std::ranges::find(addresses, ip, &Address::ip);
  return address != addresses.end() ? printable(address->interface) : ip.text();
}

// The kernel handles each connection's packets on one core, which keeps up with about this rate.
// The figure is the usual rule of thumb, and was not measured.
std::size_t connections_for(std::uint32_t megabits) {
  constexpr std::size_t kMegabitsPerConnection = 25'000;
  constexpr std::size_t kMostPerPath = 4;
  return std::clamp<std::size_t>((megabits + kMegabitsPerConnection - 1) / kMegabitsPerConnection,
                                 1, kMostPerPath);
}

std::vector<Route> routes_to(const ProcessInfo& peer, const ProcessInfo& self, bool strict,
                             const SourceOf& source_of) {
  const bool same_network = peer.network == self.network;
  std::vector<Route> routes;
  for (const Address& address : peer.addresses) {
    Route& route = routes.emplace_back(Route{address, {}, {}});
    if (!same_network && address.ip.is_loopback()) {
      route.obstacle = "not tried: it is another host's loopback";
      continue;
    }
    if (!same_network && std::ranges::count(self.addresses, address.ip, &Address::ip) > 0) {
      route.obstacle = "not tried: this host has the same address";
      continue;
    }
    try {
      const auto own = std::ranges::find(self.addresses, source_of(address.ip), &Address::ip);
      if (own != self.addresses.end()) route.from = *own;
      if (!route.from && strict)
        route.obstacle = "not tried: SENNIT_INTERFACES rules out its route";
    } catch (const Error& error) {
      route.obstacle = message_of(error);
    }
  }
  std::ranges::stable_sort(routes, std::greater(), [](const Route& route) {
    const Address from = route.from.value_or(Address{});
    return std::tuple(route.obstacle.empty(), route.to.preferred && from.preferred,
                      route.to.ip.is_loopback(), std::min(speed_of(route.to), speed_of(from)),
                      from.ip.shares_prefix(route.to.ip, from.prefix), route.to.ip.is_v4());
  });
  return routes;
}

}  // namespace sennit
