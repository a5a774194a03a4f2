// Tells NCCL which interface reaches a group's other hosts.
#include "cuda/driver.hpp"
#include "cuda/nccl_config.hpp"
#include "group/member.hpp"
#include "sennit/detail.hpp"

namespace sennit {
namespace {

// Returns the interface of a control connection to another host, or "" if there is none. NCCL
// chooses one interface for all of a process's groups, so any group's connections count.
std::string interface_in_use(const Member& member) {
  const Connector& connector = member.process().connector();
  const std::vector<Address>& addresses = connector.self().addresses;
  for (const ProcessId peer : connector.connected_peers()) {
    const network::Path path = connector.control(peer)->path();
    if (!path.is_tcp() || std::ranges::count(addresses, path.remote, &Address::ip) > 0) continue;
    const auto address = std::ranges::find(addresses, path.own, &Address::ip);
    if (address != addresses.end()) return address->interface;
  }
  return {};
}

// Like interface_in_use(), but first dials a member on another host if there is no such connection.
// Where hosts have unequal numbers of ranks, all of a rank's neighbours may be on its own host.
std::string interface_to_other_hosts(Member& member) {
  constexpr Duration kDialTime = 2s;
  const Engine::Guard guard(member.engine());
  const Roster& roster = member.state.roster;
  const auto remote = std::ranges::find_if(roster.members(), [&](const MemberInfo& member) {
    return member.process.network != roster[roster.rank].process.network;
  });
  if (remote != roster.members().end() && interface_in_use(member).empty()) {
    Connector& connector = member.process().connector();
    connector.dial(remote->process, Purpose::watch);
    const std::atomic<bool> never = false;
    const Instant deadline = Clock::now() + kDialTime;
    while (!connector.is_connected(remote->process.id) && Clock::now() < deadline) {
      member.engine().drive(never, 1ms, false);
    }
  }
  return interface_in_use(member);
}

}  // namespace

void advise_nccl(Member& member) {
  const Settings& settings = member.process().settings;
  const std::vector<MemberInfo>& members = member.state.roster.members();
  const auto network = [](const MemberInfo& member) { return member.process.network; };
  const bool is_one_network =
      std::ranges::count(members, network(members[0]), network) == std::ssize(members);
  if (is_one_network || !settings.allow_nccl || !cuda::Driver::is_present()) return;
  const std::string interface = interface_to_other_hosts(member);
  if (!interface.empty()) cuda::advise_nccl_of_interface(settings, interface);
}

void detail::advise_nccl(const Group& group) { sennit::advise_nccl(Member::of(group)); }

}  // namespace sennit
