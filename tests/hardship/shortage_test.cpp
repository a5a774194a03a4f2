// Hosts that lack memory, threads or descriptors, or that forbid something.
#include <sys/socket.h>

#include <future>

#include "hardship/faults.hpp"
#include "net/interfaces.hpp"
#include "watch/links.hpp"

namespace sennit::test {
namespace {

SENNIT_OVER_EACH_LINK(Shortage);

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SENNIT_SKIP_IF_SANITIZED GTEST_SKIP() << "a sanitizer needs memory and descriptors too"
#else
#define SENNIT_SKIP_IF_SANITIZED
#endif

// Takes all of the process's descriptors but `spare`, while it lives.
class Hoard {
 public:
  explicit Hoard(std::size_t spare) {
    for (int number = dup(2); number >= 0; number = dup(2)) held_.push_back(number);
    release_to(held_.size() - spare);
  }
  Hoard(const Hoard&) = delete;
  Hoard& operator=(const Hoard&) = delete;
  ~Hoard() { release_to(0); }

 private:
  void release_to(std::size_t count) {
    for (; held_.size() > count; held_.pop_back()) close(held_.back());
  }

  std::vector<int> held_;
};

// Rank 1 is named on both ranks.
void expect_rank_1_lacks(const std::vector<Outcome>& outcomes, const std::string& what) {
  expect_blame(outcomes, Cause::system, 1, {what});
  expect_error(outcomes[1], Cause::system, {1}, {what});
}

TEST_P(Shortage, OfMemoryIsBlamedOnTheRankThatHasNone) {
  SENNIT_SKIP_UNDER_QEMU("RLIMIT_AS");
  SENNIT_SKIP_IF_SANITIZED;
  const auto outcomes = ranks(2).run_joined([](Rank& own, Group& world) {
    const Buffer data = floats(1 << 14);
    for (int group = 0; group < 8; ++group) check_sum(own.join(concat(group), {0, 1}));
    if (own.rank == 1) {
      set_limit(RLIMIT_AS, std::stoul(contents_of("/proc/self/statm")) * 4096);
      own.announce("limited");
    } else {
      own.await("limited");
      // Rank 1 has to keep these, which are more than a slab of the arena holds.
      for (Group& group : own.groups) {
        for (int message = 0; message < 14; ++message) group.send(data, 1);
      }
    }
    world.barrier();
  });
  expect_rank_1_lacks(outcomes, "ulimit -v");
}

// Each run fails a later allocation of rank 1, until one gets through its calls before that.
TEST_P(Shortage, OfMemoryAtAnyAllocationEndsWellOrNamesTheRank) {
  SENNIT_SKIP_IF_SANITIZED;
  constexpr long kMostAllocations = 150;  // the watch makes more, for as long as a call is slow
  for (long number = 1;; ++number) {
    SCOPED_TRACE(concat("at allocation ", number));
    Processes two = ranks(2);
    two.patience = 5s;
    const auto outcomes = two.run_joined([number](Rank& own, Group& world) {
      const std::array data{floats(100), floats(1 << 18), floats(1 << 18), floats(100)};
      static std::atomic<bool> has_called_back = false;
      const auto error = error_of([&] {
        if (own.rank == 1) fail_allocation(number);
        world.all_reduce(data[0]);
        world.all_reduce(data[1]);
        Work message = own.rank == 0 ? world.send(data[2], 1, 0, {.async = true})
                                     : world.recv(data[2], 0, 0, {.async = true});
        world.all_reduce(data[3], {}, {.async = true}).then([](const auto&) {
          has_called_back = true;
        });
        world.enqueue([&] { world.barrier(); });
        own.rank == 1 ? world.send(data[0], 0) : world.recv(data[0], 1);
        message.wait();
        while (!has_called_back) usleep(1000);
        world.barrier();
      });
      if (fail_allocation(0) > 0) std::cerr << "got through";
      if (error) throw Error(*error);
    });
    for (const Outcome& outcome : outcomes) {
      if (outcome.state != Outcome::State::returned) expect_error(outcome, Cause::system, {1});
    }
    if (outcomes[1].log.ends_with("got through") || number == kMostAllocations) break;
  }
}

TEST_P(Shortage, OfDescriptorsUnderASoftLimitIsOvercome) {
  SENNIT_SKIP_IF_SANITIZED;
  for (const std::size_t spare : {0, 1, 3}) {
    const auto outcomes = ranks(2).run_joined([spare](Rank& own, Group& world) {
      const rlimit soft{64, 512};
      setrlimit(RLIMIT_NOFILE, &soft);
      const Hoard hoard(spare);
      own.announce(concat("limited-", own.rank));
      own.await(concat("limited-", 1 - own.rank));
      check_sum(world, 1 << 16);
    });
    expect_returned(outcomes);
    EXPECT_EQ(outcomes[0].log + outcomes[1].log, "");
  }
}

TEST_P(Shortage, OfDescriptorsIsBlamedOnARankThatOnlyAccepts) {
  SENNIT_SKIP_IF_SANITIZED;
  const auto outcomes = ranks(2).run_joined([](Rank& own, Group& world) {
    if (own.rank == 0) {
      own.await("limited");
      return void(world.send(floats(1), 1));
    }
    set_limit(RLIMIT_NOFILE, 64);
    const Hoard hoard(0);
    own.announce("limited");
    world.recv(floats(1), kAnySource);
  });
  expect_rank_1_lacks(outcomes, "Too many open files");
}

TEST(Descriptors, TooFewForSharedMemoryAreBlamedOnTheirOwner) {
  SENNIT_SKIP_IF_SANITIZED;
  const Processes two{{placed(2), {.timeout = 5min}, {{"SENNIT_LINKS", "shm"}}}};
  const auto outcomes = two.run_joined([](Rank& own, Group& world) {
    std::optional<Hoard> hoard;
    if (own.rank == 1) {
      set_limit(RLIMIT_NOFILE, 64);
      hoard.emplace(2);
      own.announce("limited");
    }
    own.await("limited");
    world.barrier();
  });
  expect_rank_1_lacks(outcomes, "Too many open files");
}

TEST(Threads, ARankThatCanStartNoneSaysSo) {
  const auto outcomes = Processes{{placed(1)}}.run([](Rank& own) {
    limit_threads(0);
    own.join();
  });
  expect_error(outcomes[0], Cause::system, {0}, {"rank 0 (", "cannot start a thread"});
}

TEST(Threads, TwoAreEnoughForAllButCallbacks) {
  const auto outcomes = Processes{{placed(2), {.timeout = 5min}}}.run([](Rank& own) {
    if (own.rank == 1) limit_threads(2);
    Group& world = own.join();
    check_sum(world, 1 << 16);
    own.announce(concat("summed-", own.rank));
    own.await(concat("summed-", 1 - own.rank));
    if (own.rank == 0) return void(world.recv(floats(1), 1));
    std::promise<std::exception_ptr> error;
    world.barrier({.async = true}).then([&](const auto& given) { error.set_value(given); });
    std::rethrow_exception(error.get_future().get());
  });
  expect_rank_1_lacks(outcomes, "cannot start a thread");
}

TEST(Threads, CallbacksNeedNoNewOne) {
  expect_returned(Processes{{placed(2)}}.run_joined([](Rank& own, Group& world) {
    if (own.rank == 1) {
      own.await("attached");
      for (const int tag : {0, 1}) world.send(floats(1), 0, tag);
      return;
    }
    limit_threads(0);
    std::promise<void> second;
    std::promise<void> first;
    world.recv(floats(1), 1, 0, {.async = true}).then([&](const auto&) {
      second.get_future().wait();
      first.set_value();
    });
    world.recv(floats(1), 1, 1, {.async = true}).then([&](const auto&) { second.set_value(); });
    own.announce("attached");
    first.get_future().wait();
    world.enqueue([] {}).wait();
  }));
}

TEST(FileSize, ASmallLimitLeadsToTcp) {
  const auto outcomes = Processes{{placed(3)}}.run([](Rank& own) {
    if (own.rank == 1) set_limit(RLIMIT_FSIZE, 1 << 16);
    check_sum(own.join(), 1 << 22);
  });
  expect_returned(outcomes);
  expect_text(outcomes[1].log, {"using TCP within this host", "ulimit -f"});
}

TEST(FileSize, ALimitThatIsSetLaterDoesNoHarm) {
  for (const bool has_link : {true, false}) {
    expect_returned(Processes{{placed(2)}}.run_joined([has_link](Rank& /*own*/, Group& world) {
      if (has_link) check_sum(world);
      set_limit(RLIMIT_FSIZE, 4096);
      check_sum(world, 1 << 22);
    }));
  }
}

TEST(FileSize, IsNamedIfOnlySharedMemoryIsAllowed) {
  const Processes two{{placed(2), {.timeout = 5min}, {{"SENNIT_LINKS", "shm"}}}};
  const auto outcomes = two.run([](Rank& own) {
    if (own.rank == 1) set_limit(RLIMIT_FSIZE, 1 << 20);
    check_sum(own.join(), 1 << 22);
  });
  expect_rank_1_lacks(outcomes, "ulimit -f");
}

TEST(Sandboxes, MayForbidAnyOneKindOfSocket) {
  SENNIT_SKIP_UNDER_QEMU("seccomp");
  for (const int family : {AF_UNIX, AF_NETLINK, AF_INET}) {
    expect_returned(Processes{{placed(3)}}.run([family](Rank& own) {
      if (own.rank != 0) forbid_sockets(family);
      if (own.rank != 0 && family == AF_INET) forbid_sockets(AF_INET6);
      check_sum(own.join(), 1 << 16);
    }));
  }
}

TEST(Sandboxes, WithoutNetlinkShowTheSameAddresses) {
  SENNIT_SKIP_UNDER_QEMU("seccomp");
  expect_returned(Processes{{placed(1)}}.run([](Rank& /*own*/) {
    const auto listed = [] {
      std::set<std::string> addresses;
      for (const Address& address : host_addresses()) addresses.insert(encode(address));
      return addresses;
    };
    const std::set<std::string> usual = listed();
    forbid_sockets(AF_NETLINK);
    require(!usual.empty() && listed() == usual, "the lists are the same");
  }));
}

TEST(Sandboxes, WithoutUnixSocketsLetALaunchersRanksMeet) {
  SENNIT_SKIP_UNDER_QEMU("seccomp");
  expect_returned(Processes{{placed(2)}}.run([](Rank& own) {
    forbid_sockets(AF_UNIX);
    for (const auto& [variable, value] : Environment{{"OMPI_COMM_WORLD_RANK", concat(own.rank)},
                                                     {"OMPI_COMM_WORLD_SIZE", "2"},
                                                     {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"},
                                                     {"PMIX_NAMESPACE", own.folder}}) {
      setenv(variable.c_str(), value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    }
    check_sum(own.groups.emplace_back(Group::from_environment()));
  }));
}

}  // namespace
}  // namespace sennit::test
