// Who a group's members are.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "connect/contact.hpp"

namespace sennit {

// What a member publishes for one attempt at joining one group.
struct Card {
  static auto fields(auto& self) {
    return std::tie(self.contact, self.nonce, self.route, self.cores);
  }

  Contact contact;
  std::uint64_t nonce = 0;  // zero while the card is not known
  std::uint32_t route = 0;
  Cores cores;
};

struct Roster {
  [[nodiscard]] int size() const { return static_cast<int>(cards.size()); }
  [[nodiscard]] const Card& operator[](int member) const {
    return cards[static_cast<std::size_t>(member)];
  }
  [[nodiscard]] bool has(int member) const { return member >= 0 && member < size(); }
  // The same on every member, and on no other group.
  [[nodiscard]] std::uint64_t id() const { return cards.front().nonce; }
  // The number by which messages name a member.
  [[nodiscard]] int global(int member) const {
    return global_ranks.empty() ? member : global_ranks[static_cast<std::size_t>(member)];
  }
  // The member `distance` further round the circle of ranks, which may be negative.
  [[nodiscard]] int ahead(int distance) const {
    return (rank + size() + distance % size()) % size();
  }

  std::string name;
  int rank = 0;
  std::vector<int> global_ranks;
  std::vector<Card> cards;
};

}  // namespace sennit
