#include "watch/disagreement.hpp"

#include <algorithm>

namespace sennit {
namespace {

constexpr std::uint64_t kEarlierCallsShown = 3;
constexpr std::size_t kMostSidesShown = 8;
constexpr std::size_t kMostHistoriesShown = 3;
constexpr const char* kRule = "\nEvery rank must make the same calls in the same order.";

// The members that made one and the same call.
struct Side {
  const Record* call;
  std::vector<int> ranks;
};

std::vector<Side> sides_at(const Evidence& evidence, Lane lane, std::uint64_t number) {
  std::vector<Side> sides;
  std::map<std::uint64_t, std::size_t> side_of;  // by the call's hash
  for (int rank = 0; rank < evidence.roster.size(); ++rank) {
    const CallProgress* progress = evidence.progress(rank);
    const Record* call = progress != nullptr ? progress->find(lane, number) : nullptr;
    if (call == nullptr) continue;
    const auto [side, is_new] = side_of.try_emplace(call->hash, sides.size());
    if (is_new) sides.push_back({call, {}});
    sides[side->second].ranks.push_back(rank);
  }
  std::ranges::stable_sort(sides, std::greater(),
                           [](const Side& side) { return side.ranks.size(); });
  return sides;
}

std::string padded(std::string text, std::size_t width) {
  text.resize(std::max(text.size(), width), ' ');
  return text;
}

std::string side_lines(const Evidence& evidence, Lane lane, std::span<const Side> sides) {
  std::size_t width = 0;
  for (const Side& side : sides) {
    width = std::max(width, rank_list(evidence.roster.global(side.ranks)).size() + 3);
  }
  const auto mode_of = [](const Side& side) { return describe_mode(side.call->signature); };
  const bool modes_differ =
      std::ranges::count(sides, mode_of(sides.front()), mode_of) < std::ssize(sides);
  std::string text;
  for (const Side& side : sides) {
    text += concat("\n  ", padded(rank_list(evidence.roster.global(side.ranks)) + ':', width),
                   describe(*side.call));
    if (modes_differ) text += concat(", ", mode_of(side));
    if (side.ranks.size() == 1) {
      text += concat("     ", evidence.roster[side.ranks.front()].process.host_and_pid());
    }
    for (const int rank : side.ranks) {
      const CallProgress& progress = *evidence.progress(rank);
      if (progress.site.empty() || progress.started[index_of(lane)] != side.call->number) continue;
      text += concat("     at ", printable(progress.site));
      break;
    }
  }
  return text;
}

std::string history_lines(const Evidence& evidence, Lane lane, std::span<const Side> sides) {
  std::vector<std::string> histories;
  for (const Side& side : sides) {
    std::string& lines = histories.emplace_back();
    for (const Record& call : evidence.progress(side.ranks.front())->records[index_of(lane)]) {
      if (call.number < side.call->number &&
          call.number + kEarlierCallsShown >= side.call->number) {
        lines += concat("\n  #", call.number, "  ", describe(call));
        if (call.signature.mode >= CudaMode::capturing)
          lines += concat(", ", describe_mode(call.signature));
      }
    }
  }
  if (histories.front().empty()) return {};
  if (std::ranges::count(histories, histories.front()) == std::ssize(histories)) {
    return concat("\nThe calls before it, on each side:", histories.front());
  }
  std::string text;
  for (std::size_t i = 0; i < std::min(sides.size(), kMostHistoriesShown); ++i) {
    text += concat("\nThe calls before it, on ", rank_list(evidence.roster.global(sides[i].ranks)),
                   ':', histories[i]);
  }
  return text;
}

Failure disagreement(std::string message, std::vector<int> ranks) {
  return {Cause::disagreement, std::move(message), std::move(ranks)};
}

// Returns the failure of a collective whose origins conflict. It blames no rank, since the
// conflicting origin may have been relayed through several.
Failure race_of(const GroupState& group, const PendingCall& call) {
  constexpr const char* kSkip =
      "\nOn some rank a callback raised an exception just before this call, and another rank makes "
      "the call from a callback. So the first may have skipped it.\nLook for that exception in the "
      "callback's future, or in the log.";
  constexpr const char* kRace =
      "\nA callback issues collectives on this group, but was attached to a call of another group, "
      "to a send or receive, or to some other future. Its collectives have no fixed place among "
      "this group's other calls, and ranks have made them in different orders.\nWait for that "
      "callback to finish before the group's next call, and before attaching another such "
      "callback: "
      "one waits only 2 s for another.";
  return disagreement(concat("ranks disagree about which part of the program makes ",
                             describe(call.record, call.lane, group.roster.name),
                             call.transfers.origin.is_skip() ? kSkip : kRace),
                      {});
}

}  // namespace

std::optional<Failure> find_disagreement(const Evidence& evidence, Lane lane) {
  std::map<std::uint64_t, std::uint64_t> hashes;
  std::optional<std::uint64_t> first;
  for (int rank = 0; rank < evidence.roster.size(); ++rank) {
    const CallProgress* progress = evidence.progress(rank);
    if (progress == nullptr) continue;
    for (const Record& call : progress->records[index_of(lane)]) {
      if (hashes.try_emplace(call.number, call.hash).first->second != call.hash) {
        first = std::min(first.value_or(call.number), call.number);
      }
    }
  }
  if (!first) return std::nullopt;

  std::vector<Side> sides = sides_at(evidence, lane, *first);
  if (sides.size() < 2) return std::nullopt;
  // The largest side is taken to be right, and in a tie all sides are blamed. A side whose ranks
  // all had this call refused, and went on to their next, is wrong whatever its size.
  const auto refused = [&](int rank) { return evidence.progress(rank)->refused(lane, *first); };
  const auto kept_step = [&](const Side& side) {
    return !std::ranges::all_of(side.ranks, refused);
  };
  // NOLINTNEXTLINE(*-use-ranges): Clang 14 cannot compile libstdc++'s subrange
  const auto first_skipped = std::stable_partition(sides.begin(), sides.end(), kept_step);
  const std::span skipped(first_skipped, sides.end());
  const bool has_majority =
      skipped.size() == sides.size() - 1 || sides[0].ranks.size() > sides[1].ranks.size();
  std::vector<int> at_fault;
  for (const Side& side : std::span(sides).subspan(has_majority ? 1 : 0)) {
    at_fault.insert(at_fault.end(), side.ranks.begin(), side.ranks.end());
  }
  std::ranges::sort(at_fault);
  const auto shown = std::span(sides).first(std::min(sides.size(), kMostSidesShown));
  std::string message = concat("ranks disagree about ", call_of(evidence.roster.name, lane, *first),
                               side_lines(evidence, lane, shown));
  if (shown.size() < sides.size())
    message += concat("\n  and ", sides.size() - shown.size(), " more different calls");
  if (!skipped.empty() && skipped.size() < sides.size()) {
    const int rank = skipped.front().ranks.front();
    message +=
        concat("\nJust before, a call of rank ", evidence.roster.global(rank),
               " was refused: ", evidence.progress(rank)->refusal.value_or(Refusal()).reason);
  }
  const Signature& one = sides[0].call->signature;
  const Signature& other = sides[1].call->signature;
  if (describe_mode(one) != describe_mode(other)) {
    message += std::max(one.mode, other.mode) >= CudaMode::capturing
                   ? "\nEvery rank must capture the same calls, and replay the same graphs."
                   : "\nEvery rank must have the same SENNIT_CUDA_WAIT, and change its GPU in the "
                     "same call.";
  } else if (describe(*sides[0].call) == describe(*sides[1].call)) {
    message += "\nThey parted at an earlier call, which is no longer on record.";
  }
  Failure failure = disagreement(concat(message, history_lines(evidence, lane, shown), kRule),
                                 evidence.roster.global(at_fault));
  failure.first_failed[index_of(lane)] = *first;
  return failure;
}

Failure unexplained_disagreement(const GroupState& group, Lane lane, std::uint64_t number) {
  const Roster& roster = group.roster;
  std::vector<int> ranks{roster.global(roster.rank)};
  std::string message = concat("ranks disagree about ", call_of(roster.name, lane, number));
  if (const Record* own = group.journals[index_of(lane)].find(number)) {
    message += concat("\n  rank ", ranks.front(), ": ", describe(*own));
  }
  for (const PendingCall& call : group.pending) {
    if (call.lane != lane || !call.transfers.mismatch) continue;
    const int other = call.transfers.mismatch->rank;
    ranks.push_back(roster.global(other));
    message += concat("\n  rank ", ranks.back(), ": another call, which it cannot now name     ",
                      roster[other].process.host_and_pid());
  }
  Failure failure = disagreement(message + kRule, ranks);
  failure.first_failed[index_of(lane)] = number;
  return failure;
}

std::optional<Failure> find_mismatch(const GroupState& group, const PendingCall& call) {
  const Roster& roster = group.roster;
  const Signature& signature = call.record.signature;
  const auto explain = [&](int sender, const std::string& what, Envelope::Contents sent,
                           std::uint64_t expected_bytes, const char* rule) {
    const int own = roster.global(roster.rank);
    const int other = roster.global(sender);
    const auto side = [is_mixed = sent.on_device != signature.on_device](Envelope::Contents data) {
      if (data.dtype == DType::object) return std::string("an object     ");
      if (is_mixed) return concat(data.on_device ? "a CUDA" : "a CPU", " tensor     ");
      return concat(name(data.dtype), '[', data.bytes / size_of(data.dtype), "]     ");
    };
    return disagreement(
        concat("ranks disagree about ", what, "\n  rank ", other, " sends ", side(sent),
               roster[sender].process.host_and_pid(), "\n  rank ", own, " expects ",
               side({signature.dtype, expected_bytes, signature.on_device}),
               roster[roster.rank].process.host_and_pid(), '\n', rule),
        own == other ? std::vector{own} : std::vector{std::min(own, other), std::max(own, other)});
  };
  if (call.envelope != nullptr && call.envelope->mismatch) {
    const bool has_object =
        signature.dtype == DType::object || call.envelope->mismatch->dtype == DType::object;
    return explain(
        call.envelope->rank,
        concat("a message with tag ", call.envelope->tag, " in group ", in_quotes(roster.name)),
        *call.envelope->mismatch, call.envelope->data.bytes(),
        has_object
            ? "Only recv_object takes what send_object sends, and it takes nothing else."
            : "A recv must have the dtype and the count of its send, and the same kind of device.");
  }
  if (call.transfers.mismatch && call.transfers.origin.is_conflict()) return race_of(group, call);
  // A label is the signature's hash plus the message's length, so a label that is off by a
  // plausible length comes from the same call.
  constexpr std::uint64_t kLongestMessage = std::uint64_t{1} << 44;
  const std::optional<Mismatch>& mismatch = call.transfers.mismatch;
  if (!mismatch || !signature.omits_counts()) return std::nullopt;
  const std::uint64_t sent = mismatch->label - call.record.hash;
  if (sent > kLongestMessage) return std::nullopt;
  return explain(
      mismatch->rank,
      concat(name(signature.kind), ", ", call_of(roster.name, call.lane, call.record.number)),
      {signature.dtype, sent, signature.on_device}, mismatch->expected_label - call.record.hash,
      "What each rank sends to another must be what that one expects from it.");
}

}  // namespace sennit
