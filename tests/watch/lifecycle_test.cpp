// Closing, forking, idling and leaking.
#include <malloc.h>

#include "watch/links.hpp"

// NOLINTNEXTLINE(bugprone-reserved-identifier, cert-dcl*, readability-identifier-naming)
extern "C" [[gnu::weak]] std::size_t __sanitizer_get_current_allocated_bytes();

namespace sennit::test {
namespace {

SENNIT_OVER_EACH_LINK(Lifecycle);

const bool kIsSanitized = __sanitizer_get_current_allocated_bytes != nullptr;

// The C library counts the chunks in a thread's cache as in use, and a full cache cannot grow.
void fill_allocator_cache() {
  std::vector<std::vector<char>> chunks;
  for (std::size_t size = 24; size <= 1032; size += 16) {
    for (int count = 0; count < 16; ++count) chunks.emplace_back(size);
  }
}

struct Holdings {
  static Holdings now() {
    Holdings held;
    held.descriptors = test::descriptors().size();
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      held.threads += contents_of(task.path() / "comm").starts_with("sennit") ? 1 : 0;
    }
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      require(line.find("/dev/shm") == std::string::npos, "nothing is mapped from /dev/shm");
      // A sanitizer's own mappings come and go.
      held.mappings += !kIsSanitized || line.find("memfd:") != std::string::npos ? 1 : 0;
    }
    fill_allocator_cache();
    held.bytes = kIsSanitized ? __sanitizer_get_current_allocated_bytes()
                              : mallinfo2().uordblks + mallinfo2().hblkhd;
    return held;
  }

  // The slack is for what the allocator caches.
  void require_no_growth_since(const Holdings& before, std::size_t slack) const {
    const std::string change =
        concat("descriptors ", before.descriptors, " to ", descriptors, ", threads ",
               before.threads, " to ", threads, ", mappings ", before.mappings, " to ", mappings,
               ", bytes ", before.bytes, " to ", bytes);
    std::cerr << change << '\n';
    require(descriptors <= before.descriptors && threads <= before.threads &&
                mappings <= before.mappings + 4 && bytes <= before.bytes + slack,
            "nothing leaks: " + change);
  }

  std::size_t descriptors = 0;
  std::size_t threads = 0;
  std::size_t mappings = 0;
  std::size_t bytes = 0;
};

// Three ranks use both links at once. LEAK_CYCLES overrides the number of cycles.
void expect_no_leak(bool keeps_a_group_open, int cycles) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (const char* wanted = std::getenv("LEAK_CYCLES")) cycles = std::stoi(wanted);
  // Under qemu a cycle takes a tenth of a second.
  const auto outcomes = Processes{.job = {{0, 0, 1}}, .patience = 5min}.run([=](Rank& own) {
    if (keeps_a_group_open) own.join("kept", {0, 1, 2});
    store::FileStore files = own.store();
    const auto cycle = [&](int count) {
      for (int i = 0; i < count; ++i) {
        Group group = own.job.join(files, own.rank);
        check_sum(group, 3000);
      }
      if (keeps_a_group_open) own.groups.front().barrier();
    };
    cycle(50);
    const Holdings before = Holdings::now();
    cycle(cycles);
    Holdings::now().require_no_growth_since(before, 16 << 10);
  });
  expect_returned(outcomes);
  for (const Outcome& outcome : outcomes) testing::Test::RecordProperty("holdings", outcome.log);
}

TEST(Leaks, NoneWhenEachGroupIsTheOnlyOne) { expect_no_leak(false, 150); }
TEST(Leaks, NoneWhileAnotherGroupStaysOpen) { expect_no_leak(true, kIsSanitized ? 150 : 1000); }

TEST_P(Lifecycle, LiveGroupsShareEverythingButAFewPages) {
  expect_returned(ranks(2).run_joined([](Rank& own, Group& world) {
    check_sum(world, 1 << 16);
    const Holdings before = Holdings::now();
    for (int i = 0; i < 50; ++i) check_sum(own.join(concat(i), {0, 1}), 1 << 16);
    Holdings::now().require_no_growth_since(before, 50 * (32 << 10) + (2 << 20));
  }));
}

TEST_P(Lifecycle, WaitingUsesNoProcessor) {
  expect_returned(ranks(2).run_joined([](Rank& own, Group& world) {
    check_sum(world);
    const std::clock_t before = std::clock();
    if (own.rank == 1) std::this_thread::sleep_for(1s);
    world.barrier();
    require(std::clock() - before < CLOCKS_PER_SEC / 10, "a second's wait takes a tenth at most");
  }));
}

TEST_P(Lifecycle, AStalledGroupBlocksNoOther) {
  expect_returned(ranks(2).run_joined([](Rank& own, Group& world) {
    Group& stalled = own.join("stalled", {0, 1});
    const Buffer data = floats(1 << 21);
    Work early = own.rank == 0 ? stalled.all_reduce(data, {}, {.async = true}) : Work();
    for (int i = 0; i < 5; ++i) check_sum(world, 1 << 16);
    own.rank == 0 ? early.wait() : void(stalled.all_reduce(data));
  }));
}

// The receiver makes no call until the sender has gone, and is no neighbour of it.
TEST_P(Lifecycle, ClosingDeliversWhatWasSentThoughAnotherGroupIsOpen) {
  constexpr int kMessages = 15;
  const auto outcomes = ranks(6).run_joined([](Rank& own, Group& world) {
    std::vector<int> data(16000);
    if (own.rank == 0) {
      own.join("still open", {0});
      for (int i = 0; i < kMessages; ++i) world.send(std::span(data = std::vector(16000, i)), 3);
      world.close();
      own.announce("closed");
      _exit(0);
    }
    if (own.rank != 3) return;
    own.await("closed");
    for (int i = 0; i < kMessages; ++i) {
      world.recv(std::span(data), 0);
      require(data.front() == i && data.back() == i, "the message is whole");
    }
  });
  expect_returned(outcomes, {0});
}

TEST_P(Lifecycle, ARootThatLeavesAsSoonAsItHasJoinedStillDelivers) {
  Processes seven = ranks(7);
  seven.leave = true;
  expect_returned(seven.run([](Rank& own) {
    std::vector<int> parts(7 * 2000, own.rank == 0 ? 9 : 0);
    std::vector<int> part(2000);
    own.join().scatter(std::span(parts), std::span(part), 0);
    require(part.back() == 9, "the part has come");
  }));
}

TEST_P(Lifecycle, CloseAndAbortEndPendingCallsInAnyOrder) {
  expect_returned(ranks(2, {1}).run_joined([](Rank& own, Group& world) {
    Group& other = own.join("other", {0, 1});
    if (own.rank == 1) freeze();
    const Work sum = world.all_reduce(floats(1 << 20), {}, {.async = true});
    const Work message = other.recv(floats(1), 1, 0, {.async = true});
    std::jthread closer([&] { world.close(); });
    world.abort();
    closer.join();
    other.close();
    other.abort();
    other.close();
    require(sum.error() && message.error(), "both calls have failed");
    const auto error = error_of([&] { other.barrier(); });
    require(error && error->cause() == Cause::closed, "a closed group says so");
  }),
                  {1});
}

TEST_P(Lifecycle, AForkedChildNeitherHarmsItsParentNorHidesItsDeath) {
  const auto outcomes = ranks(2).run_joined([](Rank& own, Group& world) {
    check_sum(world);
    for (const bool exits : {true, false}) {
      const pid_t child = fork();
      if (child == 0) {
        const auto error = error_of([&] { world.barrier(); });
        while (!exits && std::filesystem::exists(own.folder)) usleep(10000);
        close_all_groups();
        _exit(error && error->cause() == Cause::closed ? 0 : 1);
      }
      int status = 0;
      require(!exits || (waitpid(child, &status, 0) == child && status == 0),
              "the child is refused");
      check_sum(world);
    }
    own.rank == 1 ? die() : void(world.barrier());
  });
  expect_blame(outcomes, Cause::dead, 1, {"call #4"});
}

}  // namespace
}  // namespace sennit::test
