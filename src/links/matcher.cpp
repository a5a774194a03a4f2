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

std::int64_t tag_in(std::uint64_t label) { return static_cast<std::int64_t>(label) >> 8; }

using MatchKey = KeyedChains<Envelope>::Key;

// The bits of a pattern.
constexpr std::size_t kWithoutSource = 1;
constexpr std::size_t kWithoutTag = 2;

std::size_t pattern_of(const Envelope& receive) {
  return (receive.rank < 0 ? kWithoutSource : 0) |
         (receive.tag == Envelope::kAnyTag ? kWithoutTag : 0);
}

// Returns how many of the patterns can match a message. Sennit's own tags must be named.
std::size_t patterns_for(std::uint64_t label) {
  return tag_in(label) < kTagLimit ? 2 * kWithoutTag : kWithoutTag;
}

MatchKey tag_key(std::size_t pattern, int source, std::uint64_t label) {
  return {(pattern & kWithoutSource) != 0 ? 0 : source,
          (pattern & kWithoutTag) != 0 ? 0 : label >> 8};
}
MatchKey tag_key(const Envelope& receive) {
  return tag_key(pattern_of(receive), receive.rank, label_of(receive));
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

KeyedChains<Envelope>& Matcher::list_of(const Envelope& receive) {
  return (receive.is_probe ? probes_ : posted_)[pattern_of(receive)];
}

bool Matcher::withdraw(Envelope& envelope) {
  if (std::exchange(envelope.serial, 0) == 0) return false;
  delist(list_of(envelope), tag_key(envelope), envelope);
  --posted_count_;
  channels_.router().engine().count_dormant_calls(-1);
  return true;
}

void Matcher::close() {
  for (std::size_t pattern = 0; pattern < kPatterns; ++pattern) {
    while (!posted_[pattern].empty()) withdraw(posted_[pattern].any());
    while (!probes_[pattern].empty()) withdraw(probes_[pattern].any());
    unmatched_[pattern].clear();
  }
  while (!offered_.empty()) delist(offered_, offer_key(offered_.any()), offered_.any());
  spare_ = {};
  storage_.clear();
}

void Matcher::send(Envelope& envelope) {
  Channel& channel = channels_.channel(envelope.rank, Lane::envelopes);
  const std::size_t bytes = envelope.data.bytes();
  if (bytes > kEagerLimit || !channel.take_credit(bytes)) return make_offer(envelope);
  channel.send({.data = envelope.data.data,
                .left = bytes,
                .label = label_of(envelope),
                .transfers = &envelope.transfers,
                .kind = FrameKind::eager,
                .awaits_delivery = true});
}

void Matcher::make_offer(Envelope& send) {
  const ConstBytes all(send.data.data, send.data.bytes());
  const bool has_head =
      all.size() > kEagerLimit && !std::exchange(channels_.has_unanswered_head(send.rank), true);
  send.offer = {all.size(), ++offers_made_, has_head ? std::min(all.size(), kLongestHead) : 0, {}};
  if (send.on_device) std::memcpy(&send.offer.preview, all.data(), sizeof send.offer.preview);
  ++send.transfers.sending;
  enlist(offered_, offer_key(send), send);
  channels_.channel(send.rank, Lane::envelopes)
      .send({.data = std::as_bytes(std::span(&send.offer, 1)).data(),
             .left = sizeof(RequestToSend),
             .label = label_of(send),
             .transfers = &send.transfers,
             .kind = FrameKind::rts});
  if (has_head) stream(send, Lane::heads, all.first(send.offer.head));
}

void Matcher::stream(Envelope& send, Lane lane, ConstBytes part) {
  channels_.channel(send.rank, lane)
      .send({.data = part.data(),
             .left = part.size(),
             .label = send.offer.serial,
             .transfers = &send.transfers,
             .in_one_frame = false,
             .awaits_delivery = true});
}

bool Matcher::try_send(const Buffer& data, int rank, std::int64_t tag) {
  return data.bytes() <= kEagerLimit &&
         channels_.channel(rank, Lane::envelopes)
             .try_send(FrameKind::eager, label_of(data.dtype, tag), {data.data, data.bytes()});
}

bool Matcher::try_receive(const Buffer& data, int rank, std::int64_t tag) {
  const std::size_t bytes = data.bytes();
  if (bytes > kEagerLimit || rank < 0 || tag == Envelope::kAnyTag || posted_count_ > 0 ||
      !unmatched_.front().empty()) {
    return false;
  }
  Channel& channel = channels_.channel(rank, Lane::envelopes);
  const auto payload = channel.await_briefly(FrameKind::eager, label_of(data.dtype, tag), bytes);
  if (!payload) return false;
  copy_arrived(data.data, *payload, bytes);
  channel.pop_awaited();
  return true;
}

void Matcher::start_bulk(int destination, std::uint64_t serial) {
  Envelope* envelope = offered_.front({destination, serial});
  if (envelope == nullptr) throw_malformed("an answer to no offer");
  delist(offered_, offer_key(*envelope), *envelope);
  envelope->transfers.hear(destination);
  const RequestToSend& offer = envelope->offer;
  if (offer.head > 0) channels_.has_unanswered_head(destination) = false;
  if (offer.has_body()) {
    stream(*envelope, Lane::bulk, ConstBytes(envelope->data.data, offer.bytes).subspan(offer.head));
  }
  envelope->transfers.finish_one(envelope->transfers.sending);
}

Matcher::Unmatched* Matcher::find(const Envelope& receive) const {
  const Unmatched::Entry* entry = unmatched_[pattern_of(receive)].front(tag_key(receive));
  return entry != nullptr ? entry->owner : nullptr;
}

void Matcher::receive(Envelope& envelope) {
  if (envelope.is_probe && look(envelope)) return;
  ++envelope.transfers.receiving;
  Unmatched* found = find(envelope);
  if (found == nullptr) {
    enlist(list_of(envelope), tag_key(envelope), envelope);
    envelope.serial = ++receives_posted_;
    ++posted_count_;
    channels_.router().engine().count_dormant_calls(1);
    return;
  }
  unlist(*found, patterns_for(found->arrival.label));
  spare_.push(*found);
  const BlockRef block_ref = std::move(found->block_ref);
  match(envelope, found->arrival, block_ref.bytes());
}

bool Matcher::look(Envelope& probe) const {
  const Unmatched* kept = find(probe);
  if (kept == nullptr) return false;
  const auto& [source, label, offer] = kept->arrival;
  const ConstBytes payload = kept->block_ref.bytes();
  probe.rank = source;
  probe.tag = tag_in(label);
  probe.found = {dtype_in(label), offer ? offer->bytes : payload.size()};
  if ((label & kOnDevice) == 0) return true;
  const ConstBytes known = offer ? std::as_bytes(std::span(offer->preview)) : payload;
  DeviceHeader header;
  std::memcpy(static_cast<void*>(&header), known.data(), std::min(known.size(), sizeof header));
  probe.found = {static_cast<DType>(header.dtype), header.bytes, true};
  return true;
}

// Removes `kept` from the lists of the first `patterns`.
void Matcher::unlist(Unmatched& kept, std::size_t patterns) {
  for (std::size_t pattern = 0; pattern < patterns; ++pattern) {
    unmatched_[pattern].remove(tag_key(pattern, kept.arrival.source, kept.arrival.label),
                               kept.entries[pattern]);
  }
}

void Matcher::keep(const Arrival& arrival, BlockRef block_ref) {
  Unmatched& kept = spare_.empty() ? storage_.emplace_back() : spare_.pop();
  kept.arrival = arrival;
  kept.block_ref = std::move(block_ref);
  std::size_t pattern = 0;
  try {
    for (; pattern < patterns_for(arrival.label); ++pattern) {
      kept.entries[pattern].owner = &kept;
      unmatched_[pattern].push(tag_key(pattern, arrival.source, arrival.label),
                               kept.entries[pattern]);
    }
  } catch (const std::bad_alloc&) {
    unlist(kept, pattern);
    throw;
  }
  if (posted_count_ > 0) answer_probes(arrival);
}

void Matcher::answer_probes(const Arrival& arrival) {
  for (std::size_t pattern = 0; pattern < patterns_for(arrival.label); ++pattern) {
    const Key key = tag_key(pattern, arrival.source, arrival.label);
    while (Envelope* probe = probes_[pattern].front(key)) {
      withdraw(*probe);
      look(*probe);
      probe->transfers.hear(arrival.source);
      probe->transfers.finish_one(probe->transfers.receiving);
    }
  }
}

void Matcher::deliver(const Frame& frame, const std::byte* payload, BlockRef& holder) {
  const auto kind = static_cast<FrameKind>(frame.kind);
  if (kind == FrameKind::cts) return start_bulk(frame.source, frame.label);
  if (dtype_in(frame.label) > last_of(DType{})) throw_malformed("an unknown dtype");
  Arrival arrival{static_cast<int>(frame.source), frame.label, {}};
  ConstBytes bytes{payload, frame.length};
  if (kind == FrameKind::rts) {
    if (bytes.size() != sizeof(RequestToSend)) throw_malformed("a malformed offer");
    std::memcpy(&arrival.offer.emplace(), payload, sizeof(RequestToSend));
    if (arrival.offer->head > arrival.offer->bytes) throw_malformed("a malformed offer");
    bytes = {};
  }
  // The message goes to the earliest posted receive that matches it.
  Envelope* first = nullptr;
  for (std::size_t pattern = 0; pattern < patterns_for(arrival.label); ++pattern) {
    Envelope* one = posted_[pattern].front(tag_key(pattern, arrival.source, arrival.label));
    if (one != nullptr && (first == nullptr || one->serial < first->serial)) first = one;
  }
  if (first != nullptr) {
    withdraw(*first);
    return match(*first, arrival, bytes);
  }
  keep(arrival,
       holder && !bytes.empty() ? std::move(holder) : channels_.router().arena().copy_of(bytes));
}

void Matcher::match(Envelope& envelope, const Arrival& arrival, ConstBytes payload) {
  Transfers& transfers = envelope.transfers;
  envelope.rank = arrival.source;
  envelope.tag = tag_in(arrival.label);
  transfers.hear(arrival.source);
  const std::uint64_t bytes = arrival.offer ? arrival.offer->bytes : payload.size();
  if (envelope.allocate != nullptr && arrival.label == label_of(envelope)) {
    envelope.data = {(*envelope.allocate)(bytes), bytes, envelope.data.dtype};
    envelope.lacks_memory = envelope.data.data == nullptr;
    if (envelope.lacks_memory) return transfers.wake();
  }
  if (bytes != envelope.data.bytes() || arrival.label != label_of(envelope)) {
    envelope.mismatch = {dtype_in(arrival.label), bytes, (arrival.label & kOnDevice) != 0};
    return transfers.wake();
  }
  if (arrival.offer) {
    accept_offer(envelope, *arrival.offer);
  } else {
    copy_arrived(envelope.data.data, payload.data(), payload.size());
    channels_.channel(arrival.source, Lane::envelopes).return_credit(payload.size());
  }
  transfers.finish_one(transfers.receiving);
}

void Matcher::accept_offer(Envelope& receive, const RequestToSend& offer) {
  // If no body follows, nothing else shows that the answer will reach the sender, who waits for it.
  channels_.channel(receive.rank, Lane::envelopes)
      .send({.label = offer.serial,
             .transfers = &receive.transfers,
             .kind = FrameKind::cts,
             .awaits_delivery = !offer.has_body()});
  const auto post = [&](Lane lane, Bytes part) {
    channels_.channel(receive.rank, lane)
        .receive({.data = part.data(),
                  .left = part.size(),
                  .label = offer.serial,
                  .transfers = &receive.transfers,
                  .past_cache = outgrows_cache(offer.bytes)});
  };
  const Bytes all(receive.data.data, offer.bytes);
  if (offer.head > 0) post(Lane::heads, all.first(offer.head));
  if (offer.has_body()) post(Lane::bulk, all.subspan(offer.head));
}

}  // namespace sennit
