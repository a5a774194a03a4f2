#include "collectives/collectives.hpp"

namespace sennit {

// Every part goes straight to its rank, an empty one too, so that each pair's sizes are compared.
// Ranks start with different neighbours, so that they do not all descend on one.
Task all_to_all(Call& call, const ConstShares& input, const Shares& output) {
  const int own = call.layout.rank();
  const int size = call.layout.size();
  for (int rank = own + 1; rank < own + size; ++rank) {
    const int to = rank < size ? rank : rank - size;
    call.stream(to, input[to]);
  }
  for (int from = 0; from < size; ++from) {
    if (from != own) call.receive(from, output[from]);
  }
  co_await call.copy(output[own], input[own]);
  co_await call.received();
}

}  // namespace sennit
