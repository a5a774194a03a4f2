// Sennit's own threads, and the pool that runs users' callbacks.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <functional>
#include <future>
#include <thread>

#include "base/clock.hpp"

namespace sennit {

// Never zero.
inline std::uint64_t this_thread() { return static_cast<std::uint64_t>(pthread_self()); }

// Starts a named thread with all signals blocked, so that they reach the program's own threads.
std::thread start_thread(const char* name, std::function<void()> body);

// Runs `job`, and then destroys it, on a helper thread. A job may block for as long as it likes,
// since the pool grows whenever no helper is idle. Idle helpers soon end.
void run_on_helper(std::function<void()> job);
// The same, with a future that is ready once `job` has returned.
std::future<void> start_on_helper(std::packaged_task<void()> job);
// The same for a job that nothing waits for. Such jobs run one after another.
void dispose_on_helper(std::function<void()> job);

// Waits until no job is left, other than one that the calling thread is running.
void wait_for_helpers(Duration limit);

}  // namespace sennit
