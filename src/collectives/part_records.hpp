// How parts travel through ranks that do not know their sizes.
//
// A relayed part is a record: its size in 16 bits, and then its bytes. A part that is too long for
// that leaves only its size, and goes straight to its rank afterwards.
#pragma once

#include <vector>

#include "collectives/call.hpp"

namespace sennit {

using PartRecords = std::vector<std::byte>;

void append_record(PartRecords& records, ConstBytes part);
// Removes `count` records from the front of `from`, and returns them.
ConstBytes take_records(ConstBytes& from, int count);
// Does that, and appends them to `to`.
void move_records(PartRecords& to, ConstBytes& from, int count);

// `records` must belong to the Call, and stay unchanged until they have been sent.
void send_records(Call& call, int to, const PartRecords& records);
Task receive_records(Call& call, int from, PartRecords& records);

// Sends `part` straight to its rank, unless its record holds it.
void send_if_long(Call& call, int to, ConstBytes part);
// Checks the size in the record of another rank's part. Then copies the part to `place`, or posts
// its receive if it is long.
Task receive_part(Call& call, int from, ConstBytes record, Bytes place);

}  // namespace sennit
