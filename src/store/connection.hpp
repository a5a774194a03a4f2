// Encoded messages between a store's client and its server. Nothing here blocks but wait_for_any().
#pragma once

#include <poll.h>

#include <span>

#include "base/clock.hpp"
#include "base/codec.hpp"
#include "net/message_stream.hpp"
#include "net/socket.hpp"

namespace sennit::store {

// Any fault, of the socket or in what arrives, closes the connection.
class Connection {
 public:
  explicit Connection(Descriptor socket) : stream_(std::move(socket)) {}
  Connection() = default;
  // Starts to connect. A failure shows as a closed connection, now or on reading.
  static Connection dial(const SocketAddress& endpoint);

  template <class Message>
  void send(const Message& message) {
    stream_.queue(encode(message));
    flush();
  }
  void flush();
  // All that is sent or received from now on goes through TLS.
  void start_tls(const TlsContext& context, TlsRole role) { stream_.start_tls(context, role); }

  // The next message, once all of it is here. It may be at most `limit` bytes long.
  template <class Message>
  std::optional<Message> receive(std::size_t limit) {
    const std::optional<std::string> bytes = receive_bytes(limit);
    if (!bytes) return std::nullopt;
    std::optional<Message> message = decode<Message>(*bytes);
    if (!message) close(kForeign);
    return message;
  }

  void close(std::string_view reason);

  [[nodiscard]] bool is_open() const { return static_cast<bool>(stream_.socket()); }
  [[nodiscard]] bool is_sending() const { return stream_.needs_room(); }
  [[nodiscard]] const std::string& why_closed() const { return why_closed_; }
  // Whether this is a Unix socket whose other end belongs to another user.
  [[nodiscard]] bool is_other_local_user() const;
  // What to wait for: room if something is unsent, and otherwise the next message.
  [[nodiscard]] pollfd interest() const {
    return {stream_.socket().get(), static_cast<short>(is_sending() ? POLLOUT : POLLIN), 0};
  }

  static constexpr std::string_view kForeign = "something other than a Sennit store is there";
  static constexpr std::string_view kOtherKey = "it has a different SENNIT_SECRET";

 private:
  std::optional<std::string> receive_bytes(std::size_t limit);
  void close_on(int error);

  MessageStream stream_;
  std::string why_closed_;
};

// poll(), for at most `limit`. A signal may end it early.
void wait_for_any(std::span<pollfd> interests, Duration limit);

}  // namespace sennit::store
