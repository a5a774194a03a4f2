#include "net/tls.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "base/limits.hpp"
#include "base/per_process.hpp"

namespace sennit {
namespace {

// The salt is fixed, since ranks have no way to share one before they can talk.
constexpr std::string_view kKeySalt = "sennit tls 1";
constexpr int kKeyRounds = 600'000;
constexpr std::string_view kKeyIdentity = "sennit";
constexpr const char* kSuiteName = "TLS_AES_128_GCM_SHA256";
constexpr std::array<unsigned char, 2> kSuiteCode{0x13, 0x01};

// This many bytes are encrypted, or read for decryption, for each system call.
constexpr std::size_t kTlsBatch = 128 << 10;

// Stands for the end of the stream, where an errno value would.
constexpr int kEnded = -1;

const unsigned char* unsigned_data(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

[[noreturn]] void throw_tls_refused() {
  openssl::library().ERR_clear_error();
  throw Error(Cause::system,
              "SENNIT_SECRET is set, but OpenSSL cannot set up TLS 1.3 with a pre-shared key. "
              "Memory may be short, or its configuration may forbid that.");
}

}  // namespace

// What OpenSSL calls. Its own socket code could raise SIGPIPE, so it gets a BIO of Sennit's.
struct TlsSession::Callbacks {
  static TlsSession& of(bio_st* bio) {
    return *static_cast<TlsSession*>(openssl::library().BIO_get_data(bio));
  }

  static int read(bio_st* bio, char* bytes, int size) {
    TlsSession& self = of(bio);
    const ssize_t count = recv(self.socket_, bytes, static_cast<std::size_t>(size), 0);
    const int at_end = self.send_error_ == ECONNRESET ? ECONNRESET : kEnded;
    self.socket_error_ = count > 0 ? 0 : count == 0 ? at_end : errno;
    if (count > 0 && self.first_byte_ == 0) self.first_byte_ = bytes[0];
    if (count > 0) return static_cast<int>(count);
    // OpenSSL is told to try again in any case, and error_after() reports what really happened.
    self.api_.BIO_set_flags(bio, openssl::kBioFlagsRetryRead);
    return -1;
  }

  static int write(bio_st* bio, const char* bytes, int size) try {
    of(bio).output_.append(bytes, static_cast<std::size_t>(size));
    return size;
  } catch (const std::bad_alloc&) {
    of(bio).error_ = ENOMEM;
    return -1;
  }

  static long control(bio_st* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
    return command == openssl::kBioControlFlush ? 1 : 0;
  }

  static const bio_method_st* bio_method() {
    static const bio_method_st* const method = [] {
      const openssl::Library& api = openssl::library();
      bio_method_st* made = api.BIO_meth_new(openssl::kBioTypeSourceSink, "sennit");
      if (made == nullptr) throw_tls_refused();
      api.BIO_meth_set_read(made, read);
      api.BIO_meth_set_write(made, write);
      api.BIO_meth_set_ctrl(made, control);
      return made;
    }();
    return method;
  }

  // To OpenSSL, a pre-shared key is a session to resume.
  static int find_key(ssl_st* ssl, const unsigned char* /*identity*/, std::size_t /*size*/,
                      ssl_session_st** session) {
    const openssl::Library& api = openssl::library();
    const auto& key = of(api.SSL_get_rbio(ssl)).context_.key;
    const ssl_cipher_st* suite = api.SSL_CIPHER_find(ssl, kSuiteCode.data());
    *session = api.SSL_SESSION_new();
    if (*session != nullptr && suite != nullptr &&
        api.SSL_SESSION_set1_master_key(*session, key.data(), key.size()) == 1 &&
        api.SSL_SESSION_set_cipher(*session, suite) == 1 &&
        api.SSL_SESSION_set_protocol_version(*session, openssl::kTls13) == 1) {
      return 1;
    }
    api.SSL_SESSION_free(std::exchange(*session, nullptr));
    return 0;
  }

  static int offer_key(ssl_st* ssl, const evp_md_st* /*digest*/, const unsigned char** identity,
                       std::size_t* size, ssl_session_st** session) {
    *identity = unsigned_data(kKeyIdentity);
    *size = kKeyIdentity.size();
    return find_key(ssl, *identity, *size, session);
  }
};

const TlsContext* TlsContext::for_secret(const std::string& secret) {
  struct Contexts {
    std::mutex mutex;
    std::map<std::string, TlsContext> by_secret;
  };
  if (secret.empty()) return nullptr;
  auto& contexts = per_process<Contexts>();
  const std::scoped_lock lock(contexts.mutex);
  return &contexts.by_secret.try_emplace(secret, secret).first->second;
}

TlsContext::TlsContext(const std::string& secret)
    : context_(nullptr, openssl::library().SSL_CTX_free) {
  const openssl::Library& api = openssl::library();
  context_.reset(api.SSL_CTX_new(api.TLS_method()));
  ssl_ctx_st* context = context_.get();
  const bool is_set =
      context != nullptr &&
      api.PKCS5_PBKDF2_HMAC(secret.data(), static_cast<int>(secret.size()), unsigned_data(kKeySalt),
                            kKeySalt.size(), kKeyRounds, api.EVP_sha256(),
                            static_cast<int>(key.size()), key.data()) == 1 &&
      api.SSL_CTX_ctrl(context, openssl::kControlSetMinVersion, openssl::kTls13, nullptr) == 1 &&
      api.SSL_CTX_ctrl(context, openssl::kControlSetMaxVersion, openssl::kTls13, nullptr) == 1 &&
      api.SSL_CTX_set_ciphersuites(context, kSuiteName) == 1 &&
      api.SSL_CTX_set_num_tickets(context, 0) == 1;
  if (!is_set) throw_tls_refused();
  // These groups are the quickest. Where a system forbids one of them, its own list stays.
  std::string groups = "X25519:P-256";
  api.SSL_CTX_ctrl(context, openssl::kControlSetGroupsList, 0, groups.data());
  api.ERR_clear_error();
  // With a fresh key exchange, a secret that leaks later opens no recording.
  api.SSL_CTX_clear_options(context, openssl::kOptionAllowNoDheKex);
  api.SSL_CTX_set_psk_use_session_callback(context, TlsSession::Callbacks::offer_key);
  api.SSL_CTX_set_psk_find_session_callback(context, TlsSession::Callbacks::find_key);
}

TlsSession::TlsSession(const TlsContext& context, int socket, TlsRole role)
    : context_(context),
      socket_(socket),
      ssl_(api_.SSL_new(context.context_.get()), api_.SSL_free) {
  bio_st* bio = ssl_ ? api_.BIO_new(Callbacks::bio_method()) : nullptr;
  if (bio == nullptr) throw_tls_refused();
  api_.BIO_set_data(bio, this);
  api_.BIO_set_init(bio, 1);
  api_.SSL_set_bio(ssl_.get(), bio, bio);
  api_.SSL_set_read_ahead(ssl_.get(), 1);
  api_.SSL_set_default_read_buffer_len(ssl_.get(), kTlsBatch);
  if (role == TlsRole::server) {
    api_.SSL_set_accept_state(ssl_.get());
    return;
  }
  // No authority is loaded, so a server that shows a certificate in place of the key is refused.
  api_.SSL_set_verify(ssl_.get(), openssl::kVerifyPeer, nullptr);
  api_.SSL_set_connect_state(ssl_.get());
}

// Returns the errno value, or kEnded, for a call of OpenSSL's that has failed with `result`. The
// thread's queue of errors is left empty, since the program may use OpenSSL too.
int TlsSession::error_after(int result) {
  const int kind = api_.SSL_get_error(ssl_.get(), result);
  if (kind == openssl::kErrorWantRead) {
    const int error = std::exchange(socket_error_, 0);
    if (error == 0 || error == EAGAIN || error == EINTR || is_shortage(error)) return EAGAIN;
    return error_ = error;
  }
  api_.ERR_clear_error();
  if (error_ != 0) return error_;
  if (kind == openssl::kErrorZeroReturn) return error_ = kEnded;
  if (is_established_) return error_ = EBADMSG;
  return error_ = first_byte_ == kTlsAlert || first_byte_ == kTlsHandshake ? EKEYREJECTED : EPROTO;
}

// Returns false, with errno set, unless the handshake has ended well.
bool TlsSession::establish() {
  if (is_established_) return true;
  int error = error_;
  if (error == 0) {
    api_.ERR_clear_error();
    const int result = api_.SSL_do_handshake(ssl_.get());
    is_established_ = result == 1 && api_.SSL_session_reused(ssl_.get()) == 1;
    if (!is_established_) error = result == 1 ? error_ = EKEYREJECTED : error_after(result);
    // After a failure, this sends the alert that tells the other end.
    if (!flush() && error == EAGAIN) error = errno;
  }
  errno = error;
  return is_established_;
}

// Returns false, with errno set, unless the socket has taken all encrypted bytes.
bool TlsSession::flush() {
  if (unsent() == 0) return true;
  errno = send_error_;
  if (send_error_ != 0) return false;
  const ssize_t count = send(socket_, &output_[output_start_], unsent(), MSG_NOSIGNAL);
  // The kernel reports a reset only once. After that it looks like an orderly close.
  if (count < 0 && errno != EAGAIN && errno != EINTR && !is_shortage(errno)) send_error_ = errno;
  if (count < 0) return false;
  output_start_ += static_cast<std::size_t>(count);
  errno = EAGAIN;
  if (unsent() > 0) return false;
  output_.clear();
  output_start_ = 0;
  return true;
}

ssize_t TlsSession::read(std::span<const iovec> parts) {
  if (!establish()) return errno == kEnded ? 0 : -1;
  std::size_t total = 0;
  int error = error_;
  api_.ERR_clear_error();
  for (const iovec& part : parts) {
    for (std::size_t at = 0, count = 0; at < part.iov_len && error == 0; at += count) {
      const int result = api_.SSL_read_ex(ssl_.get(), static_cast<char*>(part.iov_base) + at,
                                          part.iov_len - at, &count);
      if (result == 1) total += count;
      if (result != 1) error = error_after(result);
    }
  }
  is_within_record_ = error == EAGAIN && api_.SSL_has_pending(ssl_.get()) == 1;
  // An error that follows some bytes is left for the next call, so the socket must signal again.
  if (total > 0 && error_ != 0) shutdown(socket_, SHUT_RD);
  if (total > 0 || error == kEnded) return static_cast<ssize_t>(total);
  errno = error;
  return -1;
}

bool TlsSession::encrypt(const void* bytes, std::size_t size) {
  records_ += 1 + size / kLongestRecord;
  if (records_ >= context_.records_per_key) {
    records_ = 0;
    if (api_.SSL_key_update(ssl_.get(), openssl::kKeyUpdateNotRequested) != 1) return false;
  }
  std::size_t count = 0;
  return api_.SSL_write_ex(ssl_.get(), bytes, size, &count) == 1;
}

// The BIO takes all that it is given, so no call of OpenSSL's ever has to be repeated.
ssize_t TlsSession::write(std::span<const iovec> parts) {
  if (!establish() || error_ != 0) {
    if (error_ != 0) errno = error_ == kEnded ? EPIPE : error_;
    return -1;
  }
  if (!flush()) return -1;
  std::size_t total = 0;
  api_.ERR_clear_error();
  for (const iovec& part : parts) {
    for (std::size_t at = 0; at < part.iov_len;) {
      const std::size_t size = std::min(part.iov_len - at, kTlsBatch);
      if (!encrypt(static_cast<const char*>(part.iov_base) + at, size)) {
        api_.ERR_clear_error();
        errno = error_ = ENOMEM;
        return -1;
      }
      at += size;
      total += size;
      if (unsent() >= kTlsBatch && !flush()) return static_cast<ssize_t>(total);
    }
  }
  flush();  // an error shows again in the next call
  return static_cast<ssize_t>(total);
}

}  // namespace sennit
