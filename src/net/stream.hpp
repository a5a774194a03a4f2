// A connected stream socket, which carries its bytes either as they are or through TLS.
#pragma once

#include <sys/socket.h>

#include <memory>
#include <span>

#include "base/descriptor.hpp"
#include "net/tls.hpp"

namespace sennit {

inline iovec iovec_of(std::span<const std::byte> bytes) {
  return {const_cast<std::byte*>(bytes.data()), bytes.size()};  // NOLINT: iovec serves both ways
}
inline iovec iovec_of(std::string_view text) { return iovec_of(std::as_bytes(std::span(text))); }

// Nothing here blocks or raises a signal.
class Stream {
 public:
  explicit Stream(Descriptor socket = {}) : socket_(std::move(socket)) {}

  // All further bytes go through TLS.
  void start_tls(const TlsContext& context, TlsRole role) {
    tls_ = std::make_unique<TlsSession>(context, socket_.get(), role);
  }

  // These two return what the system calls do. TlsSession lists its further errors. A read that
  // fills `parts` must be followed by another, even if the socket does not signal.
  ssize_t read(std::span<const iovec> parts);
  ssize_t write(std::span<const iovec> parts);

  // Returns true if bytes that write() has taken still wait for room. Any write() sends them.
  [[nodiscard]] bool has_unsent() const { return tls_ && tls_->unsent() > 0; }
  // Returns true if a caller that `has_output`, or not, should wait for room in the socket.
  [[nodiscard]] bool needs_room(bool has_output) const {
    return has_unsent() || (has_output && (!tls_ || tls_->is_established()));
  }
  // Returns true if part of a TLS record has been read, and no more of it has arrived.
  [[nodiscard]] bool awaits_rest_of_record() const;
  // Return at most how many of the written bytes have not left this host, and how many the peer's
  // kernel has not acknowledged.
  [[nodiscard]] std::size_t count_unsent() const;
  [[nodiscard]] std::size_t count_unacknowledged() const;

  void close() {
    tls_.reset();
    socket_.close();
  }
  // Gives up the socket, which must carry no TLS.
  Descriptor release() { return std::move(socket_); }
  // Makes the socket's closing a reset, which the peer can tell from the end of this process.
  void reset_on_close();

  [[nodiscard]] bool is_encrypted() const { return tls_ != nullptr; }
  [[nodiscard]] const Descriptor& socket() const { return socket_; }

 private:
  [[nodiscard]] std::size_t count_queued(unsigned long queue) const;

  Descriptor socket_;
  std::unique_ptr<TlsSession> tls_;
};

}  // namespace sennit
