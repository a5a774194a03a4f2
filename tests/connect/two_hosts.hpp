// Runs ranks on two hosts, which are network namespaces.
#pragma once

#include "support/expectations.hpp"
#include "support/network.hpp"

namespace sennit::test {

class TwoHosts : public testing::Test {
 protected:
  void SetUp() override {
    if (!Network::has_firewall()) GTEST_SKIP() << "it takes root's rights, iproute2 and nftables";
    network = std::make_unique<Network>();
  }

  // Even ranks are on one host and odd ranks on the other. The hosts have the same name, and
  // nothing is set but `environment`.
  std::vector<Outcome> run(int size, const Environment& environment,
                           const std::function<void(Rank&)>& body = sum) const {
    Processes ranks{{placed(size), {.timeout = timeout}, environment}};
    ranks.job.environment.try_emplace("SENNIT_INTERFACES", "");
    ranks.job.environment["SENNIT_HOST"] = "";
    return ranks.run([&](Rank& own) {
      network->enter(own.rank % 2);
      body(own);
    });
  }

  static void sum(Rank& own) { check_sum(own.join(), 1 << 16); }

  static void meet(const Rank& own) {
    own.announce(concat("met-", own.rank));
    own.await(concat("met-", 1 - own.rank));
  }

  std::unique_ptr<Network> network;
  std::chrono::milliseconds timeout = 5min;
};

}  // namespace sennit::test
