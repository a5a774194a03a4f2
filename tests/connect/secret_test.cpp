// What SENNIT_SECRET hides, and whom it keeps out.
#include <linux/if_ether.h>
#include <netinet/in.h>

#include "connect/links.hpp"
#include "connect/two_hosts.hpp"

namespace sennit::test {
namespace {

// Joins through Sennit's own store.
Group& join_at(Rank& own, const std::string& address, const std::string& secret,
               std::chrono::milliseconds timeout = 5min) {
  setenv("SENNIT_SECRET", secret.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): one thread
  setenv("SENNIT_HOST", concat("host-in-clear-", own.rank).c_str(), 1);  // NOLINT(*-mt-unsafe)
  unsetenv("SENNIT_INTERFACES");  // NOLINT(concurrency-mt-unsafe)
  return own.groups.emplace_back(Group::from_address(address, own.rank, 2, {.timeout = timeout}));
}

TEST_F(TwoHosts, ShowNothingOnTheWireIfTheyHaveASecret) {
  network->connect();
  for (const std::string secret : {"", "a secret"}) {
    expect_returned(run(2, {}, [&](Rank& own) {
      const auto tap = Descriptor::try_open(
          [] { return socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, htons(ETH_P_ALL)); });
      set_socket_option(tap, SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20);
      meet(own);
      Group& world = join_at(own, "tcp://10.77.0.1:29400", secret);
      std::string text = "the quick brown fox";
      world.broadcast(std::span(text), 0);
      world.barrier();
      std::string seen;
      std::string packet(1 << 16, '\0');
      for (ssize_t size = 0; (size = recv(tap.get(), packet.data(), packet.size(), 0)) > 0;) {
        seen.append(packet, 0, size);
      }
      // These are a payload, a greeting, a store's key, and part of a control message.
      for (const char* part : {"brown fox", "SENNIT", "sennit/1", "host-in-clear-0"}) {
        require((count_of(seen, part) > 0) == secret.empty(), concat("only a secret hides ", part));
      }
      require(link_report(world, 1 - own.rank).is_encrypted != secret.empty(), "it is reported");
    }));
  }
}

TEST(AnotherSecret, IsNamedOnEveryRank) {
  for (const int hosts : {1, 2}) {
    for (const char* other : {"", "another"}) {
      const auto outcomes = Processes{{placed(2, hosts), {.timeout = 5min}}}.run([&](Rank& own) {
        own.job.environment["SENNIT_SECRET"] = own.rank == 0 ? "a secret" : other;
        own.join();
      });
      for (const int rank : {0, 1}) {
        expect_error(outcomes[rank], Cause::incompatible, {1 - rank}, {"different SENNIT_SECRET"});
      }
    }
  }
}

TEST_F(TwoHosts, KeepAnotherSecretOutOfTheirStore) {
  network->connect();
  for (const auto& secrets : {std::array{"one", "another"}, {"one", ""}, {"", "one"}}) {
    const auto outcomes = run(2, {}, [&](Rank& own) {
      // Deriving a key can take either rank seconds, and a store can close between its challenge
      // and the answer. So both ranks try until both have been told.
      std::optional<Error> told;
      while (!told || !own.has_seen(concat("told-", 1 - own.rank))) {
        const std::optional<Error> error = error_of([&] {
          join_at(own, "tcp://10.77.0.1:29400", secrets.at(own.rank), own.rank == 0 ? 2s : 6s);
        });
        require(error.has_value(), "it cannot join");
        if (count_of(error->what(), "SENNIT_SECRET") > 0) {
          told = error;
          own.announce(concat("told-", own.rank));
        }
        std::this_thread::sleep_for(100ms);
      }
      throw Error(*told);
    });
    expect_error(outcomes[1], Cause::invalid_argument, {}, {"Give SENNIT_SECRET the same value"});
    expect_error(outcomes[0], Cause::late, {1}, {"its SENNIT_SECRET differs"});
  }
}

}  // namespace
}  // namespace sennit::test
