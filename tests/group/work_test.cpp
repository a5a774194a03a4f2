// Asynchronous calls: their order, their handles and their callbacks.
#include <gmock/gmock.h>

#include <atomic>
#include <future>
#include <latch>
#include <set>
#include <thread>

#include "runtime/thread.hpp"
#include "support/job.hpp"

namespace sennit::test {
namespace {

const CallOptions kAsync{.async = true};

int sum_of(Group& group, int value) {
  group.all_reduce(std::span(&value, 1));
  return value;
}

TEST(Work, ALongCallFinishesByItselfAfterOthersThatWereWaitedForAtOnce) {
  Job{{0, 0}}.run([](Group& group) {
    std::vector<float> values(1 << 17, 1);
    for (int call = 0; call < 10; ++call)
      group.all_reduce(std::span(values), Op::sum, kAsync).wait();
    const Work work = group.all_reduce(std::span(values), Op::sum, kAsync);
    while (!work.done()) std::this_thread::sleep_for(1ms);
    EXPECT_EQ(std::ranges::count(values, 2048), std::ssize(values));
  });
}

TEST(Work, CallsFinishWithNobodyWaiting) {
  Job{{0, 0, 1}}.run([](Group& group) {
    std::vector<float> values(1 << 20, 1);
    const Work work = group.all_reduce(std::span(values), Op::sum, kAsync);
    while (!work.done()) std::this_thread::sleep_for(1ms);
    EXPECT_EQ(work.error(), nullptr);
    EXPECT_EQ(std::ranges::count(values, 3), std::ssize(values));
  });
}

TEST(Work, CallsRunInTheOrderMadeWhoeverBlocks) {
  Job{placed(2)}.run([](Group& group) {
    std::int64_t value = 1;
    for (int call = 0; call < 40; ++call) {
      group.all_reduce(std::span(&value, 1), Op::sum, {.async = (call + group.rank()) % 3 != 0});
    }
    group.barrier();
    EXPECT_EQ(value, std::int64_t{1} << 40);
    EXPECT_EQ(calls_started(group), 41);
  });
}

TEST(Work, ARootMayRunFarAheadOfItsReceivers) {
  Job{{0, 0, 1}}.run([](Group& group) {
    if (group.rank() != 0) std::this_thread::sleep_for(100ms);
    for (int call = 0; call < 3000; ++call) {
      std::vector<int> values(call % 7 == 0 ? 1000 : 1, group.rank() == 0 ? call : -1);
      group.broadcast(std::span(values), 0);
      ASSERT_EQ(values.back(), call);
    }
  });
}

TEST(Work, AWaitThatRunsOutLeavesTheCallPending) {
  std::latch timed_out(1);
  Job{placed(2)}.run([&](Group& group) {
    int value = 1;
    if (group.rank() == 1) timed_out.wait();
    Work work = group.all_reduce(std::span(&value, 1), Op::sum, kAsync);
    if (group.rank() == 0) {
      const auto error = error_of([&] { work.wait(20ms); });
      timed_out.count_down();
      ASSERT_TRUE(error);
      EXPECT_EQ(error->cause(), Cause::still_pending);
      EXPECT_THAT(error->what(), testing::HasSubstr("waiting for rank 1"));
    }
    work.wait();
    work.wait();
    EXPECT_EQ(value, 2);
  });
}

TEST(Work, ADroppedHandleKeepsItsBuffersUntilTheCallEnds) {
  std::latch dropped(1);
  Job{placed(2)}.run([&](Group& group) {
    std::promise<int> released;
    std::shared_ptr<int> value(new int(1), [&](const int* last) {
      released.set_value(*last);
      delete last;
    });
    if (group.rank() == 1) dropped.wait();
    group.all_reduce(std::span(value.get(), 1), Op::sum, {.async = true, .keep_alive = value});
    value.reset();
    if (group.rank() == 0) dropped.count_down();
    EXPECT_EQ(released.get_future().get(), 2);
  });
}

TEST(Work, ACallbacksCollectivesRunAheadOfThoseQueued) {
  std::latch queued(1);
  Job{placed(2)}.run([&](Group& group) {
    int first = 1;
    int inner = 0;
    std::array<int, 2> last{5, 6};
    if (group.rank() == 1) {
      queued.wait();
      group.all_reduce(std::span(&first, 1));
      inner = sum_of(group, 10);
    } else {
      group.all_reduce(std::span(&first, 1), Op::sum, kAsync).then([&](const auto& error) {
        EXPECT_EQ(error, nullptr);
        inner = sum_of(group, 10 * first);
      });
    }
    Work work = group.all_reduce(std::span(last), Op::sum, kAsync);
    if (group.rank() == 0) queued.count_down();
    work.wait();
    EXPECT_EQ(inner, 30);
    EXPECT_THAT(last, testing::ElementsAre(10, 12));
  });
}

TEST(Work, ALateCallbacksCollectivesComeAfterThoseMadeBeforeIt) {
  std::latch attached(1);
  Job{placed(2)}.run([&](Group& group) {
    std::array values{1, 10, 100, 1000};
    const auto post = [&](int i) { return group.all_reduce(std::span(&values[i], 1), {}, kAsync); };
    if (group.rank() == 1) attached.wait();
    Work first = post(0);
    Work second = post(1);
    if (group.rank() == 1) first.wait();  // so that on this rank the callback runs inline
    first.then([&](const auto&) { second.wait(); });
    first.then([&](const auto&) { post(2); });
    Work last = post(3);
    if (group.rank() == 0) attached.count_down();
    last.wait();
    EXPECT_THAT(values, testing::ElementsAre(2, 20, 200, 2000));
  });
}

TEST(Work, ABodyThatThrowsOnOneRankFailsTheGroup) {
  const auto errors = Job{placed(2)}.try_run([](Group& group) {
    Work work = group.enqueue([&] {
      if (group.rank() == 0) throw 7;  // NOLINT(*-exception-baseclass)
      sum_of(group, 1);
    });
    if (group.rank() == 0) {
      EXPECT_THROW(work.wait(), int);
    }
    sum_of(group, 100);
  });
  for (const std::optional<Error>& error : errors) {
    EXPECT_THAT(error, testing::Optional(testing::Property(&Error::ranks, std::vector{0})));
  }
}

TEST(Work, ABodyTakesItsPlaceInTheSequence) {
  Job{placed(2)}.run([](Group& group) {
    int value = 1;
    group.all_reduce(std::span(&value, 1), Op::sum, kAsync);
    group.enqueue([&] { value = sum_of(group, value + 1); });
    group.all_reduce(std::span(&value, 1));
    EXPECT_EQ(value, 12);
  });
}

TEST(Work, TimeoutsMayBeOfCenturies) {
  for (const std::chrono::milliseconds timeout :
       {std::chrono::milliseconds(std::chrono::years(300)),
        std::chrono::milliseconds::max() - 1ms}) {
    Job{{0, 1}, {.timeout = timeout}}.run([timeout](Group& group) {
      if (group.rank() == 1) std::this_thread::sleep_for(200ms);
      group.barrier({.async = true, .timeout = timeout}).wait(timeout);
      // The wait's timeout replaces the group's.
      group.set_timeout(100ms);
      if (group.rank() == 1) std::this_thread::sleep_for(600ms);
      (group.rank() == 1 ? group.send({}, 0, 0, kAsync) : group.recv({}, 1, 0, kAsync))
          .wait(timeout);
    });
  }
}

// Attaches `callback(index)` to each of many receives, which then all complete. Returns how many
// threads ran them.
std::size_t threads_for_callbacks(int count, const std::function<void(int)>& callback) {
  std::mutex mutex;
  std::set<std::thread::id> threads;
  std::latch ended(count);
  Job{placed(1)}.run([&](Group& group) {
    for (int index = 0; index < count; ++index) {
      group.recv({}, 0, index, kAsync).then([&, index](const auto&) {
        callback(index);
        {
          const std::scoped_lock lock(mutex);
          threads.insert(std::this_thread::get_id());
        }
        ended.count_down();
      });
    }
    for (int index = 0; index < count; ++index) group.send({}, 0, index);
    ended.wait();
  });
  wait_for_helpers(kForever);
  return threads.size();
}

TEST(Work, SlowCallbacksShareAFewThreads) {
  EXPECT_LT(threads_for_callbacks(500, [](int) { std::this_thread::sleep_for(2ms); }), 16);
}

TEST(Work, EachCallbackMayWaitForTheNext) {
  constexpr int kCount = 500;
  std::vector<std::promise<void>> ran(kCount);
  const auto in_reverse = [&](int index) {
    if (index + 1 < kCount) ran[index + 1].get_future().wait();
    ran[index].set_value();
  };
  EXPECT_LT(threads_for_callbacks(kCount, in_reverse), 16);
}

TEST(Work, ThreadsMayMakeSubgroupsOfTheSameRanksAtOnce) {
  Job{placed(2)}.run([](Group& world) {
    const auto use = [&world](const char* name, int value, int delay) {
      std::this_thread::sleep_for(delay * 50ms);
      Group group = world.subgroup(std::array{0, 1}, {.name = name});
      EXPECT_EQ(sum_of(group, value), 2 * value);
    };
    const std::jthread beside(use, "one", 1, world.rank());
    use("other", 100, 1 - world.rank());
  });
}

TEST(Work, GroupsProgressIndependently) {
  Job{{0, 0, 1}}.run([](Group& world) {
    Group other = world.subgroup(std::array{2, 1, 0}, {.name = "other"});
    std::vector<int> one(400'000, 1);
    std::vector<int> two(400'000, 2);
    // Ranks start the two in different orders.
    const bool swaps = world.rank() == 1;
    Work posted = (swaps ? other : world).all_reduce(std::span(swaps ? two : one), {}, kAsync);
    (swaps ? world : other).all_reduce(std::span(swaps ? one : two));
    posted.wait();
    EXPECT_EQ(std::ranges::count(one, 3), std::ssize(one));
    EXPECT_EQ(std::ranges::count(two, 6), std::ssize(two));
    const std::jthread beside([&] {
      for (int call = 0; call < 500; ++call) EXPECT_EQ(sum_of(other, call), 3 * call);
    });
    for (int call = 0; call < 500; ++call) EXPECT_EQ(sum_of(world, -call), -3 * call);
  });
}

}  // namespace
}  // namespace sennit::test
