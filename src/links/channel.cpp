#include "links/channel.hpp"

#include <algorithm>

#include "links/router.hpp"

namespace sennit {
namespace {

std::int64_t data_cost(std::size_t length) {
  return std::max(static_cast<std::int64_t>(length), kLeastDataCost);
}

// The extra 128 bytes cover the receiver's record of an unmatched message.
std::int64_t message_cost(std::size_t length) { return static_cast<std::int64_t>(length) + 128; }

std::int64_t cost_of(FrameKind kind, std::size_t length) {
  return kind == FrameKind::data ? data_cost(length) : message_cost(length);
}

// An inline call flushes, and so wakes a sleeping peer, only after this many looks for the reply. A
// flush takes a fence, which would delay the early looks, and one of those usually succeeds.
constexpr int kLooksBeforeFlush = 8;

// How often an inline call yields its core before it gives up, if there are more ranks than cores.
// The peer usually needs only a turn or two to reply.
constexpr int kYieldsWhenOversubscribed = 4;

// The most frames that take_credit() reads while it looks for returned credit.
constexpr int kPollsForCredit = 1024;

}  // namespace

Channel::Channel(Router& router, Peer& peer, int rank, Self self, Lane lane)
    : router_(router),
      peer_(peer),
      own_handle_(self.group_handle),
      rank_(rank),
      unconfirmed_((*self.unconfirmed)[static_cast<std::size_t>(lane)]) {
  header_.source = static_cast<std::uint32_t>(self.rank) % kMaxRanks;
  header_.lane = static_cast<std::uint32_t>(lane) % kLanes;
}

void Channel::close() {
  closed_ = true;
  peer_.drop_interest(outgoing_.size() + incoming_.size());
  outgoing_.clear();
  incoming_.clear();
  arrivals_.clear();
  set_unconfirmed(false);
  if (in_line_ || completions_due_ > 0) peer_.forget(*this);
  in_line_ = false;
  completions_due_ = 0;
}

void Channel::send(Outgoing message) {
  if (outgoing_.empty() && transmit(message) && message.left == 0) return;
  ++message.transfers->sending;
  peer_.add_interest();
  outgoing_.push(std::move(message));
  wait_for_turn();
}

void Channel::note_sent(Sent sent) {
  ++frames_sent_;
  if (sent == Sent::delivered) return;
  last_ticket_ = peer_.last_ticket();
  set_unconfirmed(true);
}

// Adds a send to `transfers`, which lasts until the Peer calls complete().
void Channel::expect_completion(Transfers& transfers) {
  ++completions_due_;
  ++transfers.sending;
}

void Channel::set_unconfirmed(bool is_unconfirmed) {
  if (std::exchange(is_unconfirmed_, is_unconfirmed) == is_unconfirmed) return;
  is_unconfirmed ? unconfirmed_.push(*this) : unconfirmed_.remove(*this);
}

bool Channel::check_delivery() {
  const bool is_delivered = peer_.check_delivery(last_ticket_);
  set_unconfirmed(!is_delivered);
  return is_delivered;
}

void Channel::await_delivery(Transfers& transfers) {
  if (confirm_delivery()) return;
  peer_.await_delivery(last_ticket_, {this, &transfers});
  expect_completion(transfers);
  set_unconfirmed(false);
}

void Channel::wait_for_turn() {
  if (!std::exchange(in_line_, true)) peer_.wait_for_turn(*this);
}

// A turn sends only one frame, so that other channels, and receiving, are not starved.
bool Channel::take_turn() {
  in_line_ = false;
  const auto can_send = [this] {
    return !outgoing_.empty() && (sent_ < allowed_ || outgoing_.front().kind != FrameKind::data);
  };
  bool sent = false;
  if (can_send()) {
    sent = transmit(outgoing_.front());
    if (sent && outgoing_.front().left == 0) {
      Transfers& transfers = *outgoing_.pop().transfers;
      transfers.finish_one(transfers.sending);
      peer_.drop_interest();
    }
  } else if (owes_credit()) {
    sent = transmit_header(FrameKind::credit);
  }
  if (can_send() || owes_credit()) wait_for_turn();
  return sent;
}

bool Channel::transmit(Outgoing& message) {
  Transfers& transfers = *message.transfers;
  const bool is_data = message.kind == FrameKind::data;
  if (is_data && sent_ >= allowed_) return false;
  if (is_data && transfers.origin != origin_sent_) {
    if (!transmit_header(FrameKind::origin, transfers.origin.word())) return false;
    origin_sent_ = transfers.origin;
  }
  const std::size_t length =
      message.in_one_frame ? message.left : std::min(message.left, peer_.traits().frame_size);
  const Payload payload{.data = message.data,
                        .block = message.holder ? &message.holder : nullptr,
                        .may_borrow = true};
  const Sent sent = transmit(message.kind, message.label, length, payload);
  if (sent == Sent::no_room) return false;
  if (sent == Sent::borrowed && peer_.await_release({this, &transfers})) {
    expect_completion(transfers);
  }
  if (is_data) sent_ += data_cost(length);
  message.data += length;
  message.left -= length;
  ++transfers.moves;
  note_sent(sent);
  if (message.left == 0 && message.awaits_delivery) await_delivery(transfers);
  return true;
}

Sent Channel::transmit(FrameKind kind, std::uint64_t label, std::size_t length,
                       const Payload& payload) {
  const std::int64_t grant = std::max(granted_, consumed_ + window());
  Frame frame = header_;
  frame.kind = static_cast<std::uint32_t>(kind) % 16;
  frame.length = static_cast<std::uint32_t>(length);
  frame.credit = static_cast<std::uint32_t>(grant);
  frame.label = label;
  const Sent sent = peer_.send(frame, payload);
  if (sent != Sent::no_room) granted_ = grant;
  return sent;
}

bool Channel::try_send(FrameKind kind, std::uint64_t label, ConstBytes payload) {
  if (!outgoing_.empty() || sent_ >= allowed_ || origin_sent_ != Origin()) return false;
  const Sent sent = transmit(kind, label, payload.size(), {.data = payload.data()});
  if (sent == Sent::no_room) return false;
  sent_ += cost_of(kind, payload.size());
  note_sent(sent);
  return true;
}

std::optional<const std::byte*> Channel::await_briefly(FrameKind kind, std::uint64_t label,
                                                       std::size_t length) {
  Engine& engine = router_.engine();
  const std::uint64_t frames = frames_received_;
  for (int look = 0; arrivals_.empty(); ++look) {
    if (peer_.link == nullptr || frames_received_ != frames) return std::nullopt;
    if (const Link::Front* front = peer_.peek()) {
      const Frame& frame = front->frame;
      if (frame.label == label && frame.length == length && frame.group_handle == own_handle_ &&
          std::cmp_equal(+frame.source, rank_) && frame.lane == header_.lane &&
          frame.kind == static_cast<unsigned>(kind) && front->payload != nullptr &&
          received_ < granted_ && origin_received_ == Origin()) {
        return front->payload;
      }
      peer_.poll();
    }
    if (engine.is_oversubscribed()) {
      if (look >= kYieldsWhenOversubscribed) return std::nullopt;
      engine.yield_holding_lock();
      continue;
    }
    if (look >= peer_.traits().looks) return std::nullopt;
    if (look == kLooksBeforeFlush) engine.flush();
    if (look > kLooksBeforeFlush) spin_pause();
  }
  const Arrival& arrival = arrivals_.front();
  if (arrival.label != label || arrival.block_ref.size() != length || arrival.origin != Origin()) {
    return std::nullopt;
  }
  return arrival.block_ref.data();
}

void Channel::pop_awaited() {
  if (!arrivals_.empty()) return account_for(data_cost(arrivals_.pop().block_ref.size()));
  const Frame frame = peer_.pop();
  admit(frame);
  account_for(cost_of(static_cast<FrameKind>(frame.kind), frame.length));
}

std::int64_t Channel::window() const {
  if (expected_ <= kBaseCredit) return kBaseCredit;
  return std::min(expected_, kBaseCredit + static_cast<std::int64_t>(peer_.traits().depth));
}

bool Channel::take_credit(std::size_t length) {
  // Credit may be waiting unread on the link, since a rank that only sends to a peer does not poll
  // it.
  peer_.add_interest();
  for (int polls = 0; sent_ >= allowed_ && polls < kPollsForCredit; ++polls) {
    if (!peer_.poll()) break;
  }
  peer_.drop_interest();
  if (sent_ >= allowed_) return false;
  sent_ += message_cost(length);
  return true;
}

void Channel::return_credit(std::size_t length) { account_for(message_cost(length)); }

void Channel::account_for(std::int64_t cost) {
  consumed_ += cost;
  expected_ -= cost;
  if (owes_credit() && !transmit_header(FrameKind::credit)) [[unlikely]] {
    wait_for_turn();
    router_.engine().note_backlog();
  }
}

void Channel::receive(const Incoming& message) {
  ++message.transfers->receiving;
  peer_.add_interest();
  incoming_.push(message);
  while (!arrivals_.empty() && !incoming_.empty()) {
    Arrival& arrival = arrivals_.front();
    if (!consume(arrival.label, arrival.origin, arrival.block_ref.bytes(), arrival.block_ref))
      return;
    arrivals_.pop();
  }
  if (const auto left = static_cast<std::int64_t>(message.left); left > kBaseCredit) {
    expected_ = incoming_.empty() ? 0 : std::max(expected_, left);
    account_for(0);
  }
}

bool Channel::fits(const Incoming& message, std::uint64_t label, std::size_t length) {
  return label == message.label &&
         (message.slot != nullptr ? length == message.left : length <= message.left);
}

std::byte* Channel::destination(const Frame& frame) {
  const bool is_next = arrivals_.empty() && !incoming_.empty() &&
                       frame.kind == static_cast<unsigned>(FrameKind::data) &&
                       fits(incoming_.front(), frame.label, frame.length);
  if (!is_next) return nullptr;
  note_heard(*incoming_.front().transfers);
  return incoming_.front().data;
}

bool Channel::admit(const Frame& frame) {
  if (closed_) return false;
  // A frame carries only the low 32 bits of the grant. That is enough, because grants only grow,
  // and by far less than 2^31 at a time.
  const auto gain = static_cast<std::int32_t>(frame.credit - static_cast<std::uint32_t>(allowed_));
  if (gain > 0) {
    allowed_ += gain;
    if (!outgoing_.empty()) {
      note_heard(*outgoing_.front().transfers);
      wait_for_turn();
    }
  }
  const auto kind = static_cast<FrameKind>(frame.kind);
  if (kind == FrameKind::origin) origin_received_ = Origin(frame.label);
  if (kind == FrameKind::credit || kind == FrameKind::origin) return false;
  ++frames_received_;
  if (kind == FrameKind::data || kind == FrameKind::eager) {
    if (received_ >= granted_) throw_malformed("a frame beyond its credit");
    received_ += cost_of(kind, frame.length);
  }
  return true;
}

void Channel::deliver(const Frame& frame, const std::byte* payload, BlockRef& holder) {
  const ConstBytes bytes{payload, frame.length};
  if (arrivals_.empty() && !incoming_.empty() &&
      consume(frame.label, origin_received_, bytes, holder))
    return;
  arrivals_.push(
      {frame.label, origin_received_, holder ? std::move(holder) : router_.arena().copy_of(bytes)});
}

void Channel::copy_out(const Incoming& message, ConstBytes payload, const BlockRef& holder) {
  // copy_arrived() claims the source's cache lines. That would hurt for a shared block, whose
  // readers would take the lines from each other. It would not help for a payload with no block,
  // which lies in a socket's read buffer that this core owns already.
  if (message.past_cache || !holder || holder.block().is_shared) {
    return copy_bytes(message.data, payload.data(), payload.size(), message.past_cache);
  }
  copy_arrived(message.data, payload.data(), payload.size());
}

// Gives a frame to the oldest receive. If the two do not match, records the mismatch and returns
// false; the frame and the receive then stay queued until the channel is closed.
bool Channel::consume(std::uint64_t label, Origin origin, ConstBytes payload, BlockRef& holder) {
  Incoming& message = incoming_.front();
  Transfers& transfers = *message.transfers;
  const bool is_expected = fits(message, label, payload.size());
  if (is_expected) transfers.origin.merge(origin);
  if (!is_expected || transfers.origin.is_conflict()) [[unlikely]] {
    if (!transfers.mismatch) {
      transfers.mismatch = {rank_, message.label, front_received_ + message.left, label};
      transfers.wake();
    }
    return false;
  }
  note_heard(transfers);
  if (message.slot != nullptr) {
    *message.slot = holder ? std::move(holder) : router_.arena().copy_of(payload);
  } else {
    if (payload.data() != message.data) copy_out(message, payload, holder);
    message.data += payload.size();
  }
  message.left -= payload.size();
  front_received_ += payload.size();
  ++transfers.moves;
  if (message.left == 0) {
    incoming_.pop();
    front_received_ = 0;
    peer_.drop_interest();
    transfers.finish_one(transfers.receiving);
  }
  account_for(data_cost(payload.size()));
  return true;
}

}  // namespace sennit
