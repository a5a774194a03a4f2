// A record never harms its job.
#include <sys/mman.h>
#include <sys/resource.h>

#include "record/recorded.hpp"

namespace sennit::test {
namespace {

using Files = Recorded;

TEST_F(Files, ThatAreCutUnderTheJobGetOneWarning) {
  const auto outcomes = ranks(1).run_joined([&](Rank& own, Group& world) {
    for (const auto& file : std::filesystem::directory_iterator(folder.path))
      std::filesystem::resize_file(file, 0);
    while (own.log_of(0).empty()) check_sum(world);
    for (int call = 0; call < 100; ++call, usleep(5000)) check_sum(world);
    world.close();
  });
  expect_returned(outcomes);
  EXPECT_EQ(count_of(outcomes[0].log, "ends here"), 1) << outcomes[0];
}

TEST_F(Files, ThatAreCutAreSurvivedBehindAHandlerThatRaisesTheSignalAgain) {
  expect_returned(ranks(1).run_joined([&](Rank& /*own*/, Group& world) {
    static struct sigaction earlier{};
    struct sigaction later{};
    later.sa_flags = SA_NODEFER;
    later.sa_handler = [](int signal) {
      sigaction(signal, &earlier, nullptr);
      std::ignore = raise(signal);
    };
    sigaction(SIGBUS, &later, &earlier);
    for (const auto& file : std::filesystem::directory_iterator(folder.path))
      std::filesystem::resize_file(file, 0);
    check_sum(world);
  }));
}

TEST_F(Files, OfAProcessThatKeepsStartingAfreshAreFew) {
  expect_returned(ranks(1).run([](Rank& own) {
    for (int round = 0; round < 12; ++round, own.groups.clear())
      own.join(concat("round", round), {0});
  }));
  const std::vector<record::Job> jobs = jobs_in(folder.path);
  ASSERT_EQ(jobs.size(), 5);
  EXPECT_EQ(jobs.back().world().name, "round11");
}

TEST_F(Files, LeaveTheProgramsOwnBusErrorsToItsHandler) {
  const auto outcomes = ranks(1).run([](Rank& own) {
    std::ignore = std::signal(SIGBUS, [](int) { _exit(42); });
    own.join();
    void* page = mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0);
    *static_cast<volatile char*>(page) = 1;
  });
  expect_text(outcomes[0].log, {"[status 42]"});
}

TEST_F(Files, AreNotMadeBeyondTheLimitOnFileSize) {
  Processes two = ranks(2);
  two.job.environment["SENNIT_LINKS"] = "tcp";
  const auto outcomes = two.run([](Rank& own) {
    const rlimit limit{1 << 20, 1 << 20};
    setrlimit(RLIMIT_FSIZE, &limit);
    check_sum(own.join());
  });
  expect_returned(outcomes);
  EXPECT_EQ(count_of(outcomes[0].log, "keeping no record"), 1) << outcomes[0];
  EXPECT_TRUE(std::filesystem::is_empty(folder.path));
}

TEST_F(Files, KeepTheWorldAmongMoreGroupsThanFit) {
  expect_returned(ranks(1).run_joined([](Rank& own, Group& world) {
    for (int index = 0; index < 340; ++index) {
      Group& made = own.groups.emplace_back(world.subgroup(
          std::array{0}, {.name = concat(index, std::string(index < 300 ? 1 : 4000, 'x'))}));
      if (index < 300) made.close();
    }
    check_sum(world);
    for (Group& group : own.groups) group.close();
  }));
  const record::Job found = job();
  EXPECT_EQ(found.world().name, "world");
  EXPECT_LT(found.recordings[0].notes.groups.size(), 300);
  expect_verdict(found, {}, {}, {"in good order"});
}

TEST_F(Files, StayInTheirFolderWhateverTheHostIsCalled) {
  Processes one = ranks(1);
  one.job.environment["SENNIT_HOST"] = "../a/b";
  expect_returned(one.run([](Rank& own) { own.join(); }));
  EXPECT_EQ(job().recordings[0].notes.host, "../a/b");
}

}  // namespace
}  // namespace sennit::test
