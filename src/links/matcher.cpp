#include "links/matcher.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "links/mailbox.hpp"

namespace sennit {
namespace {

constexpr std::uint64_t kOnDevice = 0x80;  // beside the dtype

std::uint64_t label_of(DType dtype, std::int64_t tag) {
  return static_cast<std::uint64_t>(tag) << 8 | static_cast<std::uint8_t>(dtype);
}

std::uint64_t label_of(const Envelope& envelope) {
  return label_of(envelope.data.dtype, envelope.tag) | (envelope.on_device ? kOnDevice : 0);
}

DType dtype_in(std::uint64_t label) { return static_cast<DType>(label % kOnDevice); }

bool matches(const Envelope& envelope, int source, std::uint64_t label) {
  return (envelope.rank < 0 || envelope.rank == source) && label_of(envelope) >> 8 == label >> 8;
}

}  // namespace

int& Matcher::interest_in(int rank) {
  return rank < 0 ? mailbox_.board().listeners
                  : mailbox_.channel(rank, Lane::envelopes).peer().interest;
}

void Matcher::enlist(Chain<Envelope>& list, Envelope& envelope) {
  ++interest_in(envelope.rank);
  list.push(envelope);
}

void Matcher::delist(Chain<Envelope>& list, Envelope& envelope) {
  --interest_in(envelope.rank);
  list.remove(envelope);
}

void Matcher::close() {
  for (Chain<Envelope>* list : {&posted_, &offered_}) {
    while (!list->empty()) delist(*list, *list->begin());
  }
  unmatched_.clear();
}

void Matcher::send(Envelope& envelope) {
  Channel& channel = mailbox_.channel(envelope.rank, Lane::envelopes);
  const std::size_t bytes = envelope.data.bytes();
  Channel::Outgoing message{.label = label_of(envelope), .transfers = &envelope.transfers};
  if (bytes <= kEagerLimit && channel.reserve(bytes)) {
    message.kind = FrameKind::message;
    message.data = envelope.data.data;
    message.left = bytes;
  } else {
    envelope.offer = {bytes, ++offers_made_};
    message.kind = FrameKind::offer;
    message.data = std::as_bytes(std::span(&envelope.offer, 1)).data();
    message.left = sizeof(Offer);
    ++envelope.transfers.sending;
    enlist(offered_, envelope);
  }
  channel.send(std::move(message));
}

bool Matcher::try_send(const Buffer& data, int rank, std::int64_t tag) {
  return data.bytes() <= kEagerLimit &&
         mailbox_.channel(rank, Lane::envelopes)
             .try_send(FrameKind::message, label_of(data.dtype, tag), {data.data, data.bytes()});
}

bool Matcher::try_receive(const Buffer& data, int rank, std::int64_t tag) {
  const std::size_t bytes = data.bytes();
  if (bytes > kEagerLimit || rank < 0 || !posted_.empty() || !unmatched_.empty()) return false;
  Channel& channel = mailbox_.channel(rank, Lane::envelopes);
  const auto payload = channel.await_briefly(FrameKind::message, label_of(data.dtype, tag), bytes);
  if (!payload) return false;
  copy_arrived(data.data, *payload, bytes);
  channel.pop_awaited();
  return true;
}

void Matcher::start_bulk(int destination, std::uint64_t serial) {
  for (Envelope& envelope : offered_) {
    if (envelope.offer.serial != serial || envelope.rank != destination) continue;
    delist(offered_, envelope);
    mailbox_.channel(destination, Lane::bulk)
        .send({.data = envelope.data.data,
               .left = envelope.data.bytes(),
               .label = serial,
               .transfers = &envelope.transfers,
               .in_one_frame = false});
    return envelope.transfers.finish_one(envelope.transfers.sending);
  }
  throw_malformed("an answer to no offer");
}

void Matcher::receive(Envelope& envelope) {
  ++envelope.transfers.receiving;
  const auto found = std::ranges::find_if(unmatched_, [&](const Arrival& arrival) {
    return matches(envelope, arrival.source, arrival.label);
  });
  if (found == unmatched_.end()) return enlist(posted_, envelope);
  match(envelope, *found, found->parcel.bytes());
  unmatched_.erase(found);
}

void Matcher::deliver(const Frame& frame, const std::byte* payload, Parcel& holder) {
  const auto kind = static_cast<FrameKind>(frame.kind);
  if (kind == FrameKind::ready) return start_bulk(frame.source, frame.label);
  if (dtype_in(frame.label) > last_of(DType{})) throw_malformed("an unknown dtype");
  Arrival arrival{static_cast<int>(frame.source), frame.label, {}, {}};
  ConstBytes bytes{payload, frame.length};
  if (kind == FrameKind::offer) {
    if (bytes.size() != sizeof(Offer)) throw_malformed("a malformed offer");
    std::memcpy(&arrival.offer.emplace(), payload, sizeof(Offer));
    bytes = {};
  }
  for (Envelope& envelope : posted_) {
    if (!matches(envelope, arrival.source, arrival.label)) continue;
    delist(posted_, envelope);
    return match(envelope, arrival, bytes);
  }
  if (!bytes.empty()) {
    arrival.parcel = holder ? std::move(holder) : mailbox_.board().arena().copy_of(bytes);
  }
  unmatched_.push_back(std::move(arrival));
}

void Matcher::match(Envelope& envelope, const Arrival& arrival, ConstBytes payload) {
  Transfers& transfers = envelope.transfers;
  envelope.rank = arrival.source;
  const std::uint64_t bytes = arrival.offer ? arrival.offer->bytes : payload.size();
  if (bytes != envelope.data.bytes() || arrival.label != label_of(envelope)) {
    envelope.misfit = {dtype_in(arrival.label), bytes, (arrival.label & kOnDevice) != 0};
    return transfers.wake();
  }
  Channel& envelopes = mailbox_.channel(arrival.source, Lane::envelopes);
  if (arrival.offer) {
    const std::uint64_t serial = arrival.offer->serial;
    envelopes.send({.label = serial, .transfers = &transfers, .kind = FrameKind::ready});
    mailbox_.channel(arrival.source, Lane::bulk)
        .receive({.data = envelope.data.data,
                  .left = bytes,
                  .label = serial,
                  .transfers = &transfers,
                  .past_cache = outgrows_cache(bytes)});
  } else {
    copy_arrived(envelope.data.data, payload.data(), payload.size());
    envelopes.release(payload.size());
  }
  transfers.finish_one(transfers.receiving);
}

}  // namespace sennit
