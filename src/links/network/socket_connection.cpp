#include "links/network/socket_connection.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cstring>

#include "base/limits.hpp"
#include "net/socket.hpp"

namespace sennit::network {
namespace {

// Gathered frames are written once they reach this size, and no more are taken until they fit.
constexpr std::size_t kMostGathered = 64 << 10;

// The read buffer is large enough for a short call's message, and its header, to arrive in one
// read.
constexpr std::size_t kBufferSize = 33 << 10;

// For how long the kernel may lack memory for a write before the connection gives up.
constexpr Duration kShortagePatience = 2s;

// A path is silent once it has owed an answer for this long, in which the kernel tries four times.
// A path with long round trips gets several of those.
constexpr Duration kSilenceLimit = 1500ms;
constexpr int kSilentRoundTrips = 8;

// Firewalls forget idle connections, and a reset can be lost. The kernel's probes mend both, and
// cost this process nothing. It never gives up for their sake alone: the watch decides that.
constexpr int kKeepAliveSeconds = 2;
constexpr int kProbeSeconds = 1;
constexpr int kMostProbes = 127;
constexpr int kProbesThatProve = 3;

bool should_retry(int error) { return error == EAGAIN || error == EINTR || is_shortage(error); }

bool is_from_peer_or_network(int error) {
  return error == EPIPE || error == ECONNRESET || error == ECONNABORTED || error == ENOTCONN ||
         error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH ||
         error == EHOSTDOWN || error == ENETDOWN || error == ECONNREFUSED || error == EBADMSG;
}

tcp_info info_of(int socket) {
  return socket_option<tcp_info>(socket, IPPROTO_TCP, TCP_INFO).value_or(tcp_info{});
}

}  // namespace

std::string describe(const Fault& fault) {
  switch (fault.kind) {
    case Fault::Kind::closed:
      return "it was closed";
    case Fault::Kind::reset:
      return errno_text(fault.error);
    case Fault::Kind::silent:
      return "nothing is acknowledged";
    case Fault::Kind::damaged:
      return "its data was damaged";
    case Fault::Kind::replaced:
      break;
  }
  return "it was replaced";
}

SocketConnection::SocketConnection(Stream connected, std::uint64_t id, const Path& path)
    : Connection(id, true), stream(std::move(connected)), path(path), buffer_(kBufferSize) {
  if (!path.is_tcp()) return;
  set_socket_option(stream.socket(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_socket_option(stream.socket(), IPPROTO_TCP, TCP_KEEPIDLE, kKeepAliveSeconds);
  set_socket_option(stream.socket(), IPPROTO_TCP, TCP_KEEPINTVL, kProbeSeconds);
  set_socket_option(stream.socket(), IPPROTO_TCP, TCP_KEEPCNT, kMostProbes);
  // Within a host there is no congestion to control. Any user may choose Reno, which never paces.
  // If the system's choice is BBR, that makes long transfers a third faster.
  constexpr std::string_view kUnpaced = "reno";
  if (path.is_within_host()) {
    setsockopt(descriptor(), IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(), kUnpaced.size());
  }
}

// The other end's reset has not come through, so the path may be one that swallows packets.
void SocketConnection::give_up(Fault::Kind why) {
  if (!fault) fault = {silence() > 0s ? Fault::Kind::silent : why};
}

Duration SocketConnection::silence() const {
  if (!path.is_tcp()) return {};
  const tcp_info info = info_of(descriptor());
  // With nothing being sent again, the host owes no answer: the connection is idle, or the peer is
  // stopped and its buffer is full. The answer to a first probe may be on its way.
  if (info.tcpi_retransmits == 0 && info.tcpi_probes <= 1) return {};
  return std::chrono::milliseconds(std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv));
}

// The kernel's figure includes any idle time before the answer fell due, so it is bounded by what
// has been seen from here.
//
// Nothing protects the length of a TLS record until all of it has arrived. If the length has been
// altered, the rest may never come, though both hosts answer. That counts as silence too.
bool SocketConnection::check_silence() {
  if (!path.is_tcp()) return false;
  const Instant now = Clock::now();
  const Duration unanswered = silence();
  const Position position = acknowledged();
  const Duration owed = unacknowledged_.observe(unanswered > 0s, position, now);
  const Duration awaited = incomplete_.observe(stream.awaits_rest_of_record(), bytes_read_, now);
  // Probes that went unanswered while the connection was idle are as good as what is seen here.
  const tcp_info info = unanswered + awaited > 0s ? info_of(descriptor()) : tcp_info{};
  const bool is_proven = info.tcpi_probes >= kProbesThatProve;
  const Duration longest = std::max(is_proven ? unanswered : std::min(unanswered, owed), awaited);
  is_silent_ = longest >= kSilenceLimit && longest >= kSilentRoundTrips * (info.tcpi_rtt * 1us);
  return unacknowledged_.since || incomplete_.since || position < taken();
}

// The smoothed round trip includes delayed acknowledgements, so this reads tcpi_min_rtt. The C
// library's tcp_info ends before that field, which is the kernel's 38th word.
Duration SocketConnection::shortest_round_trip() const {
  using Words = std::array<std::uint32_t, 38>;
  const Words info = socket_option<Words>(descriptor(), IPPROTO_TCP, TCP_INFO).value_or(Words());
  return info.back() == UINT32_MAX ? 0us : std::chrono::microseconds(info.back());
}

bool SocketConnection::waits_for_receiver() const {
  return path.is_tcp() && info_of(descriptor()).tcpi_unacked == 0;
}

Duration SocketConnection::Stall::observe(bool is_waiting, std::uint64_t progress, Instant now) {
  if (std::exchange(last_progress, progress) != progress || !is_waiting) since.reset();
  if (is_waiting && !since) since = now;
  return now - since.value_or(now);
}

// A payload of half a frame or less draws no acknowledgement by itself, so it would be copied in
// the end. Doing that while it is summed makes an all_reduce of this size a tenth faster.
bool SocketConnection::borrows(ConstBytes payload) { return payload.size() > kMaxPayload / 2; }

Connection::Position SocketConnection::append(Header header, const HeldBytes& payload) {
  seal(header);
  if (write_error_ != 0) return taken();
  backlog_.append(std::as_bytes(std::span(&header, 1)));
  payload.bytes.size() <= kLargestGathered ? backlog_.append(payload.bytes)
                                           : backlog_.hold(payload);
  return taken();
}

bool SocketConnection::has_room_for(std::size_t length) {
  const auto has_gathered_much = [this] { return backlog_.copied_size() >= kMostGathered; };
  if (!is_full_ && has_gathered_much()) write();
  return write_error_ == 0 && (!is_full_ || (length <= kLargestGathered && !has_gathered_much()));
}

bool SocketConnection::write() noexcept {
  if (!has_backlog()) return false;
  const auto [first, held, last] = backlog_.parts();
  const std::array parts{iovec_of(first), iovec_of(held), iovec_of(last)};
  const ssize_t result = stream.write(std::span(parts).first(held.empty() ? 1 : parts.size()));
  result < 0 ? note_write_error(errno) : short_since_.reset();
  const auto count = static_cast<std::size_t>(std::max<ssize_t>(result, 0));
  written_ += count;
  write_error_ == 0 ? backlog_.consume(count) : backlog_.clear();
  is_full_ = has_backlog();
  return count > 0;
}

// The connection stays open after an error, until what the peer has sent has been read.
void SocketConnection::note_write_error(int error) {
  if (is_shortage(error)) {
    if (!short_since_) short_since_ = Clock::now();
    if (Clock::now() - *short_since_ < kShortagePatience) return;
  } else if (should_retry(error)) {
    return short_since_.reset();
  }
  write_error_ = error;
  may_have_input = true;
}

void SocketConnection::check_writes() const {
  if (write_error_ != 0 && !is_from_peer_or_network(write_error_)) [[unlikely]] {
    throw_system_error("send over TCP", write_error_);
  }
}

Connection::Position SocketConnection::sent() const {
  return written_ - std::min<Position>(stream.count_unsent(), written_);
}

Connection::Position SocketConnection::acknowledged() const {
  return written_ - std::min<Position>(stream.count_unacknowledged(), written_);
}

bool SocketConnection::read(std::byte* payload) {
  std::memmove(buffer_.data(), buffered().data(), buffered().size());
  end_ -= std::exchange(start_, 0);
  const Bytes rest =
      arriving_ ? Bytes(payload, arriving_->frame.length).subspan(arrived_) : Bytes();
  // A long payload is probably followed by another. So only the next header is read into the
  // buffer, and that payload too can go straight to its destination.
  const Bytes room =
      std::span(buffer_).subspan(end_, arriving_ ? sizeof(Header) : std::dynamic_extent);
  const std::array parts{iovec_of(rest), iovec_of(room)};
  const ssize_t result = stream.read(std::span(parts).last(arriving_ ? 2 : 1));
  const int error = result < 0 ? errno : 0;
  if (should_retry(error) && write_error_ == 0) return may_have_input = false;
  if (error == EFAULT) throw_system_error("receive over TCP");
  if (result <= 0) {
    check_writes();
    end_with(error == 0 || should_retry(error) ? write_error_ : error);
    return true;
  }
  const auto count = static_cast<std::size_t>(result);
  const std::size_t of_payload = std::min(count, rest.size());
  if (of_payload > 0) arrived_sum_ = crc32c(rest.first(of_payload), arrived_sum_);
  bytes_read_ += count;
  arrived_ += of_payload;
  end_ += count - of_payload;
  may_have_input = count == rest.size() + room.size() || write_error_ != 0;
  return true;
}

// The kernel gives EPIPE for a reset that follows the other end's closing.
void SocketConnection::end_with(int error) {
  const bool was_closed = error == 0 || error == EPIPE || !path.is_tcp();
  fault = {error == EBADMSG     ? Fault::Kind::damaged
           : error == ETIMEDOUT ? Fault::Kind::silent
           : was_closed         ? Fault::Kind::closed
                                : Fault::Kind::reset,
           error};
}

const Header* SocketConnection::next_header() {
  if (next_) return &*next_;
  if (fault || arriving_ || buffered().size() < sizeof(Header)) return nullptr;
  Header header;
  std::memcpy(&header, buffered().data(), sizeof header);
  return verify(header) ? &next_.emplace(header) : nullptr;
}

const std::byte* SocketConnection::buffered_payload() {
  const Bytes payload = buffered().subspan(sizeof(Header));
  if (!next_ || payload.size() < next_->frame.length) return nullptr;
  if (crc32c(payload.first(next_->frame.length)) == next_->payload_sum) return payload.data();
  fault = {Fault::Kind::damaged};
  return nullptr;
}

BlockRef SocketConnection::skip_buffered() {
  start_ += sizeof(Header) + std::exchange(next_, std::nullopt).value_or(Header{}).frame.length;
  return {};
}

// The sender may be waiting for the kernel's acknowledgement, which would be delayed for 40 ms.
void SocketConnection::hasten_acknowledgement() {
  if (!path.is_within_host()) set_socket_option(stream.socket(), IPPROTO_TCP, TCP_QUICKACK, 1);
}

void SocketConnection::take_header(std::byte* payload) {
  arriving_ = std::exchange(next_, std::nullopt);
  const Bytes part = buffered().subspan(sizeof(Header));
  arrived_sum_ = copy_with_crc32c(payload, part);
  arrived_ = part.size();
  start_ = end_;
}

std::optional<Header> SocketConnection::finish_payload() {
  if (!arriving_ || arrived_ < arriving_->frame.length) return std::nullopt;
  if (arrived_sum_ == arriving_->payload_sum) return std::exchange(arriving_, std::nullopt);
  fault = {Fault::Kind::damaged};
  return std::nullopt;
}

void SocketConnection::drop_blocks() {
  backlog_.clear();
  block = {};
}

}  // namespace sennit::network
