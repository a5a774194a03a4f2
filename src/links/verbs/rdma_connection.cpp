#include "links/verbs/rdma_connection.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/signals.hpp"

namespace sennit::verbs {
namespace {

using network::Fault;
using network::Header;
using network::HeldBytes;

constexpr std::size_t kRecordAlignment = 64;
// A record that starts before this offset runs on beyond it, so none is ever split.
constexpr std::size_t kRingLength = Fabric::kRingBytes - RdmaConnection::kLargestInRing - 4096;
constexpr std::size_t kCreditStep = 16 << 10;
// The receiver may hold back its last record and a step, and the longest record must still fit.
static_assert(kRingLength > 2 * (RdmaConnection::kLargestInRing + kRecordAlignment) + kCreditStep);

// An adapter that has failed as a whole completes nothing, not even with an error.
constexpr Duration kLongestStall = 3s;

constexpr std::size_t kMostArrivals = 16;
// While frames wait for room, short ones still queue up to this number.
constexpr std::size_t kMostWaiting = 64;

// An immediate is the low bits of a position, and says which kind it is.
constexpr std::uint32_t kIsCredit = 1U << 31;
// The ids of requests. That of a write of records is the position at which they end.
constexpr std::uint64_t kReadId = UINT64_MAX;
constexpr std::uint64_t kCreditId = UINT64_MAX - 1;

// A switch may carry shorter packets than the ports do, so both a write and a read need full ones.
constexpr std::array<std::size_t, 2> kTrialLengths{16 << 10, 128 << 10};

bool is_lent(const Header& header) { return header.frame.length > RdmaConnection::kLargestInRing; }

std::size_t record_size(const Header& header) {
  const std::size_t size =
      sizeof header + (is_lent(header) ? sizeof(RemoteMemory) : header.frame.length);
  return (size + kRecordAlignment - 1) / kRecordAlignment * kRecordAlignment;
}

}  // namespace

RdmaConnection::RdmaConnection(std::shared_ptr<Fabric> fabric, const Port& port, std::uint64_t id)
    : Connection(id, false),
      fabric_(std::move(fabric)),
      ticket_(fabric_->admit()),
      adapter_(fabric_->open(port)),
      history_(std::make_shared<History>()),
      rings_(map_private(2 * Fabric::kRingBytes)),
      rings_registration_(fabric_->pin(*adapter_, {rings_.get(), 2 * Fabric::kRingBytes},
                                       kLocalWrite | kRemoteWrite)),
      pair_(*adapter_, port, fabric_->options()) {
  history_->id = id;
  history_->port = port.name();
}

RdmaConnection::~RdmaConnection() {
  if (connector_.joinable()) connector_.join();
  history_->is_own_fault |= fault && !history_->fault;
  end(fault.value_or(Fault{Fault::Kind::replaced}).kind, {});
}

Endpoint RdmaConnection::endpoint() const {
  return {pair_.address(),
          {reinterpret_cast<std::uintptr_t>(rings_.get()), rings_registration_->rkey}};
}

void RdmaConnection::start_connecting(const Endpoint& other, bool is_last) {
  history_->remote = concat(printable(other.pair.port), " (", other.pair.gid.text(), ')');
  other_ring_ = other.ring;
  is_last_ = is_last;
  auto task =
      std::make_shared<std::packaged_task<void()>>([this, other] { pair_.connect(other.pair); });
  connected_ = task->get_future();
  connector_ = start_thread("sennit-rdma", [task] { (*task)(); });
}

bool RdmaConnection::finish_connecting() {
  if (is_connecting()) return false;
  connector_.join();
  connected_.get();
  if (is_last_) start_trial();
  return true;
}

std::string RdmaConnection::describe() const {
  return concat("RDMA from ", history_->port, " to ", history_->remote);
}

// The trial is padding, which the other end's session checks and drops.
void RdmaConnection::start_trial() {
  for (const std::size_t length : kTrialLengths) {
    const BlockRef noise = fabric_->arena().lease(length);
    for (std::size_t at = 0; at < length; at += sizeof id) {
      const std::uint64_t word = mix(id, at);
      std::memcpy(noise.data() + at, &word, sizeof word);
    }
    Header padding{.payload_sum = crc32c(noise.bytes())};
    padding.frame.length = static_cast<std::uint32_t>(length);
    reserve(length);
    trial_end_ = append(padding, {noise.bytes(), noise});
  }
}

// What has arrived may be all that is left of a process that has ended, so it is still read.
void RdmaConnection::end(Fault::Kind kind, std::string reason) noexcept {
  if (history_->fault) return;
  pair_.stop();
  history_->fault = kind;
  history_->reason = std::move(reason);
}

void RdmaConnection::end_for(const std::exception& error) noexcept try {
  history_->is_own_fault |= !history_->fault;
  end(Fault::Kind::reset, message_of(error));
} catch (const std::bad_alloc&) {
  end(Fault::Kind::reset, {});
}

bool RdmaConnection::check_silence() {
  advance(false);
  const std::optional<std::uint64_t> progress = pair_.progress();
  if (std::exchange(last_progress_, progress) != progress) stalled_since_ = Clock::now();
  if (progress && !is_ending() && Clock::now() - stalled_since_ >= kLongestStall) {
    history_->is_own_fault = true;
    end(Fault::Kind::silent, {});
  }
  return progress.has_value();
}

void RdmaConnection::drop_blocks() {
  give_up(Fault::Kind::replaced);
  outgoing_.clear();
  arrivals_.clear();
  in_ring_ = 0;
}

void RdmaConnection::note_readable() try { pair_.rearm(); } catch (const std::exception& error) {
  end_for(error);
}

bool RdmaConnection::advance(bool sends) noexcept {
  try {
    bool moved = take_completions();
    moved |= take_records();
    if (is_ending()) return moved;
    if (sends) moved |= post_records();
    pair_.post_receives();
    return moved;
  } catch (const std::exception& error) {
    const bool is_news = !is_ending();
    end_for(error);
    return is_news;
  }
}

bool RdmaConnection::take_completions() {
  const std::span<const Completion> completions = pair_.poll();
  for (const Completion& one : completions) {
    history_->is_own_fault |= one.status != kSuccess && !history_->fault;
    if (one.status == kRetriesExceeded) {
      end(Fault::Kind::silent, {});
    } else if (one.status != kSuccess) {
      end(Fault::Kind::reset, library().ibv_wc_status_str(one.status));
    } else if (one.wr_id == QueuePair::kArrival) {
      take_immediate(one.imm_data);
    } else if (one.wr_id == kReadId) {
      ++reads_done_;
    } else if (one.wr_id != kCreditId) {
      landed_ = one.wr_id;
    }
  }
  if (!completions.empty()) retire_delivered();
  return !completions.empty();
}

void RdmaConnection::take_immediate(std::uint32_t immediate) {
  const bool is_credit = (immediate & kIsCredit) != 0;
  RingPosition& position = is_credit ? freed_ : arrived_;
  const RingPosition next = position + ((immediate - position) % kIsCredit);
  if (next > (is_credit ? posted_ : credited_ + kRingLength)) {
    fault = {Fault::Kind::damaged};
    return;
  }
  position = next;
  history_->has_heard = true;
}

// A short payload is delivered when it has landed, and a long one when it has been read and
// checked.
void RdmaConnection::retire_delivered() {
  for (; in_ring_ > 0; --in_ring_) {
    const bool was_lent = is_lent(outgoing_.front().header);
    if (outgoing_.front().ring_end > (was_lent ? freed_ : std::max(freed_, landed_))) break;
    lent_ -= was_lent ? 1 : 0;
    written_ = outgoing_.pop().end;
  }
  check_trials();
}

// The other end's trial ends with the first payload that is read.
void RdmaConnection::check_trials() {
  history_->is_proven = trial_end_ != 0 && written_ >= trial_end_ && reads_consumed_ > 0;
}

// Only a whole frame draws an acknowledgement by itself. A shorter one would be copied in the end.
bool RdmaConnection::borrows(ConstBytes payload) {
  return payload.size() == kMaxPayload && fabric_->registering_pays(*adapter_, payload);
}

network::Connection::Position RdmaConnection::append(Header header, const HeldBytes& payload) {
  seal(header);
  outgoing_.push({header, payload, taken()});
  return history_->bytes_sent = taken();
}

// The other end may be reading a payload that is lent, and only ending the queue pair stops that.
void RdmaConnection::replace(ConstBytes old, const HeldBytes& copy) {
  for (std::size_t index = 0; index < outgoing_.size(); ++index) {
    Outgoing& frame = outgoing_[index];
    const ConstBytes bytes = frame.payload.bytes;
    if (frame.payload.block || bytes.data() != old.data() || bytes.size() != old.size()) continue;
    if (frame.registration) give_up(Fault::Kind::replaced);
    frame.registration.reset();
    frame.payload = copy;
  }
}

bool RdmaConnection::give_back(Position end) {
  for (std::size_t index = 0; index < in_ring_; ++index) {
    if (Outgoing& frame = outgoing_[index]; frame.end == end) {
      frame.registration.reset();
      frame.payload = {};
    }
  }
  return end <= sent_;
}

bool RdmaConnection::has_room_for(std::size_t length) {
  const auto has_many = [this] { return outgoing_.size() - in_ring_ >= kMostWaiting; };
  if (!is_full_ && has_many()) write();
  return !is_ending() && (!is_full_ || (length <= network::kLargestGathered && !has_many()));
}

// Neighbouring records go in one write. Credit comes last, so that a sender whose payload it frees
// has had the session's acknowledgement too, and makes no copy to keep.
bool RdmaConnection::post_records() {
  if (trial_end_ == 0 && history_->has_heard) start_trial();
  const std::pair before(posted_, credited_);
  for (; in_ring_ < outgoing_.size() && pair_.has_room(); ++in_ring_) {
    Outgoing& frame = outgoing_[in_ring_];
    const RingPosition end = filled_ + record_size(frame.header);
    const bool lends = is_lent(frame.header);
    // The adapter may fetch a write's bytes again until it has completed.
    if (end > std::min(freed_, landed_) + kRingLength || (lends && lent_ >= fabric_->depth()))
      break;
    std::byte* record = rings_.get() + Fabric::kRingBytes + (filled_ % kRingLength);
    std::memcpy(record, &frame.header, sizeof frame.header);
    if (lends) {
      const RemoteMemory place = lend(frame);
      std::memcpy(record + sizeof frame.header, &place, sizeof place);
    } else {
      copy_bytes(record + sizeof frame.header, frame.payload.bytes.data(),
                 frame.payload.bytes.size());
      frame.payload = {};
    }
    filled_ = frame.ring_end = end;
    sent_ = frame.end;
    if (filled_ / kRingLength > posted_ / kRingLength) post_filled();
  }
  post_filled();
  if (owes_credit() && pair_.has_room()) {
    pair_.write(kCreditId, {}, *rings_registration_, other_ring_,
                kIsCredit | static_cast<std::uint32_t>(consumed_ % kIsCredit));
    credited_ = consumed_;
    is_credit_urgent_ = false;
  }
  is_full_ = in_ring_ < outgoing_.size() || owes_credit();
  return before != std::pair(posted_, credited_);
}

void RdmaConnection::post_filled() {
  if (posted_ == filled_) return;
  const std::size_t offset = posted_ % kRingLength;
  pair_.write(filled_, {rings_.get() + Fabric::kRingBytes + offset, filled_ - posted_},
              *rings_registration_, {other_ring_.address + offset, other_ring_.key},
              static_cast<std::uint32_t>(filled_ % kIsCredit));
  posted_ = filled_;
}

// Memory that is not the arena's is never registered for longer than its frame is held.
RemoteMemory RdmaConnection::lend(Outgoing& frame) {
  HeldBytes& payload = frame.payload;
  Arena& arena = fabric_->arena();
  if (!payload.block.is_from(arena)) {
    if (!payload.block || borrows(payload.bytes)) {
      frame.registration = adapter_->try_register(payload.bytes, kRemoteRead);
    }
    if (!frame.registration) {
      const BlockRef copy = arena.copy_of(payload.bytes);
      payload = {copy.bytes(), copy};
    }
  }
  if (!frame.registration) frame.registration = fabric_->pin(*adapter_, payload.block);
  ++lent_;
  return {reinterpret_cast<std::uintptr_t>(payload.bytes.data()), frame.registration->rkey};
}

bool RdmaConnection::owes_credit() const {
  return is_credit_urgent_ || consumed_ - credited_ >= kCreditStep;
}

// Checks the headers that have arrived, and starts to read the long payloads.
bool RdmaConnection::take_records() {
  const RingPosition before = scanned_;
  while (scanned_ < arrived_ && arrivals_.size() < kMostArrivals && !fault) {
    const std::byte* record = rings_.get() + (scanned_ % kRingLength);
    Arrival next{.header = {}, .start = scanned_};
    std::memcpy(&next.header, record, sizeof next.header);
    const bool must_read = is_lent(next.header);
    const bool may_read = !is_ending() && pair_.has_room() &&
                          std::cmp_less(reads_posted_ - reads_consumed_, fabric_->depth());
    if ((must_read && !may_read) || !verify(next.header)) break;
    if (!next.header.frame.is_well_formed() || scanned_ + record_size(next.header) > arrived_) {
      fault = {Fault::Kind::damaged};
      break;
    }
    arrivals_.make_room();
    if (must_read) {
      RemoteMemory place;
      std::memcpy(&place, record + sizeof next.header, sizeof place);
      next.block = fabric_->arena().lease(next.header.frame.length);
      next.registration = fabric_->pin(*adapter_, next.block);
      pair_.read(kReadId, next.block.bytes(), *next.registration, place);
      ++reads_posted_;
    }
    scanned_ += record_size(next.header);
    arrivals_.push(std::move(next));
  }
  return scanned_ != before;
}

bool RdmaConnection::read(std::byte* /*payload*/) {
  const bool had_ended = is_ending();
  if (advance(false)) return true;
  if (had_ended && next_header() == nullptr && !fault) {
    fault = {history_->fault.value_or(Fault::Kind::reset)};
  }
  return fault.has_value();
}

const Header* RdmaConnection::next_header() {
  if (arrivals_.empty()) return nullptr;
  const Arrival& next = arrivals_.front();
  return !next.block || reads_done_ > reads_consumed_ ? &next.header : nullptr;
}

const std::byte* RdmaConnection::buffered_payload() {
  const Arrival& next = arrivals_.front();
  const std::byte* payload =
      next.block ? next.block.data() : rings_.get() + (next.start % kRingLength) + sizeof(Header);
  if (crc32c({payload, next.header.frame.length}) == next.header.payload_sum) return payload;
  fault = {Fault::Kind::damaged};
  return nullptr;
}

// A payload in the ring is still to be used, so its own record is not yet counted as consumed.
BlockRef RdmaConnection::skip_buffered() {
  Arrival next = arrivals_.pop();
  consumed_ = next.start;
  if (next.block) {
    consumed_ += record_size(next.header);
    ++reads_consumed_;
    is_credit_urgent_ = true;
    check_trials();
  }
  return std::move(next.block);
}

}  // namespace sennit::verbs
