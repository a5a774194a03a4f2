// What a listener does with unknown clients, and with peers from other releases.
#include <poll.h>

#include "base/codec.hpp"
#include "connect/hello.hpp"
#include "connect/process_info.hpp"
#include "support/expectations.hpp"

namespace sennit::test {
namespace {

ProcessInfo process_info_of(const Rank& own, int rank) {
  const auto key = own.store().get(concat("sennit/", rank), 30s);
  return decode<ProcessInfo>(key.value_or("")).value_or(ProcessInfo{});
}

Descriptor connect_and_send(const SocketAddress& address, const std::string& bytes) {
  Descriptor client =
      Descriptor::try_open([&] { return socket(address.storage.ss_family, SOCK_STREAM, 0); });
  require(connect(client.get(), address.get(), address.size) == 0, "the rank listens");
  send(client.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  return client;
}

// Waits for a Hello, or for the other end to hang up.
std::optional<Hello> reply_on(const Descriptor& client) {
  Hello hello;
  const bool is_whole = recv(client.get(), &hello, sizeof hello, MSG_WAITALL) == sizeof hello;
  return is_whole ? std::optional(hello) : std::nullopt;
}

std::string receive_exactly(const Descriptor& client, std::size_t size) {
  std::string bytes(size, '\0');
  bytes.resize(std::max<ssize_t>(recv(client.get(), bytes.data(), size, MSG_WAITALL), 0));
  return bytes;
}

void send_all(const Descriptor& client, const std::string& bytes) {
  send(client.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

TEST(Terms, AreRefusedIfAnyByteIsAltered) {
  const std::string bytes = Terms{7, {8, 9}}.bytes();
  ASSERT_EQ(bytes.size(), Terms::kSize);
  EXPECT_EQ(Terms::from_bytes(bytes).value_or(Terms{}).given_up[1], 9U);
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    std::string damaged = bytes;
    damaged[at] ^= 1;
    EXPECT_FALSE(Terms::from_bytes(damaged)) << at;
  }
}

TEST(Proofs, AreGoodForOneEndOfOneConnection) {
  const Hello one{.from = 1, .to = 2, .nonce = 3};
  const Hello two{.from = 2, .to = 1, .nonce = 4};
  const Hello later{.from = 2, .to = 1, .nonce = 5};
  const std::set proofs{proof_of({6, 7}, "", one, two),   proof_of({6, 7}, "", two, one),
                        proof_of({6, 7}, "", one, later), proof_of({6, 8}, "", one, two),
                        proof_of({8, 7}, "", one, two),   proof_of({6, 7}, "s", one, two)};
  EXPECT_EQ(proofs.size(), 6U);
}

// The test stands where a rank's address leads, as any machine may that has the same address.
TEST(AStrangerThatIsDialled, LearnsNoTokenAndIsNotBelieved) {
  expect_returned(Processes{{placed(2, 2), {.timeout = 2s}}}.run([](Rank& own) {
    if (own.rank == 0) {
      const std::optional<Error> error = error_of([&] { own.join(); });
      return require(error && error->cause() != Cause::incompatible, "nobody has joined");
    }
    ProcessInfo absent =
        ProcessInfo::of_this_process(Settings::from({{"SENNIT_INTERFACES", "127.0.0.1"}}), false);
    const Descriptor listener = listen_on_tcp(absent.addresses, {});
    absent.port = SocketAddress::local_end(listener.get()).port();
    own.store().set("sennit/1", encode(absent) + encode(std::uint64_t{77}));
    pollfd interest{listener.get(), POLLIN, 0};
    poll(&interest, 1, -1);
    const auto dialler =
        Descriptor::try_open([&] { return accept(listener.get(), nullptr, nullptr); });
    const Hello hello = reply_on(dialler).value_or(Hello{});
    send_all(dialler, Hello{.version = 99, .from = hello.to, .to = hello.from, .nonce = 1}.bytes() +
                          std::string(kProofSize, 'x'));
    const std::string heard = hello.bytes() + receive_exactly(dialler, 100);
    require(heard.size() == sizeof(Hello), "the dialler hangs up");
    for (const Token& token : {absent.token, process_info_of(own, 0).token}) {
      for (const std::uint64_t half : token) {
        require(heard.find(encode(half)) == std::string::npos, "no token is sent");
      }
    }
    own.await_end_of(0);
  }));
}

TEST(UnknownClients, GetNoReplyAndDelayNoRank) {
  for (const int hosts : {1, 2}) {
    const auto outcomes = Processes{{placed(2, hosts)}}.run([hosts](Rank& own) {
      if (own.rank == 0) return check_sum(own.join());
      const ProcessInfo first = process_info_of(own, 0);
      const SocketAddress address = hosts == 1
                                        ? SocketAddress::abstract(first.socket_name())
                                        : SocketAddress(first.addresses.at(0).ip, first.port);
      const Hello valid{.from = 5, .to = first.id, .nonce = 6};
      for (const std::string& noise :
           {std::string("GET / HTTP/1.1\r\n\r\n"), std::string(50000, '\xff'),
            Hello{.from = 5, .to = first.id + 1, .nonce = 6}.bytes(),
            Hello{.version = 3, .from = 5, .to = first.id, .nonce = first.token[1]}.bytes()}) {
        require(!reply_on(connect_and_send(address, noise)),
                "a client that sends garbage gets no reply");
      }
      // These know the process's identity. One lacks its token, and the other's pattern is damaged.
      for (const std::uint64_t error : {1, 0}) {
        const Descriptor client = connect_and_send(address, valid.bytes());
        const Hello reply = reply_on(client).value_or(Hello{});
        require(receive_exactly(client, kProofSize) == proof_of(first.token, "", reply, valid),
                "the rank proves its token");
        std::string pattern(test_pattern());
        pattern.back() = static_cast<char>(pattern.back() + 1 - error);
        send_all(client,
                 proof_of({first.token[0] + error, first.token[1]}, "", valid, reply) + pattern);
        require(receive_exactly(client, 1).empty(), "it gets no further");
      }
      std::vector<Descriptor> silent;
      while (silent.size() < 300)
        silent.push_back(connect_and_send(address, silent.size() % 2 == 0 ? "" : "SENN"));
      require(!reply_on(silent.front()), "the oldest silent one makes room");
      check_sum(own.join());
    });
    expect_returned(outcomes);
    EXPECT_EQ(outcomes[0].log, "");
  }
}

TEST(Versions, APeerOfAnotherIsNamedWhicheverEndDials) {
  for (const bool dials : {true, false}) {
    const auto outcomes = Processes{{placed(2, 2)}}.run([dials](Rank& own) {
      if (own.rank == 0) return void(own.join());
      // Of a later release, only the start of its key and of its handshake are known.
      ProcessInfo later =
          ProcessInfo::of_this_process(Settings::from({{"SENNIT_INTERFACES", "127.0.0.1"}}), false);
      const Descriptor listener = listen_on_tcp(later.addresses, {});
      if (!dials) later.port = SocketAddress::local_end(listener.get()).port();
      own.store().set("sennit/1", encode(later) + encode(std::uint64_t{77}) + "?");
      const ProcessInfo first = process_info_of(own, 0);
      const Hello hello{
          .version = kProtocolVersion + 1, .from = later.id, .to = first.id, .nonce = 9};
      pollfd interest{listener.get(), POLLIN, 0};
      if (!dials) poll(&interest, 1, -1);
      const Descriptor connection =
          dials ? connect_and_send({first.addresses.at(0).ip, first.port}, hello.bytes())
                : Descriptor::try_open([&] { return accept(listener.get(), nullptr, nullptr); });
      const Hello reply = reply_on(connection).value_or(Hello{.version = 0});
      require(reply.version == kProtocolVersion, "it learns the other's version");
      const Token& token = dials ? first.token : later.token;
      send_all(connection, (dials ? "" : hello.bytes()) + proof_of(token, "", hello, reply));
      require(receive_exactly(connection, kProofSize) == proof_of(token, "", reply, hello),
              "it can trust that");
      own.await_end_of(0);
    });
    expect_returned(outcomes, {0});
    expect_error(outcomes[0], Cause::incompatible, {1},
                 {concat("version ", kProtocolVersion + 1), concat("version ", kProtocolVersion)});
  }
}

TEST(Versions, AReleaseFromBeforeProofsIsToldOfTheMismatch) {
  const auto outcomes = Processes{{placed(2, 2)}}.run([](Rank& own) {
    if (own.rank == 0) return void(own.join());
    const ProcessInfo older = ProcessInfo::of_this_process({}, false);
    own.store().set("sennit/1", encode(older) + encode(std::uint64_t{77}));
    const ProcessInfo first = process_info_of(own, 0);
    const Hello hello{.version = 1, .from = older.id, .to = first.id, .nonce = first.token[0]};
    const auto reply =
        reply_on(connect_and_send({first.addresses.at(0).ip, first.port}, hello.bytes()));
    require(reply && reply->version == kProtocolVersion && reply->nonce == first.token[1],
            "it gets the reply that it expects");
    own.await_end_of(0);
  });
  expect_returned(outcomes, {0});
  expect_error(outcomes[0], Cause::incompatible, {1}, {"version 1"});
}

}  // namespace
}  // namespace sennit::test
