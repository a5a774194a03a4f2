// How a watch asks a member that it cannot reach to dial back, and passes on others' requests.
#include "watch/routing.hpp"
#include "watch/watch.hpp"

namespace sennit {
namespace {

// A process asks another to dial back once in each such interval, however many calls wait for the
// link.
constexpr Duration kLinkRequestInterval = 150ms;
// Twice the longest path in the largest group, which leaves room for detours.
constexpr std::uint8_t kMostHops = 48;

}  // namespace

void Watch::request_link(const WatchedGroup& group, int rank) {
  const ProcessInfo& peer = group.roster[rank].process;
  const Instant now = Clock::now();
  if (now - link_requests_since_ > kLinkRequestInterval) {
    link_requests_.clear();
    link_requests_since_ = now;
  }
  if (!link_requests_.insert(peer.id).second) return;
  connections_.dial(peer, Purpose::data);
  // The ranks between the two may have left `group`. So half of the attempts go through the largest
  // group that both are in.
  const std::uint64_t choice = mix(peer.id, ++routes_);
  const WatchedGroup* way = &group;
  for (const auto& [group_handle, other] : groups_) {
    const bool is_larger = other.state.is_joined && other.roster.size() >= way->roster.size();
    if (choice >> 63 != 0 && is_larger && other.roster.rank_of(peer.id) >= 0 && &other != &group)
      way = &other;
  }
  route(*way, {0, way->roster.rank_of(peer.id), connections_.self(), choice});
}

void Watch::route(const WatchedGroup& group, notice::DialBack call) {
  const Roster& roster = group.roster;
  const std::optional<int> hop =
      next_hop(roster, call.callee, call.route + (2 * call.hops), [&](int rank) {
        const ProcessId process = roster[rank].process.id;
        return process != call.caller.id && !group.has_gone(rank) &&
               connections_.is_connected(process);
      });
  if (!hop || ++call.hops > kMostHops) return;
  call.group_handle = roster[*hop].group_handle;
  send_notice(connections_, roster[*hop].process.id, std::move(call));
}

void Watch::receive(ProcessId /*from*/, const notice::DialBack& call) {
  const WatchedGroup* group = find(call.group_handle);
  if (group == nullptr || !group->roster.has(call.callee)) return;
  if (call.callee != group->roster.rank) return route(*group, call);
  router_.engine().catch_up();  // which finds out if the link has been reset
  connections_.dial(call.caller, Purpose::data);
  connections_.dial(call.caller, Purpose::watch);
}

}  // namespace sennit
