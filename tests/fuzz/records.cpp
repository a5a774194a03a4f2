// Fuzzes the reader of records, and all that `sennit report` concludes from them.
#include <cmath>
#include <cstring>

#include "base/crc32c.hpp"
#include "fuzz/fuzz.hpp"
#include "record/post_mortem.hpp"

namespace sennit::fuzz {
namespace {

using record::Header;

// A record without its gaps and its checksum, which would stop nearly every mutation.
struct PackedRecord {
  static auto fields(auto& self) {
    return std::tie(self.header, self.notes, self.last, self.calls);
  }

  // The result lasts until the next call. A new buffer each time would take most of the run.
  [[nodiscard]] std::string_view unpack() const {
    static std::string file;
    const std::string kept = notes.substr(0, record::kNotesBytes);
    const Header::Area area{1, static_cast<std::uint32_t>(kept.size()),
                            crc32c(std::as_bytes(std::span(kept)))};
    file.assign(record::kRingAt + offsetof(Timeline::Ring, calls), '\0');
    std::memcpy(&file[offsetof(Header, areas)], &area, sizeof area);
    header.copy(file.data(), sizeof(Header));  // a long one overwrites the checksum
    kept.copy(&file[record::kNotesAt], kept.size());
    std::memcpy(&file[record::kRingAt], &last, sizeof last);
    return file += calls;
  }

  std::string header;
  std::string notes;
  std::uint64_t last = 0;
  std::string calls;
};

}  // namespace

void take_records(std::string_view bytes) {
  constexpr int kMostRanks = 300;  // a larger group only takes longer
  std::vector<record::Recording> recordings;
  const auto take = [&recordings](std::string_view file) {
    try {
      recordings.push_back(record::parse_record(file));
      if (recordings.back().world().size > kMostRanks) recordings.pop_back();
    } catch (const Error& error) {
      check(error.cause() == Cause::invalid_argument);
    }
  };
  take(bytes);
  Decoder decoder(bytes);
  for (PackedRecord packed; decoder.get(packed);) take(packed.unpack());
  for (const record::Job& job : record::sort_into_jobs(std::move(recordings))) {
    check(!record::examine(job).verdict.empty());
    for (const record::Recording& recording : job.recordings) {
      check(std::isfinite(recording.at(recording.last_sign) + recording.seconds_waited));
    }
  }
}

// Rank 1 is slow, and then absent. Rank 0 sees rank 2 die.
std::string sample_records(bool has_failure) {
  constexpr std::int64_t kSecond = 1'000'000'000;
  std::string bytes;
  for (int rank = 0; rank < 3; ++rank) {
    record::Notes notes{
        std::uint64_t(rank) + 1, "h", rank, std::uint64_t(rank) % 2, 1, 1, {}, {}, {3}};
    notes.groups = {{1, 9, "world", 3, rank, {}, 1, 2, 0, {}, "f.py:1", {}},
                    {2, 0, "part", 2, rank % 2, {1, 2}, 3, 0, 0, {}, "", {}}};
    if (rank == 0) notes.losses = {{20 * kSecond, 3, 2, "h", 2}};
    if (has_failure && rank == 2) notes.exception = {19 * kSecond, "ValueError", "f.py:2"};
    if (has_failure) notes.groups[0].failure = {21 * kSecond, Cause::dead, "first\nsecond", {2}};
    std::vector<TimedCall> calls(rank == 1 ? 11 : 12);
    for (std::int64_t number = 0; TimedCall& call : calls) {
      call.began = (number * kSecond) + (rank == 1 ? kSecond / 2 : 1);
      call.number = static_cast<std::uint64_t>(number++);
      call.ended = rank == 1 ? 0.25F : 0.75F;
      call.awaited = call.remote = 1;
      call.group_handle = 1;
      call.state = call.number == 11 ? TimedCall::State::arrived : TimedCall::State::done;
    }
    const Header header{record::kMagic, record::kVersion, 0, 20 * kSecond, {}};
    bytes += encode(
        PackedRecord{{reinterpret_cast<const char*>(&header), offsetof(Header, areas)},
                     encode(notes),
                     calls.size() - 1,
                     {reinterpret_cast<const char*>(calls.data()), std::span(calls).size_bytes()}});
  }
  check(record::parse_record(decode<PackedRecord>(bytes).value_or(PackedRecord()).unpack())
            .pace.has_value());
  return bytes;
}

}  // namespace sennit::fuzz
