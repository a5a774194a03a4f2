#include "net/tls.hpp"

#include <gtest/gtest.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include "net/socket.hpp"
#include "net/stream.hpp"

namespace sennit::test {
namespace {

// NOLINTNEXTLINE(*-macro-parentheses)
#define SENNIT_CHECK(Result, name, ...) \
  static_assert(std::is_same_v<decltype(&::name), Result (*)(__VA_ARGS__)>);
SENNIT_OPENSSL_FUNCTIONS(SENNIT_CHECK)
static_assert(openssl::kInitNoAtExit == OPENSSL_INIT_NO_ATEXIT);
static_assert(openssl::kOptionAllowNoDheKex == SSL_OP_ALLOW_NO_DHE_KEX);
static_assert(openssl::kTls13 == TLS1_3_VERSION);
static_assert(openssl::kControlSetGroupsList == SSL_CTRL_SET_GROUPS_LIST);
static_assert(openssl::kControlSetMinVersion == SSL_CTRL_SET_MIN_PROTO_VERSION);
static_assert(openssl::kControlSetMaxVersion == SSL_CTRL_SET_MAX_PROTO_VERSION);
static_assert(openssl::kVerifyPeer == SSL_VERIFY_PEER);
static_assert(openssl::kErrorWantRead == SSL_ERROR_WANT_READ);
static_assert(openssl::kErrorZeroReturn == SSL_ERROR_ZERO_RETURN);
static_assert(openssl::kKeyUpdateNotRequested == SSL_KEY_UPDATE_NOT_REQUESTED);
static_assert(openssl::kBioTypeSourceSink == BIO_TYPE_SOURCE_SINK);
static_assert(openssl::kBioControlFlush == BIO_CTRL_FLUSH);
static_assert(openssl::kBioFlagsRetryRead == (BIO_FLAGS_READ | BIO_FLAGS_SHOULD_RETRY));

class Tls : public testing::Test {
 protected:
  Tls() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
    client = Stream(Descriptor::try_open([&] { return ends[0]; }));
    server = Stream(Descriptor::try_open([&] { return ends[1]; }));
  }

  void start(const TlsContext& of_client, const TlsContext& of_server) {
    client.start_tls(of_client, TlsRole::client);
    server.start_tls(of_server, TlsRole::server);
  }

  // Sends `text` from the client to the server, and returns what arrives before any error.
  std::string carry(std::string_view text) {
    std::string arrived;
    std::string piece(50'000, '\0');
    for (const std::size_t size = text.size(); arrived.size() < size;) {
      const ssize_t sent = client.write(std::array{iovec_of(text)});
      if (sent < 0 && errno != EAGAIN) errors[0] = errno;
      text.remove_prefix(std::max<ssize_t>(sent, 0));
      if (errors[0] != 0) break;
      const ssize_t count = server.read(std::array{iovec_of(piece)});
      if (count < 0 && errno != EAGAIN) errors[1] = errno;
      arrived.append(piece, 0, std::max<ssize_t>(count, 0));
    }
    return arrived;
  }

  const TlsContext& context = *TlsContext::for_secret("a secret");
  Stream client;
  Stream server;
  std::array<int, 2> errors{};
};

// Python's hashlib.pbkdf2_hmac gives the same. Another key would part two releases.
TEST_F(Tls, DerivesTheSameKeyInEveryRelease) {
  EXPECT_EQ(std::vector(context.key.begin(), context.key.begin() + 4),
            (std::vector<unsigned char>{0xf6, 0x8f, 0x66, 0xd8}));
}

TEST_F(Tls, CarriesMoreThanASocketHoldsAcrossChangesOfKey) {
  TlsContext changing("a secret");
  changing.records_per_key = 20;
  start(changing, context);
  std::string text;
  for (int number = 0; text.size() < 3'000'000; ++number) text += std::to_string(number);
  EXPECT_TRUE(carry(text) == text);
}

TEST_F(Tls, RefusesAnotherKeyAtBothEnds) {
  start(context, *TlsContext::for_secret("another"));
  EXPECT_EQ(carry("text"), "");
  EXPECT_EQ(errors, (std::array{EKEYREJECTED, EKEYREJECTED}));
}

TEST_F(Tls, TellsAnotherProtocolFromAnotherKey) {
  client.start_tls(context, TlsRole::client);
  server.write(std::array{iovec_of("HTTP/1.1 400 Bad Request\r\n")});
  carry("text");
  EXPECT_EQ(errors[0], EPROTO);
}

TEST_F(Tls, ReportsAnAlteredRecord) {
  start(context, context);
  ASSERT_EQ(carry("first"), "first");
  ASSERT_EQ(client.write(std::array{iovec_of("second")}), 6);
  std::string record(100, '\0');
  record.resize(recv(server.socket().get(), record.data(), record.size(), 0));
  record[8] ^= 1;
  send(client.socket().get(), record.data(), record.size(), 0);
  EXPECT_EQ(server.read(std::array{iovec_of(record)}), -1);
  EXPECT_EQ(errno, EBADMSG);
}

TEST_F(Tls, SaysWhenARecordIsIncomplete) {
  start(context, context);
  ASSERT_EQ(carry("first"), "first");
  EXPECT_FALSE(server.awaits_rest_of_record());
  std::string piece(100, '\0');
  for (const std::string_view part : {std::string_view("\x17\3"), {"\3\0\x20x", 4}}) {
    send(client.socket().get(), part.data(), part.size(), 0);
    EXPECT_FALSE(server.awaits_rest_of_record());
    EXPECT_EQ(server.read(std::array{iovec_of(piece)}), -1);
    EXPECT_TRUE(server.awaits_rest_of_record());
  }
}

TEST_F(Tls, ReportsAResetThatAWriteHasMetFirst) {
  const Descriptor listener = try_listen({Ip::parse("127.0.0.1").value_or(Ip{}), 0});
  Descriptor dialled = open_socket(AF_INET);
  ASSERT_TRUE(start_connecting(dialled, SocketAddress::local_end(listener.get())));
  Descriptor accepted;
  while (!accepted) accepted = try_accept(listener);
  client = Stream(std::move(dialled));
  server = Stream(std::move(accepted));
  start(context, context);
  ASSERT_EQ(carry("first"), "first");
  server.reset_on_close();
  server.close();
  pollfd interest{client.socket().get(), POLLIN, 0};
  poll(&interest, 1, -1);
  std::string piece(100, '\0');
  EXPECT_EQ(client.write(std::array{iovec_of(piece)}), 100);
  EXPECT_EQ(client.read(std::array{iovec_of(piece)}), -1);
  EXPECT_EQ(errno, ECONNRESET);
  EXPECT_EQ(client.write(std::array{iovec_of(piece)}), -1);
  EXPECT_EQ(errno, ECONNRESET);
}

TEST_F(Tls, SeesAClosedSocketWithoutASignal) {
  start(context, context);
  ASSERT_EQ(carry("first"), "first");
  ASSERT_EQ(client.write(std::array{iovec_of("last")}), 4);
  client.close();
  std::string piece(100, '\0');
  EXPECT_EQ(server.read(std::array{iovec_of(piece)}), 4);
  EXPECT_EQ(server.read(std::array{iovec_of(piece)}), 0);
  EXPECT_EQ(server.write(std::array{iovec_of(piece)}), -1);
  EXPECT_EQ(errno, EPIPE);
}

}  // namespace
}  // namespace sennit::test
