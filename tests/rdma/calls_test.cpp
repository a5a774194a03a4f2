// Every kind of call over RDMA, on both sides of each threshold.
#include "collectives/scenario.hpp"
#include "rdma/adapters.hpp"
#include "sennit/detail.hpp"

namespace sennit::test {
namespace {

SENNIT_EACH_WAY(Calls);

// In bytes. The thresholds are those of inline writes, gathering, rounds, the ring and a frame.
constexpr std::array<std::size_t, 14> kSizes{0,     4,     144,   148,    8192,   8196,   32768,
                                             32772, 65536, 65540, 262148, 524288, 524292, 1572868};

void check_collectives(int size, Way way) {
  expect_quiet(RdmaRanks{.size = size, .way = way}.run([](Rank& /*own*/, Group& world) {
    await_paths(world);
    const std::uint64_t before = bytes_by_tcp(world);
    std::uint64_t turn = 0;
    for (const std::size_t bytes : kSizes) {
      for (const Kind kind : {Kind::all_reduce, Kind::reduce, Kind::reduce_scatter, Kind::broadcast,
                              Kind::all_gather, Kind::gather, Kind::scatter, Kind::all_to_all}) {
        ++turn;
        const Scenario scenario{.kind = kind,
                                .root = static_cast<int>(turn % world.size()),
                                .count = bytes / 4,
                                .async = turn % 3 == 0,
                                .seed = turn};
        require(scenario.holds_on(world), scenario.text());
      }
      world.barrier();
    }
    require(bytes_by_tcp(world) < before + 4096, "TCP has carried no data");
  }));
}

TEST_P(Calls, CollectivesOfTwoRanks) { check_collectives(2, GetParam()); }
TEST_P(Calls, CollectivesOfThreeRanksAtLength) { check_collectives(3, GetParam()); }

TEST_P(Calls, SendsInBothDirections) {
  expect_quiet(RdmaRanks{.way = GetParam()}.run([](Rank& own, Group& world) {
    await_paths(world);
    const bool took_rdma_at_once = detail::uses_only_rdma(world);
    const std::uint64_t before = bytes_by_tcp(world);
    for (const std::size_t size : kSizes) {
      const std::vector sent = pattern(size, own.rank);
      std::vector<std::uint8_t> received(size);
      Work sending = world.send(std::span(sent), 1 - own.rank, 0, {.async = true});
      world.recv(std::span(received), 1 - own.rank);
      sending.wait();
      require(received == pattern(size, 1 - own.rank), concat(size, " bytes arrive"));
    }
    require(took_rdma_at_once, "the first call after the trial has taken RDMA");
    require(bytes_by_tcp(world) == before, "TCP has carried nothing");
  }));
}

TEST(Sums, HaveTheBitsThatTheyHaveOverTcp) {
  expect_quiet(RdmaRanks{.size = 3}.run([](Rank& own, Group& world) {
    await_paths(world);
    own.job.environment["SENNIT_LINKS"] = "tcp";
    Group& over_tcp = own.join("tcp", {0, 1, 2});
    for (const std::size_t bytes : kSizes) {
      std::vector<float> one(bytes / 4);
      for (std::size_t i = 0; i < one.size(); ++i)
        one[i] = 1 / static_cast<float>(3 + i % 97 + own.rank);
      std::vector<float> other = one;
      world.all_reduce(std::span(one));
      over_tcp.all_reduce(std::span(other));
      require(one == other, concat("the sums of ", bytes, " bytes agree"));
    }
    require(rdma_paths(over_tcp, (own.rank + 1) % 3).empty(), "the second group has no RDMA");
  }));
}

// There are more of them than the ring and the posted receives have room for.
TEST(Sends, EndWhileTheReceiverIsInNoCall) {
  constexpr int kShort = 600;
  expect_quiet(RdmaRanks{}.run([](Rank& own, Group& world) {
    await_paths(world);
    if (own.rank == 1) own.await("sent");
    for (int count = 0; count <= kShort + 1; ++count) {
      std::vector data = pattern(count < kShort ? 100 : 64 << 10, count + own.rank);
      own.rank == 0 ? world.send(std::span(data), 1) : world.recv(std::span(data), 0);
      require(data == pattern(data.size(), count), "the message is right");
    }
    own.announce("sent");
  }));
}

struct Cost {
  static Cost so_far() {
    return {Spy::writes, Spy::credits, Spy::reads, Spy::registrations, Spy::copies};
  }
  int writes, credits, reads, registrations, copies;
};

// Returns the median cost of sending a message and receiving one.
Cost cost_of_exchange(Group& world, std::size_t size) {
  std::vector<std::uint8_t> data(size);
  std::vector<Cost> costs;
  Spy::copied_size = size;
  for (int count = 0; count < 15; ++count) {
    const Cost before = Cost::so_far();
    for (const int sender : {0, 1}) {
      world.rank() == sender ? world.send(std::span(data), 1 - sender)
                             : world.recv(std::span(data), sender);
    }
    const Cost now = Cost::so_far();
    costs.push_back({now.writes - before.writes, now.credits - before.credits,
                     now.reads - before.reads, now.registrations - before.registrations,
                     now.copies - before.copies});
  }
  Cost median{};
  for (int Cost::* part :
       {&Cost::writes, &Cost::credits, &Cost::reads, &Cost::registrations, &Cost::copies}) {
    std::ranges::sort(costs, {}, part);
    median.*part = costs[costs.size() / 2].*part;
  }
  return median;
}

// Speed means nothing in emulation, so this shows what each size costs. The write that carries a
// message, or its place, crosses the network once, and a read crosses it twice.
TEST_P(Calls, CostLittle) {
  const auto outcomes = RdmaRanks{.way = GetParam()}.run([](Rank& /*own*/, Group& world) {
    await_paths(world);
    for (const std::size_t size : {1 << 10, 64 << 10, 256 << 10, 512 << 10}) {
      const Cost cost = cost_of_exchange(world, size);
      std::cerr << concat("| ", size >> 10, " | ", cost.writes, " | ", cost.credits, " | ",
                          cost.reads, " | ", cost.registrations, " | ", cost.copies, " | ",
                          cost.reads, ".5 |\n");
      const bool is_long = size > verbs::RdmaConnection::kLargestInRing;
      const bool lends =
          GetParam() == Way::registered && size == kMaxPayload && verbs::library().may_register_any;
      require(cost.reads == (is_long ? 1 : 0) && cost.writes <= (is_long ? 3 : 1),
              "there are few requests");
      require(cost.registrations == (lends ? 1 : 0), "blocks stay registered");
      require(cost.copies <= (lends ? 1 : is_long ? 2 : 4), "there are few copies");
    }
  });
  expect_returned(outcomes);
  std::cout << "| KiB | Writes | Credits | Reads | Registrations | Copies | Round trips |\n"
            << outcomes[0].log;
}

}  // namespace
}  // namespace sennit::test
