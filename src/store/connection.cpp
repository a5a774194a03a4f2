#include "store/connection.hpp"

#include <algorithm>

namespace sennit::store {

Connection Connection::dial(const SocketAddress& endpoint) {
  // Reusable, since the kernel may give this client the server's port before the server has it.
  Descriptor opened = open_reusable_socket(endpoint.family());
  if (!opened && errno != EAFNOSUPPORT) throw_system_error("open a socket");
  const bool started = start_connecting(opened, endpoint);
  const int reason = errno;
  Connection connection(std::move(opened));
  if (!started) connection.close(errno_text(reason));
  return connection;
}

bool Connection::is_other_local_user() const {
  const auto family = socket_option<int>(stream_.socket().get(), SOL_SOCKET, SO_DOMAIN);
  return family.value_or(AF_UNIX) == AF_UNIX && !is_same_user(stream_.socket());
}

void Connection::flush() {
  if (const int error = is_open() ? stream_.write() : 0) close_on(error);
}

void Connection::close_on(int error) {
  if (error == EKEYREJECTED || error == EPROTO) return close(kOtherKey);
  close(error == MessageStream::kEndOfStream ? "the connection was closed" : errno_text(error));
}

void Connection::close(std::string_view reason) {
  stream_.close();
  why_closed_ = reason;
}

std::optional<std::string> Connection::receive_bytes(std::size_t limit) try {
  while (is_open()) {
    if (std::optional<std::string> message = stream_.reader.next(limit)) return message;
    // Later messages stay in the socket, so that poll() reports them. TLS reads ahead, but no
    // correct peer sends a message before the last has been answered.
    const int error = stream_.read(stream_.reader.missing());
    if (error == EAGAIN) break;
    if (error != 0) close_on(error);
  }
  return std::nullopt;
} catch (const Error&) {
  close(kForeign);  // the message is longer than `limit`
  return std::nullopt;
}

void wait_for_any(std::span<pollfd> interests, Duration limit) {
  const auto milliseconds =
      std::chrono::ceil<std::chrono::milliseconds>(std::clamp<Duration>(limit, 0s, 1h));
  Heartbeat heartbeat;
  heartbeat.expect_within(milliseconds);
  if (poll(interests.data(), interests.size(), static_cast<int>(milliseconds.count())) < 0 &&
      errno != EINTR) {
    throw_system_error("wait for the store's sockets");
  }
}

}  // namespace sennit::store
