// TLS 1.3 with a pre-shared key, over a non-blocking socket.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "net/openssl.hpp"

namespace sennit {

// The first byte of each kind of record that can open a TLS connection.
inline constexpr char kTlsAlert = 0x15;
inline constexpr char kTlsHandshake = 0x16;

enum class TlsRole : std::uint8_t { client, server };

// The key that follows from a secret, and OpenSSL's settings for it. Any thread may use it.
class TlsContext {
 public:
  // Returns the process's context for `secret`, or null if `secret` is empty. The first call for a
  // secret takes a tenth of a second, which makes guessing as slow. Throws if there is no OpenSSL.
  static const TlsContext* for_secret(const std::string& secret);

  explicit TlsContext(const std::string& secret);

  std::array<unsigned char, 32> key{};
  // AES-GCM is safe for 2^24.5 records under one key, and OpenSSL never changes keys by itself.
  std::uint64_t records_per_key = 1 << 22;

 private:
  friend class TlsSession;

  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
};

// One end of a TLS connection. read() and write() work like the system calls, and carry out the
// handshake first. Besides the socket's own errors, errno can be:
//   EKEYREJECTED  the other end has another key, or none
//   EPROTO        the other end does not speak TLS
//   EBADMSG       a record has been altered
class TlsSession {
 public:
  static constexpr std::size_t kLongestRecord = 16 << 10;

  TlsSession(const TlsContext& context, int socket, TlsRole role);
  TlsSession(const TlsSession&) = delete;
  TlsSession& operator=(const TlsSession&) = delete;
  ~TlsSession() = default;

  // If this fills `parts`, more may be waiting here although the socket is empty.
  ssize_t read(std::span<const iovec> parts);
  // What this has taken may not have reached the socket yet. With no `parts`, it sends only that.
  ssize_t write(std::span<const iovec> parts);

  [[nodiscard]] bool is_established() const { return is_established_; }
  // Returns true if the last read ended with the socket empty, and in the middle of a record.
  [[nodiscard]] bool is_within_record() const { return is_within_record_; }
  // The encrypted bytes that wait for room in the socket.
  [[nodiscard]] std::size_t unsent() const { return output_.size() - output_start_; }

 private:
  friend class TlsContext;
  struct Callbacks;

  bool establish();
  bool flush();
  int error_after(int result);
  bool encrypt(const void* bytes, std::size_t size);

  const openssl::Library& api_ = openssl::library();
  const TlsContext& context_;
  int socket_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  std::string output_;
  std::size_t output_start_ = 0;
  std::uint64_t records_ = 0;  // sent under the current key
  char first_byte_ = 0;        // that the other end sent
  int socket_error_ = 0;       // of the last read from the socket, or kEnded
  int send_error_ = 0;         // once this is set, nothing more is sent
  int error_ = 0;              // once this is set, the session is over
  bool is_established_ = false;
  bool is_within_record_ = false;
};

}  // namespace sennit
