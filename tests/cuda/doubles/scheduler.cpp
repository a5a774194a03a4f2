#include "cuda/doubles/scheduler.hpp"

#include <algorithm>
#include <thread>
#include <vector>

namespace sennit::test_gpu {
namespace {

constexpr std::ptrdiff_t kQueueLength = 64;
constexpr Duration kLongestDelay = 200us;

}  // namespace

Scheduler::Scheduler(const Options& options)
    : one_queue_(options.one_queue != 0), random_(static_cast<unsigned>(options.seed)) {
  std::thread([this] { serve(); }).detach();
}

std::uint64_t Scheduler::add(int gpu, const void* stream, std::function<bool()> step) {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] {
    return !draining_.contains(gpu) && std::ranges::count(work_, gpu, &Work::gpu) < kQueueLength;
  });
  const Duration delay =
      random_() % 4 == 0 ? kLongestDelay * static_cast<int>(random_() % 100) / 100 : 0s;
  work_.push_back({++last_number_, gpu, stream, Clock::now() + delay, std::move(step)});
  added_.notify_one();
  return last_number_;
}

bool Scheduler::is_pending(std::uint64_t number) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(work_, number, &Work::number) > 0;
}

bool Scheduler::is_busy(const void* stream) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(work_, stream, &Work::stream) > 0;
}

std::int64_t Scheduler::pending(int gpu) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(work_, gpu, &Work::gpu);
}

void Scheduler::await(std::uint64_t number) {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return std::ranges::count(work_, number, &Work::number) == 0; });
}

void Scheduler::drain(int gpu) {
  std::unique_lock lock(mutex_);
  const auto own = draining_.insert(gpu);
  ended_.wait(lock, [&] { return std::ranges::count(work_, gpu, &Work::gpu) == 0; });
  draining_.erase(own);
  ended_.notify_all();
}

// Any work that is due, and first in its queue.
std::list<Scheduler::Work>::iterator Scheduler::choose(Instant now) {
  std::set<std::pair<int, const void*>> queues;
  std::vector<std::list<Work>::iterator> ready;
  for (auto work = work_.begin(); work != work_.end(); ++work) {
    const bool is_first = queues.emplace(work->gpu, one_queue_ ? nullptr : work->stream).second;
    if (is_first && work->due <= now) ready.push_back(work);
  }
  return ready.empty() ? work_.end() : ready[random_() % ready.size()];
}

void Scheduler::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    added_.wait(lock, [this] { return !work_.empty(); });
    const auto work = choose(Clock::now());
    if (work == work_.end()) {
      added_.wait_for(lock, kLongestDelay / 4);
      continue;
    }
    lock.unlock();
    const bool has_ended = work->step();
    lock.lock();
    work->due = Clock::now() + kLongestDelay / 2;
    if (!has_ended) continue;
    work_.erase(work);
    ended_.notify_all();
  }
}

}  // namespace sennit::test_gpu
