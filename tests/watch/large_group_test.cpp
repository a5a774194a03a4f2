// Groups that are large enough for relays, and in which most ranks are not neighbours.
#include <sys/resource.h>
#include <sys/stat.h>

#include "watch/links.hpp"

namespace sennit::test {
namespace {

SENNIT_OVER_EACH_LINK(LargeGroup);

constexpr int kLargeGroup = 20;

TEST_P(LargeGroup, APartOfAnAllToAllThatHasTheWrongSizeIsNamed) {
  // Both sizes are relayed, or one is, or neither.
  for (const auto& sizes : {std::pair(0, 1), {2, 5000}, {5000, 2}, {5000, 5001}}) {
    const auto [sent, expected] = sizes;
    const auto outcomes = ranks(kLargeGroup).run_joined([&sizes](Rank& own, Group& world) {
      std::vector<ConstBuffer> inputs(kLargeGroup, floats(3));
      std::vector<Buffer> outputs(kLargeGroup);
      std::ranges::generate(outputs, [] { return floats(3); });
      if (own.rank == 4) inputs[15] = floats(sizes.first);
      if (own.rank == 15) outputs[4] = floats(sizes.second);
      world.all_to_all(ConstParts(inputs), Parts(outputs));
      world.barrier();
    });
    for (const Outcome& outcome : outcomes) {
      expect_error(outcome, Cause::disagreement, {4, 15},
                   {concat("rank 4 sends float32[", sent, ']'),
                    concat("rank 15 expects float32[", expected, ']')});
    }
  }
}

TEST_P(LargeGroup, ACycleThroughEveryRankIsOneShortWarning) {
  const auto outcomes = ranks(kLargeGroup).run_joined([](Rank& own, Group& world) {
    world.recv(floats(1), (own.rank + 1) % kLargeGroup, 0, {.timeout = 4s});
  });
  for (const Outcome& outcome : outcomes) {
    EXPECT_EQ(name(outcome.cause), "deadlock") << outcome;
    EXPECT_LT(std::ranges::count(outcome.message, '\n'), 10) << outcome;
    EXPECT_EQ(outcome.log.empty(), &outcome != &outcomes.front()) << outcome;
  }
  expect_text(outcomes[0].log, {"ranks 0-19 wait for each other", "through 14 more ranks"});
}

// Rank 0 judges the world's call for all who wait in it, though it is not in the cycle.
TEST_P(LargeGroup, ACycleIsReportedByTheRankThatJudgesItsCall) {
  const auto outcomes = ranks(kLargeGroup).run_joined([](Rank& own, Group& world) {
    if (own.rank != 7 && own.rank != 12) return void(world.barrier({.timeout = 4s}));
    Group& pair = own.join("pair", {7, 12});
    (own.rank == 7 ? world : pair).barrier({.timeout = 4s});
  });
  expect_text(outcomes[0].log, {"a deadlock: ranks 7, 12 wait for each other"});
  for (const Outcome& outcome : std::span(outcomes).subspan(1)) EXPECT_EQ(outcome.log, "");
}

TEST_P(LargeGroup, AHardLimitOnDescriptorsThatIsTooLowIsOneWarningWhileJoining) {
  const auto outcomes = ranks(kLargeGroup).run([](Rank& own) {
    const rlimit limit{32, own.rank % 10 == 5 ? 58U : 1000U};
    setrlimit(RLIMIT_NOFILE, &limit);
    own.join();
  });
  expect_returned(outcomes);
  expect_text(outcomes[5].log,
              {"on ranks 5, 15: it is 58",
               concat("`ulimit -Hn` to at least ", GetParam() == "shm" ? 117 : 79)});
  for (const Outcome& outcome : outcomes) EXPECT_EQ(outcome.log.empty(), &outcome != &outcomes[5]);
}

TEST(AStore, ThatCannotAcceptEveryRankSaysSoAtOnce) {
  const auto outcomes = Processes{{placed(1)}}.run([](Rank& /*own*/) {
    const rlimit limit{100, 100};
    setrlimit(RLIMIT_NOFILE, &limit);
    Group::from_address("tcp://127.0.0.1:29511", 0, 96).barrier();
  });
  expect_error(outcomes[0], Cause::system, {0}, {"hard limit is 100", "at least 152"});
}

std::size_t arena_bytes() {
  std::size_t bytes = 0;
  for (const int descriptor : descriptors("/memfd:sennit-arena")) {
    struct stat status{};
    fstat(descriptor, &status);
    bytes += static_cast<std::size_t>(status.st_blocks) * 512;
  }
  return bytes;
}

// The sender is idle by the time that the receiver takes its messages.
TEST(Burst, ItsStagingMemoryIsGivenBack) {
  SENNIT_SKIP_UNDER_QEMU("MADV_REMOVE");
  constexpr int kGroups = 60;
  constexpr int kMessages = 15;
  const auto outcomes = Processes{{placed(2)}}.run([](Rank& own) {
    for (int group = 0; group < kGroups; ++group) own.join(concat(group), {0, 1});
    const Buffer data = floats(1 << 14);
    if (own.rank == 1) own.await("sent");
    for (Group& group : own.groups) {
      for (int i = 0; i < kMessages; ++i) own.rank == 0 ? group.send(data, 1) : group.recv(data, 0);
    }
    if (own.rank == 1) return;
    require(arena_bytes() > 50 << 20, "the burst took memory");
    std::this_thread::sleep_for(1500ms);
    own.announce("sent");
    while (arena_bytes() > 10 << 20) std::this_thread::sleep_for(20ms);
  });
  expect_returned(outcomes);
}

}  // namespace
}  // namespace sennit::test
