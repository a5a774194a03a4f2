// Decides which thread drives the links, and how it waits.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/chain.hpp"
#include "base/clock.hpp"
#include "runtime/poller.hpp"
#include "runtime/task.hpp"
#include "runtime/ticket_lock.hpp"

namespace sennit {

// A resumable piece of work. Once a job is scheduled, the driver calls its resume().
class Job : public Chained<Job> {
 public:
  virtual void resume() = 0;
  // Called if resume() throws, as it does when memory runs out.
  virtual void fail(const std::exception_ptr& error) { std::rethrow_exception(error); }

 protected:
  ~Job() = default;

 private:
  friend class Engine;
  bool scheduled_ = false;
};

// A link, or other source of events, that the engine polls. None of its functions may block.
class Source {
 public:
  // What this process needs of a source whose poll() has found no work.
  enum class Need : std::uint8_t {
    nothing,  // Nothing waits for it. Whatever starts to wait calls Engine::activate().
    input,    // A call waits for input, which will make a descriptor of the source's ready.
    polling,  // A call waits for something that only poll() can find.
  };

  // How input that nobody here has asked for shows itself.
  enum class Input : std::uint8_t {
    none,         // There is none.
    signalled,    // It makes the source's descriptor ready.
    unsignalled,  // Only poll() finds it, or the doorbell after prepare_to_sleep().
  };

  // Does a bounded amount of work, and returns true if there was any.
  virtual bool poll() = 0;
  [[nodiscard]] virtual Need need() const = 0;
  [[nodiscard]] virtual Input input() const { return Input::none; }
  // Makes sure that the other end will see what was sent. Called after Engine::flush_soon().
  virtual void flush() {}
  // Returns true if the source needs polling even when no call is pending.
  [[nodiscard]] virtual bool has_backlog() const { return false; }
  // Arranges for the source's descriptor, or the doorbell, to wake the engine when there is work.
  // The engine polls once more before it sleeps.
  virtual void prepare_to_sleep() {}
  // Called after a sleep, if the input is unsignalled.
  virtual void stop_sleeping() {}
  virtual void descriptor_is_ready() {}
  // Called if poll() throws because of the peer.
  virtual void fail(const std::string& reason) = 0;
  // Called if poll() throws because the system refused this process a resource.
  virtual void fail_locally(const std::string& reason) = 0;

 protected:
  ~Source() = default;

 private:
  friend class Engine;
  bool needs_flush_ = false;
  bool is_active_ = false;
  std::uint8_t empty_polls_left_ = 0;  // before the engine asks for its need()
  Source* next_unflushed_ = nullptr;
};

// One lock guards all of a process's Sennit state. The lock is held only for bounded steps: never
// while sleeping, and never while users' code runs. Every function here needs the lock, unless its
// comment says otherwise.
//
// A thread that waits for a call is the driver: it polls the sources and resumes the jobs of all
// groups. Further waiters sleep until their call ends or the driver stops. When calls are pending
// and nobody waits, the progress thread drives, and any waiter takes over from it.
//
// A step polls only the active sources. One that has had no work for a while, and that nothing
// waits for, rests. Signalled input wakes a resting source. Those with unsignalled input are polled
// in turn, one in each step, and all before and after a sleep.
class Engine {
 public:
  // Holds the lock for a scope. Before unlocking, makes sure that unfinished work has a driver.
  class Guard {
   public:
    explicit Guard(Engine& engine) : engine_(engine) { engine_.lock_.lock(); }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() {
      engine_.hand_over();
      engine_.lock_.unlock();
    }

   private:
    Engine& engine_;
  };

  Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() { stop(); }
  // Ends the progress thread. Call it without the lock.
  void stop();

  TicketLock& lock() { return lock_; }
  FramePool& frames() { return frames_; }
  [[nodiscard]] const Descriptor& doorbell() const { return poller_.doorbell(); }
  // Records that this machine has more ranks than cores, so that spinning would hold others up.
  void set_oversubscribed() { oversubscribed_ = true; }
  // Returns true after set_oversubscribed(), and also while the scheduler has put another rank on
  // the waiter's core, as it often does after a wake-up.
  [[nodiscard]] bool is_oversubscribed() const { return oversubscribed_ || core_is_shared_; }
  // Yields the core to other processes, without releasing the lock.
  void yield_holding_lock();

  void add(Source& source, int descriptor = -1);
  // Wakes `source` whenever `descriptor` is readable, until ignore(). A source may have several.
  void listen(Source& source, int descriptor);
  void watch_for_room(int descriptor, bool wanted);
  void ignore(int descriptor);
  // Flushes pending sends and stops polling `source`. Must not be called from within step().
  void remove(Source& source);
  // Like remove(), but without the flush. For when all sources are destroyed together, and none has
  // anything more to send.
  void forget(Source& source);
  // Makes each step poll `source`, until it has nothing to do and nothing waits for it.
  void activate(Source& source) noexcept {
    source.empty_polls_left_ = kEmptyPollsBeforeRest;
    if (!source.is_active_) end_rest(source);
  }
  // Makes each step look for ready descriptors, until no call is pending.
  void expect_input_anywhere() { checks_descriptors_ = true; }
  void flush_soon(Source& source) {
    if (std::exchange(source.needs_flush_, true)) return;
    source.next_unflushed_ = std::exchange(unflushed_, &source);
  }
  void flush() {
    while (Source* source = unflushed_) {
      unflushed_ = source->next_unflushed_;
      source->needs_flush_ = false;
      source->flush();
    }
  }
  // Polls `source`, and returns true if it had work. If its poll() throws, calls its fail() or
  // fail_locally(), and returns true.
  [[gnu::noinline]] static bool poll(Source& source);
  // Limits the coming sleep to `delay`. Source::prepare_to_sleep() calls this if no event will
  // signal its work.
  void wake_within(Duration delay) { sleep_limit_ = std::min(sleep_limit_, delay); }
  // Records that some source now has a backlog, so that hand_over() finds a driver for it.
  void note_backlog() { may_have_backlog_ = true; }

  void schedule(Job& job) {
    if (!std::exchange(job.scheduled_, true)) runnable_.push(job);
  }
  void unschedule(Job& job) {
    if (std::exchange(job.scheduled_, false)) runnable_.remove(job);
  }

  // Counts the calls that need a driver.
  [[nodiscard]] int pending_calls() const { return pending_calls_; }
  void call_began() { ++pending_calls_; }
  void call_ended() {
    --pending_calls_;
    wake_waiters();
  }
  // Counts the pending calls that are dormant: receives to which nothing has come, and code that
  // makes calls of its own. While the program is making calls, they need a driver only now and
  // then.
  void count_dormant_calls(int change) { dormant_calls_ += change; }
  // Called for each call that the program tries inline.
  void note_caller() {
    has_caller_ = true;
    if (background_asleep_) [[unlikely]] {
      relieve_background();
    }
  }
  // Makes each thread in drive() look at its flag again.
  void wake_waiters() { call_ended_.notify_all(); }
  // Makes the next hand_over() wake the progress thread at once, instead of leaving the thread to
  // find the work at its next periodic check.
  void wake_progress_thread() { wake_is_urgent_ = true; }
  // Does that for a long call that has just been posted, unless the program waited for the last one
  // at once. The thread would then only compete with it.
  void note_long_post();

  // Drives the links, or waits for the thread that does, until `done` is set or about `limit` has
  // passed. Returns the value of `done`. A caller that has already waited long passes `spin` false,
  // and goes straight to sleep.
  bool drive(const std::atomic<bool>& done, Duration limit, bool spin = true);
  // Like drive(), but leaves the links to other threads.
  bool stand_by(const std::atomic<bool>& done, Duration limit);
  // Processes data that has already arrived, on a thread that is not the driver. The work is
  // bounded.
  void catch_up();

  // Flushes sends, and makes sure that unfinished work has a driver. Call this before releasing the
  // lock other than through a Guard.
  void hand_over() {
    flush();
    if (pending_calls_ > 0 || may_have_backlog_ || waiter_asleep_) find_driver();
    wake_is_urgent_ = false;
  }

 private:
  enum class Driver : std::uint8_t { none, waiter, background };
  enum IdleState : std::uint32_t { kAwake, kTimedSleep, kParked };

  static constexpr std::uint8_t kEmptyPollsBeforeRest = 32;

  bool step();
  bool poll_active();
  bool poll_one_resting();
  [[gnu::noinline]] bool may_rest(const Source& source);
  [[gnu::noinline]] void end_rest(Source& source) noexcept;
  void activate_unsignalled();
  [[gnu::noinline]] void check_descriptors();
  bool run_jobs();
  bool has_work();
  [[gnu::noinline]] void find_driver();
  [[gnu::noinline]] bool share_lock(Driver self, bool is_busy, const std::atomic<bool>& done);
  void wait_for_driver(const std::atomic<bool>& done, Instant deadline);
  void await_end_of_call(Duration limit);
  void sleep(Driver self, Duration limit);
  void dispatch(std::span<const epoll_event> events, bool is_driver);
  [[nodiscard]] bool has_only_dormant_calls() const;
  [[gnu::noinline]] void relieve_background();
  void yield();
  void note_yield(Duration time);
  void serve_in_background();
  bool drive_in_background();
  void idle_wait(int& checks_left);

  TicketLock lock_;
  Driver driver_ = Driver::none;
  bool waiter_asleep_ = false;
  bool background_asleep_ = false;
  bool oversubscribed_ = false;
  bool core_is_shared_ = false;
  bool wake_is_urgent_ = false;
  bool may_have_backlog_ = false;
  bool checks_descriptors_ = false;
  bool waits_at_once_ = false;  // as the program did after its last long post
  bool has_caller_ = false;     // since the progress thread last looked
  int pending_calls_ = 0;
  int dormant_calls_ = 0;
  Instant contested_until_{};   // until then, other programs are taken to want this core
  Instant long_post_at_{};      // zero once a waiter has come
  std::int64_t turn_ends_ = 0;  // until this timestamp(), a busy driver keeps a lock that it shares
  int hand_overs_ = 0;          // in a row, after which the lock was wanted again
  Duration sleep_limit_{};
  Chain<Job> runnable_;
  std::vector<Source*> active_;
  std::vector<Source*> unsignalled_;  // active or not
  std::size_t next_unsignalled_ = 0;
  std::size_t source_count_ = 0;
  std::size_t resting_signalled_ = 0;
  Source* unflushed_ = nullptr;
  FramePool frames_;
  Condition call_ended_;  // also signalled when a waiter stops driving
  Condition wait_began_;  // ends the driver's pause in share_lock()
  Poller poller_;
  std::unordered_map<int, Source*> by_descriptor_;

  // The progress thread reads these without the lock. The stores to `needs_driver_` in
  // find_driver() and to `stopping_` in stop() pair with the loads in idle_wait().
  alignas(64) std::atomic<bool> needs_driver_ = false;
  std::atomic<int> idle_checks_due_ = 0;  // set by each post
  std::atomic<bool> stopping_ = false;
  std::atomic<std::uint32_t> idle_state_ = kAwake;
  std::thread background_;
};

}  // namespace sennit
