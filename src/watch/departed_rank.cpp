#include "watch/departed_rank.hpp"

#include <algorithm>

namespace sennit {
namespace {

// Returns the sequence whose last call an error should show: that of `lane`, or the CPU's for a
// send or receive. If that sequence has no calls, returns the other.
std::size_t sequence_to_show(Lane lane, const auto& has_calls) {
  const std::size_t own = is_sequence(lane) ? index_of(lane) : index_of(Lane::cpu);
  return has_calls(own) ? own : kSequences - 1 - own;
}

}  // namespace

std::string last_call_of(const CallProgress& progress, Lane lane) {
  const std::size_t sequence =
      sequence_to_show(lane, [&](std::size_t one) { return !progress.records[one].empty(); });
  if (progress.refusal && progress.was_last_refused()) {
    return concat("Its last call in this group was refused: ", progress.refusal->reason);
  }
  if (progress.records[sequence].empty()) return "It has started no collective in this group.";
  const Record& last = progress.records[sequence].back();
  return concat("Its last ", sequence == index_of(Lane::cuda) ? "CUDA " : "",
                "collective in this group was #", last.number, ", ", describe(last), '.');
}

Failure secondary(Failure last_error, const std::string& consequence) {
  const std::size_t first_line = last_error.message.find('\n');
  last_error.message.insert(std::min(first_line, last_error.message.size()),
                            concat('\n', consequence));
  last_error.first_failed = {};
  last_error.while_joining = false;
  return last_error;
}

const Failure* last_error_of(const Departure* departure) {
  if (departure == nullptr || !departure->farewell) return nullptr;
  const std::optional<Failure>& last_error = departure->farewell->last_error;
  return last_error ? &*last_error : nullptr;
}

std::optional<Failure> find_departed_rank(const Evidence& evidence, const Wait& wait,
                                          const std::vector<int>& drained) {
  std::vector<int> departed_ranks = drained;
  if (const std::uint64_t number = wait.call.number; number != 0) {
    const std::size_t sequence = index_of(wait.lane);
    bool someone_is_absent = false;
    std::vector<int> dead;
    for (int rank = 0; rank < evidence.roster.size(); ++rank) {
      const CallProgress* progress = evidence.progress(rank);
      const Departure* departure = evidence.departure(rank);
      someone_is_absent |= progress != nullptr && progress->started[sequence] < number;
      if (departure == nullptr) continue;
      if (!departure->farewell) dead.push_back(rank);
      if (departure->farewell && departure->farewell->finished[sequence] < number) {
        departed_ranks.push_back(rank);
      }
    }
    // A dead rank cannot have finished a call that needs every rank, if some rank has yet to start
    // it.
    if (someone_is_absent && needs_everyone(wait.call.signature.kind)) {
      departed_ranks.insert(departed_ranks.end(), dead.begin(), dead.end());
    }
  }
  return departure_failure(evidence, describe(wait, evidence.roster.name), wait.lane,
                           std::move(departed_ranks));
}

std::optional<Failure> departure_failure(const Evidence& evidence, const std::string& what,
                                         Lane lane, std::vector<int> ranks) {
  std::erase_if(ranks, [&](int rank) { return evidence.departure(rank) == nullptr; });
  if (ranks.empty()) return std::nullopt;
  // Blames a rank that died before one that left, which may only have been reacting to the death. A
  // rank that seems dead but has no witness comes last, since it may have left too.
  const int rank = std::ranges::min(ranks, std::less(), [&](int gone) {
    const Departure* departure = evidence.departure(gone);
    const int order = last_error_of(departure) != nullptr ? 1
                      : departure->farewell               ? 2
                      : evidence.has_witness(gone)        ? 0
                                                          : 3;
    return std::pair(order, gone);
  });
  const Departure& departure = *evidence.departure(rank);
  const std::string who = evidence.roster.introduce(rank);
  const Failure* last_error = last_error_of(&departure);
  const bool is_unexplained = !departure.farewell && !evidence.has_witness(rank);
  for (int other = 0; is_unexplained && other < evidence.roster.size(); ++other) {
    if (last_error == nullptr)
      last_error = last_error_of(evidence.any_departure(evidence.roster[other].process.id));
  }
  const std::vector<int> named{evidence.roster.global(rank)};
  if (last_error != nullptr && (departure.farewell || last_error->ranks != named)) {
    return secondary(*last_error,
                     concat("After that error ", who, " left, before its part of ", what, '.'));
  }
  if (last_error != nullptr) return Failure{last_error->cause, last_error->message, named};
  if (departure.farewell) {
    return Failure{
        Cause::departed,
        concat(who, " left before doing its part of ", what, '\n',
               last_call_of(*departure.farewell, lane),
               "\nIt closed the group or exited. Look for an exception or an early return there."),
        named};
  }
  const std::optional<Record>& heard = departure.last_heard[sequence_to_show(
      lane, [&](std::size_t one) { return departure.last_heard[one].has_value(); })];
  return Failure{
      Cause::dead,
      concat(who, " died before doing its part of ", what,
             heard
                 ? concat("\nIts last known call was #", heard->number, ", ", describe(*heard), '.')
                 : "",
             "\nLook at its output for a crash, and at its host's log for an out-of-memory kill."),
      named};
}

}  // namespace sennit
