// How a session reads its connections, and puts their frames in order.
#include <algorithm>

#include "links/network/session.hpp"

namespace sennit::network {
namespace {

// While input is awaited, the connection that last had some is read every time, and one of the
// others once in this many times.
constexpr std::size_t kReadsPerOther = 4;
// Reading a socket takes a system call, which would delay the frames that come by RDMA.
constexpr std::size_t kReadsPerSocketBesideRdma = 64;
constexpr std::size_t kMostNotes = 8;

}  // namespace

void Session::note_readable() {
  for (const auto& connection : connections_) connection->note_readable();
}

bool Session::receive(bool is_awaited) {
  is_awaited |= std::exchange(is_look_due_, false) || kept_cost_ > kWindow / 2;
  has_looked_ = true;
  if (parse_any() || remove_failed()) return true;
  if (read_any(is_awaited)) {
    if (!parse_any()) remove_failed();
    return true;
  }
  // A frame that is early costs a copy, so it is taken only when no other has anything to read.
  return std::ranges::any_of(connections_, [this](auto& one) { return parse(*one, true); });
}

bool Session::parse_any() {
  if (!early_.empty() && early_.begin()->first == received_ + 1) [[unlikely]] {
    Early next = std::move(early_.extract(early_.begin()).mapped());
    early_cost_ -= cost_of(next.frame);
    count_received(next.frame);
    owner_.received(next.frame, next.payload.data(), next.payload);
    return true;
  }
  return std::ranges::any_of(connections_, [this](auto& one) { return parse(*one, false); });
}

// Returns true if it has consumed a header or a payload.
bool Session::parse(Connection& connection, bool takes_early) {
  if (connection.fault) return false;
  if (const std::optional<Header> header = connection.finish_payload()) {
    hasten_tcp_ack(connection, header->frame);
    const std::byte* payload = target(connection, *header);
    BlockRef block = std::move(connection.block);
    accept(*header, payload, block);
    return true;
  }
  const Header* next = connection.next_header();
  if (next == nullptr) return false;
  const Header header = *next;
  note_header(header);
  if (const std::byte* payload = connection.buffered_payload()) {
    BlockRef block = skip(connection, header.frame);
    accept(header, payload, block);
    return true;
  }
  if (connection.fault || (header.number > received_ + 1 && !takes_early)) return false;
  connection.take_header(target(connection, header));
  return true;
}

BlockRef Session::skip(Connection& connection, const Frame& frame) {
  BlockRef block = connection.skip_buffered();
  hasten_tcp_ack(connection, frame);
  if (!connection.is_socket && connection.has_backlog()) owner_.on_output(false);
  return block;
}

// It does no harm to note a header twice.
void Session::note_header(const Header& header) {
  if (!header.frame.is_well_formed()) throw_malformed("a malformed frame");
  if (!confirmed_at_) [[unlikely]] {
    confirmed_at_ = Clock::now();
  }
  note_acknowledged(header.acknowledged);
  if (header.number != 0 || header.frame.label == 0) return;
  if (header.frame.group_handle == Header::kGivenUp) return give_up(header.frame.label);
  wanted_ = std::max(wanted_, header.frame.label);
  if (owes_acknowledgement()) owner_.on_output(false);
}

// Returns where a payload is read to: its receive's buffer, or else a block. Two connections may
// bring the same frame, and one's copy may be damaged, so only one ever writes to that buffer. If
// the receive is cancelled midway, or the other copy comes first, the rest goes to a block, and the
// frame is dropped.
std::byte* Session::target(Connection& connection, const Header& header) {
  if (connection.block) return connection.block.data();
  if (header.number == received_ + 1 && (direct_ == nullptr || direct_ == &connection)) {
    if (std::byte* destination = owner_.destination(header.frame)) {
      direct_ = &connection;
      return destination;
    }
  }
  connection.block = owner_.lease(header.frame.length);
  return connection.block.data();
}

void Session::accept(const Header& header, const std::byte* payload, BlockRef& block) {
  const Frame& frame = header.frame;
  if (header.number == 0 && frame.group_handle == Header::kNote) [[unlikely]] {
    if (frame.length > kLargestGathered || notes_.size() >= kMostNotes) return;
    notes_.emplace_back(reinterpret_cast<const char*>(payload), frame.length);
    return on_change();
  }
  if (header.number <= received_ || early_.contains(header.number)) return;
  if (header.number == received_ + 1) {
    count_received(frame);
    return owner_.received(frame, payload, block);
  }
  if (early_cost_ + cost_of(frame) > kWindow) throw_malformed("a frame beyond its window");
  if (!block) {
    block = owner_.lease(frame.length);
    copy_bytes(block.data(), payload, frame.length);
  }
  early_.emplace(header.number, Early{frame, std::move(block)});
  early_cost_ += cost_of(frame);
}

void Session::count_received(const Frame& frame) {
  ++received_;
  received_bytes_ += frame.length;
  direct_ = nullptr;
  untold_ += cost_of(frame);
  if (owes_acknowledgement()) owner_.on_output(false);
}

// A long frame, and the data frame after one, count as delivered only once they are acknowledged.
void Session::hasten_tcp_ack(Connection& connection, const Frame& frame) {
  if (frame.kind != static_cast<unsigned>(FrameKind::data) || frame.length == 0) return;
  const bool is_tail = std::exchange(received_long_frame_, frame.length >= kLongFrame);
  if (received_long_frame_ || is_tail) connection.hasten_acknowledgement();
}

bool Session::read(Connection& connection) {
  const std::optional<Header>& arriving = connection.arriving();
  if (!connection.read(arriving ? target(connection, *arriving) : nullptr)) return false;
  if (!connection.is_socket && connection.is_blocked()) owner_.on_output(true);
  recent_ = &connection;
  return true;
}

// Starts with another connection each time, so that none is starved.
bool Session::read_any(bool is_awaited) {
  const std::size_t count = connections_.size();
  const auto is_parked = [](const auto& one) { return one->next_header() != nullptr; };
  const bool has_gap = !early_.empty() || std::ranges::any_of(connections_, is_parked);
  const std::size_t period = rdma_lead_ != nullptr ? kReadsPerSocketBesideRdma : kReadsPerOther;
  const bool reads_other = ++reads_ % period == 0;
  if (direct_ != nullptr && count > 1 && !reads_other && read(*direct_)) return true;
  for (std::size_t turn = 0; turn < count; ++turn) {
    const auto& connection = connections_[(reads_ / period + turn) % count];
    if (is_parked(connection) || connection->fault) continue;
    const bool is_likely = count == 1 || has_gap || connection.get() == recent_ ||
                           connection->arriving() || (turn == 0 && reads_other);
    if ((connection->may_have_input || (is_awaited && is_likely)) && read(*connection)) return true;
  }
  return false;
}

const Link::Front* Session::peek() {
  front_.payload = nullptr;
  if (!early_.empty()) return &front_;
  for (bool has_read = false;; has_read = true) {
    Connection* partial = nullptr;  // has the next frame's header, and part of its payload
    for (const auto& connection : connections_) {
      const Header* header = connection->next_header();
      if (connection->arriving()) connection->may_have_input = true;
      if (connection->arriving() || connection->fault) return &front_;
      if (header == nullptr) continue;
      front_.frame = header->frame;
      const bool is_next = header->number == received_ + 1 && header->acknowledged <= sent();
      if (!is_next || !connection->fits_buffer(*header)) return &front_;
      recent_ = connection.get();
      front_.payload = connection->buffered_payload();
      if (front_.payload != nullptr || connection->fault) return &front_;
      partial = connection.get();
    }
    if (has_read || !(partial != nullptr ? read(*partial) : read_any(true))) return nullptr;
  }
}

Frame Session::pop() {
  note_header(*recent_->next_header());
  skip(*recent_, front_.frame);
  count_received(front_.frame);
  return front_.frame;
}

}  // namespace sennit::network
