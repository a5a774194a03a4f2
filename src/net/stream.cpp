#include "net/stream.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>

namespace sennit {
namespace {

msghdr message_of_parts(std::span<const iovec> parts) {
  msghdr message{};
  message.msg_iov = const_cast<iovec*>(parts.data());  // NOLINT(*-const-cast): it is only read
  message.msg_iovlen = parts.size();
  return message;
}

}  // namespace

// For one part, the plain system calls are quicker.
ssize_t Stream::read(std::span<const iovec> parts) {
  if (tls_) return tls_->read(parts);
  if (parts.size() == 1) return recv(socket_.get(), parts[0].iov_base, parts[0].iov_len, 0);
  msghdr message = message_of_parts(parts);
  return recvmsg(socket_.get(), &message, 0);
}

ssize_t Stream::write(std::span<const iovec> parts) {
  if (tls_) return tls_->write(parts);
  if (parts.size() == 1) {
    return send(socket_.get(), parts[0].iov_base, parts[0].iov_len, MSG_NOSIGNAL);
  }
  const msghdr message = message_of_parts(parts);
  return sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
}

bool Stream::awaits_rest_of_record() const {
  int unread = 0;
  return tls_ && tls_->is_within_record() && ioctl(socket_.get(), SIOCINQ, &unread) == 0 &&
         unread == 0;
}

std::size_t Stream::count_queued(unsigned long queue) const {
  int in_kernel = 0;
  ioctl(socket_.get(), queue, &in_kernel);
  const std::size_t count = static_cast<std::size_t>(in_kernel) + (tls_ ? tls_->unsent() : 0);
  // No byte of a record can be read until all of the record has arrived.
  return tls_ && count > 0 ? count + TlsSession::kLongestRecord : count;
}

std::size_t Stream::count_unsent() const { return count_queued(SIOCOUTQNSD); }

std::size_t Stream::count_unacknowledged() const { return count_queued(SIOCOUTQ); }

void Stream::reset_on_close() {  // NOLINT(*-function-const): it changes the socket
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace sennit
