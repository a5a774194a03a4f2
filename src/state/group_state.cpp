#include "state/group_state.hpp"

#include <algorithm>

namespace sennit {

Failure GroupState::blame_self(Cause cause, const std::string& what) const {
  return {cause, concat(roster.introduce(roster.rank), ' ', what), {roster.global(roster.rank)}};
}

Failure GroupState::own_failure(const std::string& reason, Cause cause) const {
  return blame_self(cause, concat("failed in group ", in_quotes(roster.name), ": ", reason));
}

const PendingCall* GroupState::call_inside(const PendingCall& place) const {
  if (!place.is_place()) return nullptr;
  for (const PendingCall& call : pending) {
    if (call.lane == place.lane && call.record.number != 0 && !call.has_left_turn) return &call;
  }
  return nullptr;
}

std::vector<int> GroupState::awaited(const PendingCall& call) const {
  if (call.is_place() || (call.has_left_turn && !call.is_in_nccl)) return {};
  if (call.envelope == nullptr && !call.is_in_nccl) return channels.awaited(call.lane);
  // Such a call is waiting for its own GPU.
  if (call.envelope != nullptr && call.transfers.sending + call.transfers.receiving == 0) return {};
  if (call.envelope != nullptr && call.envelope->rank >= 0) return {call.envelope->rank};
  std::vector<int> others;
  for (int distance = 1; distance < roster.size(); ++distance) {
    others.push_back(roster.ahead(distance));
  }
  return others;
}

std::vector<int> GroupState::needed(const PendingCall& call) const {
  std::vector<int> ranks = awaited(call);
  if (call.record.number == 0 || call.has_left_turn) return ranks;
  for (const int rank : channels.ranks_in_use()) {
    if (channels.find(rank)->lanes[index_of(call.lane)].awaits_room()) ranks.push_back(rank);
  }
  std::ranges::sort(ranks);
  // NOLINTNEXTLINE(*-use-ranges): Clang 14 cannot compile libstdc++'s subrange
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

}  // namespace sennit
