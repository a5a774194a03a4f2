// How a session sends frames, keeps them, and learns that they have arrived.
#include <algorithm>

#include "links/network/session.hpp"

namespace sennit::network {
namespace {

// An acknowledgement goes alone once this much is owed. The sender can then release a long
// payload without copying it, while the system call is a few per cent of the bytes' own cost.
constexpr std::size_t kMostUntoldCost = kMaxPayload;
constexpr Number kMostUntoldFrames = 256;
// A sender that keeps more than this looks for acknowledgements before each long frame.
constexpr std::size_t kKeptBeforeLooking = 2 * kMaxPayload;

constexpr Duration kSettlingPatience = 1s;

}  // namespace

Sent Session::send(const Frame& frame, const Payload& payload) {
  if (primary_ == nullptr || has_lost_frames_) return Sent::no_room;
  // An inline call may have ended a connection's trial, and such calls never reach transmit().
  if (connections_.size() > sockets_.size()) choose_rdma_lead();
  const bool is_long = frame.length >= kLongFrame;
  if (kept_cost_ + cost_of(frame) > kWindow) return Sent::no_room;
  if (is_long && kept_cost_ >= kKeptBeforeLooking && !has_looked_) {
    is_look_due_ = true;
    return Sent::no_room;
  }
  // Among several connections, frames queue beyond the sockets' buffers. A slow connection can be
  // given its share in time only if the frames of the fast ones are known.
  Connection& connection = connection_for(frame.length);
  if (!is_striped(frame.length) && !connection.has_room_for(frame.length)) {
    owner_.on_output(true);
    return Sent::no_room;
  }

  Kept kept{.frame = frame, .payload = {{payload.data, frame.length}, {}}};
  kept_.make_room();
  connection.reserve(frame.length);
  if (payload.block != nullptr && frame.length > kLargestGathered)
    kept.payload.block = *payload.block;
  if (kept.payload.block ||
      (is_long && payload.may_borrow && connection.borrows(kept.payload.bytes))) {
    kept.payload_sum = crc32c(kept.payload.bytes);
  } else {
    copy_payload(kept);
  }
  const Sent result = kept.is_borrowed() ? Sent::borrowed : Sent::copied;
  // Nothing throws from here on, so no frame is ever half taken.
  if (frame.kind == static_cast<unsigned>(FrameKind::data)) {
    const bool is_tail = std::exchange(sent_long_frame_, is_long) && delivered_ < sent();
    kept.needs_tcp_ack = is_long || is_tail;
  }
  put_on(connection, kept, sent() + 1);
  kept_cost_ += cost_of(frame);
  kept_.push(std::move(kept));
  if (frame.length > kLargestGathered) {
    write(connection);
  } else {
    owner_.on_output(false);
  }
  if (!is_long) return result;
  has_looked_ = false;
  const bool carried_bulk = carries_bulk();
  long_bytes_ += frame.length;
  if (carries_bulk() != carried_bulk) on_change();
  return result;
}

// The sum is taken afresh. A call may overwrite a payload that it knows to have arrived, before the
// acknowledgement has. If that frame is sent again it is dropped, but must not seem damaged.
void Session::copy_payload(Kept& kept) {
  const BlockRef block = owner_.lease(kept.frame.length);
  kept.payload_sum = copy_with_crc32c(block.data(), kept.payload.bytes);
  const HeldBytes old = std::exchange(kept.payload, {block.bytes(), block});
  if (kept.carrier != nullptr) kept.carrier->replace(old.bytes, kept.payload);
}

void Session::stop_borrowing(Number number) {
  if (number <= acknowledged_) return;
  if (Kept& kept = kept_[number - acknowledged_ - 1]; kept.is_borrowed()) copy_payload(kept);
}

// Returns true if the payload of kept_[index] was borrowed.
bool Session::release(std::size_t index) {
  if (!kept_[index].is_borrowed()) return false;
  copy_payload(kept_[index]);
  owner_.released(acknowledged_ + 1 + index);
  return true;
}

bool Session::release_newest() {
  for (std::size_t index = kept_.size(); index-- > 0;) {
    if (release(index)) return true;
  }
  return false;
}

Header Session::header_for(const Frame& frame, Number number, std::uint32_t payload_sum) {
  told_ = received_;
  untold_ = 0;
  return {.frame = frame, .number = number, .acknowledged = received_, .payload_sum = payload_sum};
}

void Session::put_on(Connection& connection, Kept& kept, Number number) {
  kept.carrier = &connection;
  kept.end = connection.append(header_for(kept.frame, number, kept.payload_sum), kept.payload);
  if (kept.frame.length >= kLongFrame) connection.long_end = kept.end;
}

void Session::resend() {
  for (std::size_t index = 0; index < kept_.size(); ++index) {
    Kept& kept = kept_[index];
    if (kept.carrier != nullptr) continue;
    release(index);
    Connection& connection = connection_for(kept.frame.length);
    connection.reserve(kept.frame.length);
    put_on(connection, kept, acknowledged_ + 1 + index);
  }
  delivered_ = acknowledged_;
  waiting_since_ = Clock::now();
  has_lost_frames_ = false;
}

bool Session::owes_acknowledgement() const {
  return untold_ >= kMostUntoldCost || received_ - told_ >= kMostUntoldFrames ||
         (told_ < wanted_ && wanted_ <= received_);
}

void Session::acknowledge_if_due() {
  if (primary_ == nullptr || !(must_ask_ || owes_acknowledgement())) return;
  if (!lead()->has_room_for(0)) return;
  lead()->reserve(0);
  Frame request{};
  if (std::exchange(must_ask_, false)) request.label = settling_;
  lead()->append(header_for(request, 0, 0), {});
}

void Session::send_note(std::string_view note) {
  if (primary_ == nullptr) return;
  note = note.substr(0, kLargestGathered);
  const ConstBytes bytes = std::as_bytes(std::span(note));
  Frame frame{};
  frame.group_handle = Header::kNote;
  frame.length = static_cast<std::uint32_t>(bytes.size());
  primary_->reserve(bytes.size());
  primary_->append(header_for(frame, 0, crc32c(bytes)), {bytes, {}});
  owner_.on_output(false);
}

// The reset of a dropped connection may be lost. If this host had acknowledged all its bytes, the
// other end would then have no reason to send their frames again. Earlier ids are repeated, since
// word of them may have been on the connection that was dropped last.
void Session::tell_of_given_up() {
  for (const std::uint64_t connection_id : given_up_) {
    if (connection_id == 0) break;
    Frame notice{};
    notice.group_handle = Header::kGivenUp;
    notice.label = connection_id;
    primary_->reserve(0);
    primary_->append(header_for(notice, 0, 0), {});
  }
  must_tell_of_given_up_ = false;
}

bool Session::write(Connection& connection) {
  const bool moved = connection.write();
  if (connection.is_blocked()) owner_.on_output(true);
  return moved;
}

bool Session::flush() noexcept {
  try {
    acknowledge_if_due();
  } catch (const std::bad_alloc&) {
    owner_.on_output(true);  // transmit() tries again, and may throw
  }
  bool moved = false;
  for (const auto& connection : connections_) moved |= write(*connection);
  return moved;
}

bool Session::transmit() {
  if (has_lost_frames_ && primary_ != nullptr) [[unlikely]] {
    resend();
  }
  if (must_tell_of_given_up_) [[unlikely]] {
    tell_of_given_up();
  }
  acknowledge_if_due();
  bool moved = false;
  for (const auto& connection : connections_) {
    moved |= connection->write();
    connection->check_writes();
    if (!connection->is_socket && connection->is_blocked()) owner_.on_output(true);
    if (connection->meter.is_busy()) measure(*connection);
  }
  if (connections_.size() > sockets_.size()) choose_rdma_lead();
  return moved;
}

bool Session::has_backlog() const {
  if (primary_ == nullptr) return is_draining();
  if (has_lost_frames_ || must_tell_of_given_up_) return true;
  return std::ranges::any_of(connections_, [](const auto& connection) {
    return connection->has_backlog() || connection->is_blocked();
  });
}

bool Session::has_unwritten_frames() const {
  if (connections_.size() == sockets_.size() && !has_backlog()) return false;
  for (std::size_t index = kept_.size(); index-- > 0;) {
    const Kept& kept = kept_[index];
    if (kept.carrier == nullptr || kept.end > kept.carrier->written()) return true;
  }
  return false;
}

void Session::note_acknowledged(Number number) {
  if (number > sent()) throw_malformed("an acknowledgement of a frame that was never sent");
  while (acknowledged_ < number) {
    const bool was_borrowed = kept_.front().is_borrowed();
    if (const Kept& kept = kept_.front();
        was_borrowed && kept.carrier != nullptr && !kept.carrier->give_back(kept.end)) {
      throw_malformed("an acknowledgement of a frame that was never sent");
    }
    kept_cost_ -= cost_of(kept_.pop().frame);
    ++acknowledged_;
    if (was_borrowed) owner_.released(acknowledged_);
  }
  delivered_ = std::max(delivered_, acknowledged_);
}

// The kernel goes on sending after the process has ended, but only until something from the peer,
// such as credit, is found unread: then it resets the connection and drops what it holds. So a
// frame counts as delivered only once it has left this host. A long frame is likely both to lose a
// packet and to draw an answer, so the peer's kernel must also have acknowledged it. The same holds
// for the data frame after a long one, which is usually the tail of the same message.
Number Session::delivered() {
  std::pair<const Connection*, bool> asked{};
  Connection::Position position = 0;
  Connection::Position missing = kWindow;  // of the first frame that is not delivered
  for (; delivered_ < sent(); ++delivered_) {
    const Kept& kept = kept_[delivered_ - acknowledged_];
    if (kept.carrier == nullptr) {
      if (kept.end != 0) break;
      continue;
    }
    const std::pair question(kept.carrier, kept.needs_tcp_ack);
    if (asked.first != question.first || asked.second != question.second) {
      position = kept.carrier->delivered(question.second);
      asked = question;
    }
    if (position >= kept.end) continue;
    missing = std::min<Connection::Position>(kept.end - position, kWindow);
    break;
  }
  // Sending a frame again is no progress until it gets further than before.
  progress_ = std::max(progress_, (delivered_ + 1) * kWindow - missing);
  return delivered_;
}

void Session::settle() {
  wanted_ = std::max(wanted_, received_);
  if (acknowledged_ >= settling_) waiting_since_ = Clock::now();
  must_ask_ |= settling_ < sent() && acknowledged_ < sent();
  settling_ = sent();
  flush();
}

bool Session::is_settled() const {
  if (acknowledged_ >= settling_) return true;
  const auto has_arrived = [](const auto& connection) {
    return connection->acknowledged() == connection->taken();
  };
  return is_sound() && !must_ask_ && !has_lost_frames_ &&
         Clock::now() - waiting_since_ > kSettlingPatience &&
         std::ranges::all_of(connections_, has_arrived);
}

}  // namespace sennit::network
