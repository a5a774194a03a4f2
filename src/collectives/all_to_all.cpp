// No rank knows all of an all_to_all's sizes, so every pair's are compared, an empty part's too.
#include "collectives/collectives.hpp"
#include "collectives/part_records.hpp"
#include "collectives/round.hpp"
#include "collectives/selector.hpp"

namespace sennit {
namespace {

// Bruck's algorithm. `held` has a record for each distance, in order. In the round of each bit, the
// records whose distance has that bit move that far ahead, so in the end record d is from the rank
// d behind. Runs of `bit` records alternate between staying and moving.
Task relay(Call& call, PartRecords& held) {
  const int size = call.layout.size();
  const int rank = call.layout.rank();
  PartRecords& outgoing = call.new_buffer();
  PartRecords& incoming = call.new_buffer();
  for (int bit = 1; bit < size; bit *= 2) {
    PartRecords staying;
    outgoing.clear();
    ConstBytes rest = held;
    for (int first = 0; first < size; first += bit) {
      move_records((first & bit) != 0 ? outgoing : staying, rest, std::min(bit, size - first));
    }
    held = PartRecords();

    send_records(call, (rank + bit) % size, outgoing);
    co_await receive_records(call, (rank + size - bit) % size, incoming);
    co_await call.sent();

    held.reserve(staying.size() + incoming.size());
    ConstBytes stayed = staying;
    ConstBytes arrived = incoming;
    for (int first = 0; first < size; first += bit) {
      move_records(held, (first & bit) != 0 ? arrived : stayed, std::min(bit, size - first));
    }
  }
  outgoing = PartRecords();
  incoming = PartRecords();
}

// Sizes and short parts are relayed over the links to the ranks 2^k away. Long parts then go
// straight to their ranks. A rank checks each size before it uses or receives that part.
Task all_to_all_by_relay(Call& call, const ConstShares& input, const Shares& output) {
  const int size = call.layout.size();
  const int rank = call.layout.rank();
  PartRecords held;
  for (int distance = 0; distance < size; ++distance)
    append_record(held, input[(rank + distance) % size]);
  co_await relay(call, held);

  call.will_write(output.total());
  ConstBytes rest = held;
  take_records(rest, 1);  // this rank's own
  for (int distance = 1; distance < size; ++distance) {
    const int from = (rank + size - distance) % size;
    co_await receive_part(call, from, take_records(rest, 1), output[from]);
  }
  for (int distance = 1; distance < size; ++distance) {
    const int to = (rank + distance) % size;
    send_if_long(call, to, input[to]);
  }
  co_await call.copy(output[rank], input[rank]);
  co_await call.received();
}

}  // namespace

Task all_to_all(Call& call, const ConstShares& input, const Shares& output) {
  return selector::relays_all_to_all(call.layout)
             ? all_to_all_by_relay(call, input, output)
             : run_round(call, {Round::Flow::between_all, 0, input, output});
}

}  // namespace sennit
