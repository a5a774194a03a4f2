// Runs the test driver's work: late, and in any order that streams allow.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <random>
#include <set>

#include "base/clock.hpp"
#include "cuda/doubles/test_gpu.hpp"

namespace sennit::test_gpu {

class Scheduler {
 public:
  explicit Scheduler(const Options& options);

  // Waits while the GPU's queue is full, or while it is being drained. Returns the work's number.
  std::uint64_t add(int gpu, const void* stream, std::function<bool()> step);
  [[nodiscard]] bool is_pending(std::uint64_t number);
  [[nodiscard]] bool is_busy(const void* stream);
  [[nodiscard]] std::int64_t pending(int gpu);
  void await(std::uint64_t number);
  // Waits until the GPU is idle, and keeps everyone from adding to it meanwhile.
  void drain(int gpu);

 private:
  struct Work {
    std::uint64_t number;
    int gpu;
    const void* stream;
    Instant due;
    std::function<bool()> step;
  };

  [[noreturn]] void serve();
  std::list<Work>::iterator choose(Instant now);

  bool one_queue_;
  std::mutex mutex_;
  std::condition_variable added_;
  std::condition_variable ended_;
  std::minstd_rand random_;
  std::list<Work> work_;
  std::multiset<int> draining_;
  std::uint64_t last_number_ = 0;
};

}  // namespace sennit::test_gpu
