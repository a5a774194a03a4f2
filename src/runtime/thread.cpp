#include "runtime/thread.hpp"

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/per_process.hpp"

namespace sennit {
namespace {

constexpr Duration kHelperIdleLife = 1s;

thread_local bool is_helper = false;

class Helpers {
 public:
  void run(std::function<void()> job) {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
    ++unfinished_;
    if (jobs_.size() <= idle_) return job_added_.notify_one();
    try {
      start_thread("sennit-helper", [this] { serve(); }).detach();
    } catch (const Error& error) {
      // The job stays queued for the next helper, and the watch reports the call that it holds up.
      write_log(LogLevel::error, message_of(error));
    }
  }

  void wait(Duration limit) {
    std::unique_lock lock(mutex_);
    job_ended_.wait_for(lock, limit, [this] { return unfinished_ == (is_helper ? 1 : 0); });
  }

 private:
  void serve() {
    is_helper = true;
    std::unique_lock lock(mutex_);
    while (true) {
      ++idle_;
      job_added_.wait_for(lock, kHelperIdleLife, [this] { return !jobs_.empty(); });
      --idle_;
      if (jobs_.empty()) return;
      std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      job();
      job = nullptr;
      lock.lock();
      --unfinished_;
      job_ended_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable job_added_;
  std::condition_variable job_ended_;
  std::deque<std::function<void()>> jobs_;
  std::size_t idle_ = 0;
  int unfinished_ = 0;
};

// One helper serves all, since each may have to wait for the GIL.
class Disposer {
 public:
  void add(std::function<void()> job) {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
    if (!std::exchange(is_served_, true)) run_on_helper([this] { serve(); });
  }

 private:
  void serve() {
    while (true) {
      std::vector<std::function<void()>> jobs;
      {
        const std::scoped_lock lock(mutex_);
        jobs.swap(jobs_);
        is_served_ = !jobs.empty();
      }
      if (jobs.empty()) return;
      for (const std::function<void()>& job : jobs) job();
    }
  }

  std::mutex mutex_;
  std::vector<std::function<void()>> jobs_;
  bool is_served_ = false;
};

}  // namespace

std::thread start_thread(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread;
  int error = 0;
  try {
    thread = std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& refusal) {
    error = refusal.code().value();
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) throw_system_error("start a thread", error);
  return thread;
}

void run_on_helper(std::function<void()> job) { per_process<Helpers>().run(std::move(job)); }

std::future<void> start_on_helper(std::packaged_task<void()> job) {
  const auto task = std::make_shared<std::packaged_task<void()>>(std::move(job));
  std::future<void> ended = task->get_future();
  run_on_helper([task] { (*task)(); });
  return ended;
}

void dispose_on_helper(std::function<void()> job) { per_process<Disposer>().add(std::move(job)); }

void wait_for_helpers(Duration limit) { per_process<Helpers>().wait(limit); }

}  // namespace sennit
