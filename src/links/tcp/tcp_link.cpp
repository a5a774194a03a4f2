#include "links/tcp/tcp_link.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

namespace sennit {
namespace {

// Copying this much costs about a tenth of the system call that it may save.
constexpr std::size_t kLargestGathered = 8 << 10;
constexpr std::size_t kMostBacklog = 64 << 10;

// Enough for the message of a short call, and its header, to arrive in one read.
constexpr std::size_t kBufferSize = 33 << 10;

// Keeps a link of 100 Gbit/s full over a round trip of half a millisecond.
constexpr std::size_t kDepth = std::size_t{7} << 20;

iovec span_of(ConstBytes bytes) {
  return {const_cast<std::byte*>(bytes.data()), bytes.size()};  // NOLINT: iovec serves both ways
}

bool should_retry(int error) { return error == EAGAIN || error == EINTR; }

}  // namespace

TcpLink::TcpLink(Switchboard& board, std::shared_ptr<Peer> peer, Descriptor socket,
                 std::string description)
    : Link(board, std::move(peer), {.frame_size = kMaxPayload, .depth = kDepth, .looks = 64}),
      socket_(std::move(socket)),
      description_(std::move(description)),
      buffer_(kBufferSize) {}

void TcpLink::append(ConstBytes bytes) {
  backlog_.insert(backlog_.end(), bytes.begin(), bytes.end());
}

bool TcpLink::send(const Frame& frame, const std::byte* payload, const Parcel* /*holder*/) {
  const bool gather = frame.length <= kLargestGathered;
  if (!full_ && backlog().size() >= kMostBacklog) write_backlog();
  if (write_failed_ || (full_ && (!gather || backlog().size() >= kMostBacklog))) return false;
  append(std::as_bytes(std::span(&frame, 1)));
  const ConstBytes bytes{payload, frame.length};
  if (gather) {
    append(bytes);
    board().engine().flush_soon(*this);
  } else {
    // What the kernel does not take is copied, so that no call waits on a half-sent frame. That
    // happens only when the network or the receiver is the limit, and this core has time to spare.
    append(bytes.subspan(write(bytes)));
  }
  return true;
}

// Writes the backlog and then `payload`. Returns how much of `payload` is dealt with.
std::size_t TcpLink::write(ConstBytes payload) {
  const std::size_t queued = backlog().size();
  std::array parts{span_of(backlog()), span_of(payload)};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  ssize_t result = payload.empty() ? ::send(socket_.get(), backlog().data(), queued, MSG_NOSIGNAL)
                                   : sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
  if (result < 0) {
    // What the peer sent before it went can still be read, and the end of that closes the link.
    write_failed_ = !should_retry(errno);
    readable_ |= write_failed_;
    result = write_failed_ ? static_cast<ssize_t>(queued + payload.size()) : 0;
  }
  const auto count = static_cast<std::size_t>(result);
  full_ = count < queued + payload.size();
  if (full_) board().engine().note_backlog();
  written_ += std::min(count, queued);
  if (written_ > backlog_.size() / 2) {
    backlog_.erase(backlog_.begin(), backlog_.begin() + static_cast<std::ptrdiff_t>(written_));
    written_ = 0;
  }
  return count - std::min(count, queued);
}

bool TcpLink::write_backlog() {
  const std::size_t before = backlog().size();
  if (before > 0) write({});
  return backlog().size() < before;
}

bool TcpLink::poll() {
  if (peer().closed) return false;
  bool moved = write_backlog();
  if (!peer().senders.empty()) moved |= peer().resume_sender();
  if (parse()) return true;
  // A read is a system call, which a call that uses only shared memory must not pay for.
  if (!readable_ && peer().interest == 0 && board().listeners == 0) return moved;
  if (!read()) return moved;
  if (!peer().closed) parse();
  return true;
}

const Link::Front* TcpLink::peek() {
  for (bool has_read = false; !peer().closed; has_read = true) {
    front_.payload = nullptr;
    readable_ |= frame_.has_value();
    if (frame_) return &front_;
    if (buffered().size() >= sizeof(Frame)) {
      std::memcpy(&front_.frame, buffered().data(), sizeof(Frame));
      const std::size_t size = sizeof(Frame) + front_.frame.length;
      if (size <= buffered().size()) front_.payload = buffered().data() + sizeof(Frame);
      if (size <= buffered().size() || size > buffer_.size()) return &front_;
    }
    if (has_read || !read()) break;
  }
  return nullptr;
}

Frame TcpLink::pop() {
  start_ += sizeof(Frame) + front_.frame.length;
  return front_.frame;
}

// Delivers one frame, if all of it has been read. Only one, so that its call can post the receive
// for the next before that frame's destination is chosen.
bool TcpLink::parse() {
  if (!frame_) {
    if (buffered().size() < sizeof(Frame)) return false;
    Frame frame{};
    std::memcpy(&frame, buffered().data(), sizeof frame);
    if (!frame.is_well_formed()) throw_malformed("a malformed frame");
    start_ += sizeof frame;
    const Bytes payload = buffered();
    if (payload.size() >= frame.length) {
      start_ += frame.length;
      Parcel none;
      board().deliver(peer(), frame, payload.data(), none);
      return true;
    }
    frame_ = frame;
    copy_bytes(target(frame), payload.data(), payload.size());
    received_ = payload.size();
    start_ = end_;
  }
  if (!frame_ || received_ < frame_->length) return false;
  const Frame frame = *frame_;
  frame_.reset();
  const std::byte* payload = target(frame);
  Parcel parcel = std::move(parcel_);
  board().deliver(peer(), frame, payload, parcel);
  return true;
}

// If the receive is cancelled midway, the rest goes to a Parcel that its channel will drop.
std::byte* TcpLink::target(const Frame& frame) {
  if (!parcel_) {
    if (std::byte* destination = board().destination(peer(), frame)) return destination;
    parcel_ = board().arena().lease(frame.length);
  }
  return parcel_.data();
}

bool TcpLink::read() {
  std::memmove(buffer_.data(), buffered().data(), buffered().size());
  end_ -= std::exchange(start_, 0);
  Bytes rest;
  if (const std::optional<Frame> frame = frame_) {
    rest = Bytes(target(*frame), frame->length).subspan(received_);
  }
  // After a long payload another probably follows, and only its header is wanted in the buffer.
  const Bytes room = std::span(buffer_).subspan(end_, frame_ ? sizeof(Frame) : std::dynamic_extent);
  std::array parts{span_of(rest), span_of(room)};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  const ssize_t result = frame_ ? recvmsg(socket_.get(), &message, 0)
                                : recv(socket_.get(), room.data(), room.size(), 0);
  if (result < 0 && should_retry(errno)) return readable_ = false;
  if (result <= 0) {
    fail(result == 0 ? "it closed the link" : errno_text(errno));
    return true;
  }
  const auto count = static_cast<std::size_t>(result);
  received_ += std::min(count, rest.size());
  end_ += count - std::min(count, rest.size());
  if (count < rest.size() + room.size()) readable_ = false;
  return true;
}

bool TcpLink::has_backlog() const {
  return !peer().closed && !write_failed_ && (!backlog().empty() || !peer().senders.empty());
}

void TcpLink::prepare_to_sleep() {
  if (peer().closed) return;
  if (const bool wanted = has_backlog(); wanted != watching_for_room_) {
    board().engine().watch_for_room(socket_.get(), wanted);
    watching_for_room_ = wanted;
  }
}

bool TcpLink::has_delivered() const {
  if (peer().closed || write_failed_) return true;
  // Closing a socket that has unread data resets it, and drops what is not yet acknowledged.
  int unacknowledged = 0;
  ioctl(socket_.get(), SIOCOUTQ, &unacknowledged);
  return backlog().empty() && unacknowledged == 0;
}

void TcpLink::fail(const std::string& reason) {
  board().engine().ignore(socket_.get());
  socket_.close();
  backlog_.clear();
  written_ = 0;
  parcel_ = {};
  board().detach(*this, reason);
}

}  // namespace sennit
