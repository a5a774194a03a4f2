#include "links/matcher.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "links/group_channels.hpp"

namespace sennit {
namespace {

constexpr std::uint64_t kOnDevice = 0x80;  // a flag in the label's low byte, above the dtype

std::uint64_t label_of(DType dtype, std::int64_t tag) {
  return static_cast<std::uint64_t>(tag) << 8 | static_cast<std::uint8_t>(dtype);
}

std::uint64_t label_of(const Envelope& envelope) {
  return label_of(envelope.data.dtype, envelope.tag) | (envelope.on_device ? kOnDevice : 0);
}

DType dtype_in(std::uint64_t label) { return static_cast<DType>(label % kOnDevice); }

constexpr int kAnyRank = -1;

using MatchKey = KeyedChains<Envelope>::Key;

MatchKey tag_key(int source, std::uint64_t label) { return {source, label >> 8}; }
MatchKey tag_key(const Envelope& receive) {
  return tag_key(std::max(receive.rank, kAnyRank), label_of(receive));
}
MatchKey offer_key(const Envelope& send) { return {send.rank, send.offer.serial}; }

}  // namespace

// Returns null for a receive from any source.
Peer* Matcher::peer_of(const Envelope& envelope) {
  return envelope.rank < 0 ? nullptr : &channels_.channel(envelope.rank, Lane::envelopes).peer();
}

void Matcher::enlist(KeyedChains<Envelope>& list, const Key& key, Envelope& envelope) {
  Peer* peer = peer_of(envelope);
  list.push(key, envelope);
  if (peer != nullptr) return peer->add_interest();
  ++channels_.router().wildcard_receives;
  channels_.router().engine().expect_input_anywhere();
}

void Matcher::delist(KeyedChains<Envelope>& list, const Key& key, Envelope& envelope) {
  list.remove(key, envelope);
  if (Peer* peer = peer_of(envelope)) return peer->drop_interest();
  --channels_.router().wildcard_receives;
}

bool Matcher::withdraw(Envelope& envelope) {
  if (std::exchange(envelope.serial, 0) == 0) return false;
  delist(posted_, tag_key(envelope), envelope);
  channels_.router().engine().count_dormant_calls(-1);
  return true;
}

void Matcher::close() {
  while (!posted_.empty()) withdraw(posted_.any());
  while (!offered_.empty()) delist(offered_, offer_key(offered_.any()), offered_.any());
  unmatched_.clear();
  spare_ = {};
  storage_.clear();
}

void Matcher::send(Envelope& envelope) {
  Channel& channel = channels_.channel(envelope.rank, Lane::envelopes);
  const std::size_t bytes = envelope.data.bytes();
  Channel::Outgoing message{.label = label_of(envelope), .transfers = &envelope.transfers};
  MessageFlow& flow = channels_.messages_to(envelope.rank);
  envelope.offer = {bytes, ++flow.count};
  if (bytes <= kEagerLimit && channel.take_credit(bytes)) {
    message.kind = FrameKind::eager;
    message.data = envelope.data.data;
    message.left = bytes;
    message.awaits_delivery = true;
  } else {
    message.kind = FrameKind::rts;
    message.data = std::as_bytes(std::span(&envelope.offer, 1)).data();
    message.left = sizeof(RequestToSend);
    ++envelope.transfers.sending;
    enlist(offered_, offer_key(envelope), envelope);
  }
  const bool is_cleared = message.kind == FrameKind::rts && flow.cleared == envelope.offer &&
                          flow.cleared_label == message.label;
  channel.send(std::move(message));
  if (is_cleared) start_bulk(envelope.rank, envelope.offer.serial);
}

bool Matcher::try_send(const Buffer& data, int rank, std::int64_t tag) {
  if (data.bytes() > kEagerLimit) return false;
  const bool is_sent =
      channels_.channel(rank, Lane::envelopes)
          .try_send(FrameKind::eager, label_of(data.dtype, tag), {data.data, data.bytes()});
  channels_.messages_to(rank).count += is_sent ? 1 : 0;
  return is_sent;
}

bool Matcher::try_receive(const Buffer& data, int rank, std::int64_t tag) {
  const std::size_t bytes = data.bytes();
  if (bytes > kEagerLimit || rank < 0 || !posted_.empty() || !unmatched_.empty()) return false;
  Channel& channel = channels_.channel(rank, Lane::envelopes);
  const auto payload = channel.await_briefly(FrameKind::eager, label_of(data.dtype, tag), bytes);
  if (!payload) return false;
  copy_arrived(data.data, *payload, bytes);
  channel.pop_awaited();
  ++channels_.messages_from(rank).count;
  return true;
}

void Matcher::start_bulk(int destination, std::uint64_t serial) {
  Envelope* envelope = offered_.front({destination, serial});
  if (envelope == nullptr) throw_malformed("an answer to no offer");
  delist(offered_, offer_key(*envelope), *envelope);
  channels_.channel(destination, Lane::bulk)
      .send({.data = envelope->data.data,
             .left = envelope->data.bytes(),
             .label = serial,
             .transfers = &envelope->transfers,
             .in_one_frame = false,
             .awaits_delivery = true});
  envelope->transfers.finish_one(envelope->transfers.sending);
}

void Matcher::receive(Envelope& envelope) {
  ++envelope.transfers.receiving;
  const Unmatched::Entry* entry = unmatched_.front(tag_key(envelope));
  if (entry == nullptr) {
    enlist(posted_, tag_key(envelope), envelope);
    envelope.serial = ++receives_posted_;
    channels_.router().engine().count_dormant_calls(1);
    if (envelope.data.bytes() > kEagerLimit && envelope.rank >= 0) announce(envelope);
    return;
  }
  Unmatched& found = *entry->owner;
  unmatched_.remove(tag_key(found.arrival.source, found.arrival.label), found.by_source);
  unmatched_.remove(tag_key(kAnyRank, found.arrival.label), found.by_any);
  spare_.push(found);
  const BlockRef block_ref = std::move(found.block_ref);
  match(envelope, found.arrival, block_ref.bytes());
}

// Bulk data must be sent in the order in which its receives are posted. If an offer were waiting
// here, its cts frame could cross the data that an rtr frame has let go.
void Matcher::announce(Envelope& receive) {
  MessageFlow& flow = channels_.messages_from(receive.rank);
  if (!unmatched_.empty() || flow.cleared.serial > flow.count) return;
  flow.cleared = receive.offer = {receive.data.bytes(), flow.count + 1};
  flow.cleared_label = label_of(receive);
  channels_.channel(receive.rank, Lane::envelopes)
      .send({.data = std::as_bytes(std::span(&receive.offer, 1)).data(),
             .left = sizeof(RequestToSend),
             .label = flow.cleared_label,
             .transfers = &receive.transfers,
             .kind = FrameKind::rtr});
}

void Matcher::take_announcement(const Frame& frame, const RequestToSend& cleared) {
  MessageFlow& flow = channels_.messages_to(frame.source);
  flow.cleared = cleared;
  flow.cleared_label = frame.label;
  const Envelope* send = offered_.front({frame.source, cleared.serial});
  if (send != nullptr && send->offer == cleared && label_of(*send) == frame.label) {
    start_bulk(frame.source, cleared.serial);
  }
}

void Matcher::keep(const Arrival& arrival, BlockRef block_ref) {
  Unmatched& kept = spare_.empty() ? storage_.emplace_back() : spare_.pop();
  kept.arrival = arrival;
  kept.block_ref = std::move(block_ref);
  kept.by_source.owner = kept.by_any.owner = &kept;
  unmatched_.push(tag_key(arrival.source, arrival.label), kept.by_source);
  try {
    unmatched_.push(tag_key(kAnyRank, arrival.label), kept.by_any);
  } catch (const std::bad_alloc&) {
    unmatched_.remove(tag_key(arrival.source, arrival.label), kept.by_source);
    throw;
  }
}

void Matcher::deliver(const Frame& frame, const std::byte* payload, BlockRef& holder) {
  const auto kind = static_cast<FrameKind>(frame.kind);
  if (kind == FrameKind::cts) return start_bulk(frame.source, frame.label);
  if (dtype_in(frame.label) > last_of(DType{})) throw_malformed("an unknown dtype");
  Arrival arrival{static_cast<int>(frame.source), frame.label, {}};
  ConstBytes bytes{payload, frame.length};
  MessageFlow& flow = channels_.messages_from(arrival.source);
  if (kind != FrameKind::eager) {
    if (bytes.size() != sizeof(RequestToSend)) throw_malformed("a malformed offer");
    RequestToSend& offer = arrival.offer.emplace();
    std::memcpy(&offer, payload, sizeof offer);
    if (kind == FrameKind::rtr) return take_announcement(frame, offer);
    arrival.is_cleared = flow.cleared == offer && flow.cleared_label == arrival.label;
    bytes = {};
  }
  ++flow.count;
  // The message goes to the earliest posted receive that names its source or accepts any source.
  Envelope* named = posted_.front(tag_key(arrival.source, arrival.label));
  Envelope* any = posted_.front(tag_key(kAnyRank, arrival.label));
  if (Envelope* first =
          any == nullptr || (named != nullptr && named->serial < any->serial) ? named : any) {
    withdraw(*first);
    return match(*first, arrival, bytes);
  }
  keep(arrival,
       holder && !bytes.empty() ? std::move(holder) : channels_.router().arena().copy_of(bytes));
}

void Matcher::match(Envelope& envelope, const Arrival& arrival, ConstBytes payload) {
  Transfers& transfers = envelope.transfers;
  envelope.rank = arrival.source;
  const std::uint64_t bytes = arrival.offer ? arrival.offer->bytes : payload.size();
  if (bytes != envelope.data.bytes() || arrival.label != label_of(envelope)) {
    envelope.mismatch = {dtype_in(arrival.label), bytes, (arrival.label & kOnDevice) != 0};
    return transfers.wake();
  }
  Channel& envelopes = channels_.channel(arrival.source, Lane::envelopes);
  if (arrival.offer) {
    const std::uint64_t serial = arrival.offer->serial;
    if (!arrival.is_cleared) {
      envelopes.send({.label = serial, .transfers = &transfers, .kind = FrameKind::cts});
    }
    channels_.channel(arrival.source, Lane::bulk)
        .receive({.data = envelope.data.data,
                  .left = bytes,
                  .label = serial,
                  .transfers = &transfers,
                  .past_cache = outgrows_cache(bytes)});
  } else {
    copy_arrived(envelope.data.data, payload.data(), payload.size());
    envelopes.return_credit(payload.size());
  }
  transfers.finish_one(transfers.receiving);
}

}  // namespace sennit
