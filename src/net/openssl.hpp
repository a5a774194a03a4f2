// The part of OpenSSL 3 and 4 that Sennit uses, loaded at run time. A test checks these
// declarations against OpenSSL's headers.
#pragma once

#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming): OpenSSL's names
struct bio_method_st;
struct bio_st;
struct evp_md_st;
struct ossl_init_settings_st;
struct ssl_cipher_st;
struct ssl_ctx_st;
struct ssl_method_st;
struct ssl_session_st;
struct ssl_st;
struct x509_store_ctx_st;

namespace sennit::openssl {

inline constexpr std::uint64_t kInitNoAtExit = 0x80000;
inline constexpr std::uint64_t kOptionAllowNoDheKex = 1 << 10;
inline constexpr int kTls13 = 0x304;
inline constexpr int kControlSetGroupsList = 92;
inline constexpr int kControlSetMinVersion = 123;
inline constexpr int kControlSetMaxVersion = 124;
inline constexpr int kVerifyPeer = 1;
inline constexpr int kErrorWantRead = 2;
inline constexpr int kErrorZeroReturn = 6;
inline constexpr int kKeyUpdateNotRequested = 0;
inline constexpr int kBioTypeSourceSink = 0x400;
inline constexpr int kBioControlFlush = 11;
inline constexpr int kBioFlagsRetryRead = 0x9;

using UseSession = int (*)(ssl_st*, const evp_md_st*, const unsigned char**, std::size_t*,
                           ssl_session_st**);
using FindSession = int (*)(ssl_st*, const unsigned char*, std::size_t, ssl_session_st**);

// Applies F to the result type, name and parameter types of each function.
#define SENNIT_OPENSSL_FUNCTIONS(F)                                                             \
  F(int, OPENSSL_init_ssl, std::uint64_t, const ossl_init_settings_st*)                         \
  F(void, ERR_clear_error)                                                                      \
  F(const evp_md_st*, EVP_sha256)                                                               \
  F(int, PKCS5_PBKDF2_HMAC, const char*, int, const unsigned char*, int, int, const evp_md_st*, \
    int, unsigned char*)                                                                        \
  F(bio_method_st*, BIO_meth_new, int, const char*)                                             \
  F(int, BIO_meth_set_read, bio_method_st*, int (*)(bio_st*, char*, int))                       \
  F(int, BIO_meth_set_write, bio_method_st*, int (*)(bio_st*, const char*, int))                \
  F(int, BIO_meth_set_ctrl, bio_method_st*, long (*)(bio_st*, int, long, void*))                \
  F(bio_st*, BIO_new, const bio_method_st*)                                                     \
  F(void, BIO_set_data, bio_st*, void*)                                                         \
  F(void*, BIO_get_data, bio_st*)                                                               \
  F(void, BIO_set_init, bio_st*, int)                                                           \
  F(void, BIO_set_flags, bio_st*, int)                                                          \
  F(const ssl_method_st*, TLS_method)                                                           \
  F(ssl_ctx_st*, SSL_CTX_new, const ssl_method_st*)                                             \
  F(void, SSL_CTX_free, ssl_ctx_st*)                                                            \
  F(long, SSL_CTX_ctrl, ssl_ctx_st*, int, long, void*)                                          \
  F(std::uint64_t, SSL_CTX_clear_options, ssl_ctx_st*, std::uint64_t)                           \
  F(int, SSL_CTX_set_ciphersuites, ssl_ctx_st*, const char*)                                    \
  F(int, SSL_CTX_set_num_tickets, ssl_ctx_st*, std::size_t)                                     \
  F(void, SSL_set_verify, ssl_st*, int, int (*)(int, x509_store_ctx_st*))                       \
  F(void, SSL_CTX_set_psk_use_session_callback, ssl_ctx_st*, sennit::openssl::UseSession)       \
  F(void, SSL_CTX_set_psk_find_session_callback, ssl_ctx_st*, sennit::openssl::FindSession)     \
  F(const ssl_cipher_st*, SSL_CIPHER_find, ssl_st*, const unsigned char*)                       \
  F(ssl_session_st*, SSL_SESSION_new)                                                           \
  F(void, SSL_SESSION_free, ssl_session_st*)                                                    \
  F(int, SSL_SESSION_set1_master_key, ssl_session_st*, const unsigned char*, std::size_t)       \
  F(int, SSL_SESSION_set_cipher, ssl_session_st*, const ssl_cipher_st*)                         \
  F(int, SSL_SESSION_set_protocol_version, ssl_session_st*, int)                                \
  F(ssl_st*, SSL_new, ssl_ctx_st*)                                                              \
  F(void, SSL_free, ssl_st*)                                                                    \
  F(void, SSL_set_bio, ssl_st*, bio_st*, bio_st*)                                               \
  F(bio_st*, SSL_get_rbio, const ssl_st*)                                                       \
  F(void, SSL_set_connect_state, ssl_st*)                                                       \
  F(void, SSL_set_accept_state, ssl_st*)                                                        \
  F(void, SSL_set_read_ahead, ssl_st*, int)                                                     \
  F(void, SSL_set_default_read_buffer_len, ssl_st*, std::size_t)                                \
  F(int, SSL_do_handshake, ssl_st*)                                                             \
  F(int, SSL_session_reused, const ssl_st*)                                                     \
  F(int, SSL_read_ex, ssl_st*, void*, std::size_t, std::size_t*)                                \
  F(int, SSL_write_ex, ssl_st*, const void*, std::size_t, std::size_t*)                         \
  F(int, SSL_has_pending, const ssl_st*)                                                        \
  F(int, SSL_key_update, ssl_st*, int)                                                          \
  F(int, SSL_get_error, const ssl_st*, int)

struct Library {
// NOLINTNEXTLINE(*-macro-parentheses)
#define SENNIT_DECLARE(Result, name, ...) Result (*name)(__VA_ARGS__) = nullptr;
  SENNIT_OPENSSL_FUNCTIONS(SENNIT_DECLARE)
#undef SENNIT_DECLARE
};

// Loads and starts OpenSSL on the first call. Throws if it is missing.
const Library& library();

}  // namespace sennit::openssl
// NOLINTEND(readability-identifier-naming)
