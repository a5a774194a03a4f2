#include "watch/drained_ranks.hpp"

#include <algorithm>

#include "watch/departed_rank.hpp"

namespace sennit {

bool takes_any(const PendingCall& call) {
  return call.envelope != nullptr && call.envelope->rank < 0;
}

std::vector<int> drained_ranks(const WatchedGroup& group, const PendingCall& call) {
  std::vector<int> spent = group.state.needed(call);
  const std::size_t others = std::erase_if(spent, [&](int rank) {
    // A rank that has left a healthy group had finished its part of NCCL's kernels.
    const bool has_finished =
        call.is_in_nccl && !group.state.failure && group.farewells.contains(rank);
    return has_finished || !group.is_drained(rank);
  });
  if (takes_any(call) && others > 0) spent.clear();
  return spent;
}

std::optional<int> source_that_left(const WatchedGroup& group, const PendingCall& call) {
  if (!call.is_receive() || group.farewells.empty() || call.blocks_stream) return std::nullopt;
  const bool is_needed = call.is_waited_for() && call.alternatives.empty() && !call.may_give_up;
  // A receive that has been matched cannot fail alone.
  if (is_needed || (call.envelope->serial == 0 && (call.is_waited_for() || call.is_watched()))) {
    return std::nullopt;
  }
  const std::vector<int> spent = drained_ranks(group, call);
  const auto left_in_order = [&](int rank) {
    const auto farewell = group.farewells.find(rank);
    return farewell != group.farewells.end() && !farewell->second.progress.last_error;
  };
  if (spent.empty() || !std::ranges::all_of(spent, left_in_order)) return std::nullopt;
  return std::ranges::min(spent);
}

Failure unanswered(const WatchedGroup& group, const PendingCall& call, int source) {
  const Roster& roster = group.roster;
  return {Cause::departed,
          concat(roster.introduce(source), " left before doing its part of ",
                 describe(call.record, call.lane, roster.name), '\n',
                 last_call_of(group.farewells.at(source).progress, call.lane)),
          {roster.global(source)}};
}

}  // namespace sennit
