// A collective as one round, in which each message goes straight to the rank that needs it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "collectives/call.hpp"
#include "collectives/selector.hpp"
#include "collectives/shares.hpp"

namespace sennit {

// Any collective can be put this way, and for a short call it is also the quickest way to run it.
struct Round {
  enum class Flow : std::uint8_t { between_all, from_root, to_root };

  [[nodiscard]] bool carries(int from, int to) const {
    return flow == Flow::from_root ? from == root : flow != Flow::to_root || to == root;
  }

  Flow flow = Flow::between_all;
  int root = 0;
  ConstShares input;  // what each rank is sent
  Shares output;      // where each rank's message goes: for a reduction, all to one place
  std::optional<Reducer> reducer{};
};

// A reduction needs selector::takes_one_round(). `sent` messages have gone already.
Task run_round(Call& call, Round round, int sent = 0);

// Where each rank's message lies.
using RoundTerms = std::array<Term, selector::kMostInRound>;

// These three run a round for which selector::takes_one_round() holds, with no coroutine and no
// queue, on messages that are read where they arrive. That takes a fifth of the instructions.
//
// Counts the messages that it sends in `sent`, and returns true if all have gone.
bool try_send_round(GroupChannels& channels, const Layout& layout, std::uint64_t hash,
                    const Round& round, int& sent);
// Finds the peers' messages. If it would have to wait for long it returns false, having consumed
// nothing.
bool try_await_round(GroupChannels& channels, const Layout& layout, std::uint64_t hash,
                     const Round& round, RoundTerms& terms);
void finish_round(GroupChannels& channels, const Layout& layout, const Round& round,
                  const RoundTerms& terms);

}  // namespace sennit
