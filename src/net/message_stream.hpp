// Messages over a non-blocking stream socket. Each is a 32-bit length and then that many bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "net/stream.hpp"

namespace sennit {

// Splits a stream of bytes into messages. Memory grows only with the bytes that have arrived.
class MessageReader {
 public:
  static constexpr std::size_t kLongestMessage = std::size_t{256} << 20;

  static std::string frame(std::string_view message);

  void feed(std::string_view bytes) { buffer_ += bytes; }
  // The next message, once all of it has arrived. Throws if its length exceeds `limit`.
  std::optional<std::string> next(std::size_t limit = kLongestMessage);
  // After next() has returned nothing: the bytes still missing from the length, or else the body.
  [[nodiscard]] std::size_t missing() const;

 private:
  std::string buffer_;
  std::size_t start_ = 0;
};

// A socket with its unsent and unread bytes. Each read or write tries once, and returns
// zero or an errno value. The owner decides when to call them, and which errors are fatal.
class MessageStream {
 public:
  static constexpr int kEndOfStream = -1;

  explicit MessageStream(Descriptor socket = {}) : stream_(std::move(socket)) {}

  // All further bytes go through TLS. There must be no output.
  void start_tls(const TlsContext& context, TlsRole role) { stream_.start_tls(context, role); }

  void queue(std::string_view message) { output_ += MessageReader::frame(message); }
  // Sends what the socket has room for. A full socket is not an error.
  int write();
  // Gives `reader` at most `most` bytes. Returns EAGAIN if there are none, or kEndOfStream.
  int read(std::size_t most = kReadSize);

  void close() { stream_.close(); }

  [[nodiscard]] bool needs_room() const { return stream_.needs_room(!output_.empty()); }
  [[nodiscard]] const Descriptor& socket() const { return stream_.socket(); }

  MessageReader reader;

 private:
  static constexpr std::size_t kReadSize = 16 << 10;

  Stream stream_;
  std::string output_;
};

}  // namespace sennit
