// No registration outlives its memory, forks are safe, and an idle process sleeps.
#include <sys/mman.h>
#include <sys/resource.h>

#include "rdma/adapters.hpp"

namespace sennit::test {
namespace {

constexpr std::size_t kLong = 2 << 20;

void check_broadcast(Group& world, std::span<std::uint8_t> data, int seed) {
  std::ranges::copy(pattern(data.size(), seed + world.rank()), data.begin());
  world.broadcast(data, 0);
  require(Spy::callers_regions == 0, "the call leaves nothing registered");
  require(std::ranges::equal(data, pattern(data.size(), seed)), "the data arrives");
}

void require_no_trouble(const Group& world) {
  require(!link_report(world, 1 - world.rank()).has_had_trouble(), "nothing had to be mended");
}

TEST(Memory, NewPagesAtAnOldAddressAreSent) {
  expect_quiet(RdmaRanks{.way = Way::registered}.run([](Rank& /*own*/, Group& world) {
    await_paths(world);
    require(verbs::library().may_register_any || !is_emulated(), "callers' memory is registered");
    void* place = nullptr;
    for (int round = 0; round < 4; ++round) {
      const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (round > 0 ? MAP_FIXED : 0);
      place = mmap(place, kLong, PROT_READ | PROT_WRITE, flags, -1, 0);
      check_broadcast(world, {static_cast<std::uint8_t*>(place), kLong}, round);
    }
    require_no_trouble(world);
  }));
}

TEST(Memory, BlocksThatTheArenaHasTrimmedAreRegisteredAgain) {
  expect_quiet(RdmaRanks{}.run([](Rank& /*own*/, Group& world) {
    await_paths(world);
    std::vector<std::uint8_t> data(kLong);
    for (int round = 0; round < 2; ++round) {
      check_broadcast(world, data, round);
      world.barrier();
      const int before = Spy::deregistrations;
      const Member& member = Member::of(world);
      const Engine::Guard guard(member.engine());
      for (int count = 0; count < 3; ++count) member.process().arena.trim();
      require(Spy::deregistrations > before, "trimming ends registrations");
    }
    require_no_trouble(world);
  }));
}

TEST(Memory, AnAbortedCallTakesItsBufferBack) {
  expect_returned(RdmaRanks{.way = Way::registered}.run([](Rank& own, Group& world) {
    Group& side = own.groups.emplace_back(world.subgroup(std::array{0, 1}));
    await_paths(world);
    std::vector<std::uint8_t> data(kLong);
    std::ofstream(concat(own.folder, "/pid", own.rank)) << getpid();
    world.barrier();
    if (own.rank == 0) {
      const pid_t other = std::stoi(contents_of(concat(own.folder, "/pid1")));
      kill(other, SIGSTOP);
      usleep(200'000);
      Work work = side.broadcast(std::span(data), 0, {.async = true});
      while (Spy::callers_regions == 0 && verbs::library().may_register_any) usleep(1000);
      side.abort();
      require(error_of([&] { work.wait(); }) && Spy::callers_regions == 0,
              "the loan ends with the call");
      kill(other, SIGCONT);
    }
    await_paths(world);
    check_broadcast(world, data, 1);
  }));
}

TEST(Memory, ForksDuringCallsDoNoHarm) {
  expect_quiet(RdmaRanks{.way = Way::registered}.run([](Rank& /*own*/, Group& world) {
    await_paths(world);
    std::vector<std::uint8_t> data(kLong);
    const std::jthread forker([&data](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const pid_t child = fork();
        if (child == 0) {
          std::ranges::fill(data, 0);
          _exit(0);
        }
        waitpid(child, nullptr, 0);
      }
    });
    for (int round = 0; round < 6; ++round) check_broadcast(world, data, round);
    require_no_trouble(world);
  }));
}

TEST(Sleep, AnIdleProcessIsNotWokenAndAWaitingOneIs) {
  const auto switches = [] {
    rusage used{};
    getrusage(RUSAGE_SELF, &used);
    return used.ru_nvcsw + used.ru_nivcsw;  // NOLINT(*-union-access)
  };
  expect_quiet(RdmaRanks{}.run([&](Rank& own, Group& world) {
    await_paths(world);
    check_sum(world, 1 << 18);
    for (long before = -10; switches() - before > 3; std::this_thread::sleep_for(1s))
      before = switches();
    own.announce(concat("idle-", own.rank));
    own.await(concat("idle-", 1 - own.rank));
    if (own.rank == 0) std::this_thread::sleep_for(2s);
    const std::clock_t began = std::clock();
    check_sum(world);
    require(std::clock() - began < CLOCKS_PER_SEC / 2, "a long wait takes little processor time");
  }));
}

}  // namespace
}  // namespace sennit::test
