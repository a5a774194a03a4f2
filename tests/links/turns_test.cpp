// A driver shares the lock with a thread that makes call after call, and not call by call.
#include <gtest/gtest.h>

#include <thread>

#include "runtime/engine.hpp"

namespace sennit::test {
namespace {

struct EndlessSource final : Source {
  bool poll() override {
    was_polled = true;
    return true;
  }
  [[nodiscard]] Need need() const override { return Need::polling; }
  void fail(const std::string& reason) override { ADD_FAILURE() << reason; }
  void fail_locally(const std::string& reason) override { fail(reason); }

  bool was_polled = false;
};

class Turns : public testing::Test {
 protected:
  static constexpr int kTurns = 200;

  void add_work() {
    const Engine::Guard guard(engine);
    engine.add(source);
    engine.call_began();
  }
  // Takes the lock again and again until the driver has had `kTurns`, and returns how often.
  long calls_beside_driver() {
    long calls = 0;
    for (int turns = 0; turns < kTurns;) {
      const Engine::Guard guard(engine);
      turns += static_cast<int>(std::exchange(source.was_polled, false));
      calls += static_cast<int>(turns > 0);
    }
    return calls;
  }

  EndlessSource source;
  Engine engine;
};

TEST_F(Turns, BesideTheProgressThread) {
  add_work();
  EXPECT_GT(calls_beside_driver(), 10 * kTurns);
}

TEST_F(Turns, BesideAWaiter) {
  engine.stop();
  add_work();
  std::atomic<bool> done = false;
  const std::jthread waiter([&] {
    const Engine::Guard guard(engine);
    engine.drive(done, 1min);
  });
  EXPECT_GT(calls_beside_driver(), 10 * kTurns);
  done = true;
}

}  // namespace
}  // namespace sennit::test
