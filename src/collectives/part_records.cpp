#include "collectives/part_records.hpp"

#include <cstring>

#include "base/error.hpp"
#include "collectives/selector.hpp"

namespace sennit {
namespace {

// A part that is too long to be relayed has the header kLongPart, and then its size in 64 bits.
using PartHeader = std::uint16_t;
constexpr PartHeader kLongPart = 0xffff;
constexpr std::size_t kLongestPartRecord = sizeof(PartHeader) + selector::kLongestRelayed;

bool is_relayed(std::size_t part_bytes) { return part_bytes <= selector::kLongestRelayed; }

template <class Number>
Number number_in(ConstBytes bytes) {
  Number number{};
  if (bytes.size() < sizeof number) throw_malformed("a truncated part");
  std::memcpy(&number, bytes.data(), sizeof number);
  return number;
}

void append_bytes(PartRecords& to, ConstBytes bytes) {
  to.insert(to.end(), bytes.begin(), bytes.end());
}

}  // namespace

void append_record(PartRecords& records, ConstBytes part) {
  const std::uint64_t size = part.size();
  const PartHeader header = is_relayed(size) ? static_cast<PartHeader>(size) : kLongPart;
  append_bytes(records, std::as_bytes(std::span(&header, 1)));
  append_bytes(records, is_relayed(size) ? part : std::as_bytes(std::span(&size, 1)));
}

ConstBytes take_records(ConstBytes& from, int count) {
  std::size_t size = 0;
  for (; count > 0; --count) {
    const auto header = number_in<PartHeader>(from.subspan(size));
    size += sizeof header + (header == kLongPart ? sizeof(std::uint64_t) : header);
    if (size > from.size()) throw_malformed("a truncated part");
  }
  return std::exchange(from, from.subspan(size)).first(size);
}

void move_records(PartRecords& to, ConstBytes& from, int count) {
  append_bytes(to, take_records(from, count));
}

void send_records(Call& call, int to, const PartRecords& records) {
  const std::uint64_t length = records.size();
  call.send(to, call.arena().copy_of(std::as_bytes(std::span(&length, 1))));
  call.stream(to, records);
}

Task receive_records(Call& call, int from, PartRecords& records) {
  records.resize(sizeof(std::uint64_t));
  call.receive(from, records);
  co_await call.received();
  const auto length = number_in<std::uint64_t>(records);
  if (length > kLongestPartRecord * std::size_t(call.layout.size()))
    throw_malformed("too many parts");
  records.resize(length);
  call.receive(from, records);
  co_await call.received();
}

void send_if_long(Call& call, int to, ConstBytes part) {
  if (!is_relayed(part.size())) call.stream(to, part);
}

Task receive_part(Call& call, int from, ConstBytes record, Bytes place) {
  const ConstBytes body = record.subspan(sizeof(PartHeader));
  const bool is_long = number_in<PartHeader>(record) == kLongPart;
  const std::size_t sent = is_long ? number_in<std::uint64_t>(body) : body.size();
  if (sent != place.size()) co_await call.reject(from, sent, place.size());
  if (is_long) co_return call.receive(from, place);
  std::ranges::copy(body, place.data());
}

}  // namespace sennit
