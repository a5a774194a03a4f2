#include "base/signals.hpp"

#include <pthread.h>

#include <system_error>

#include "base/error.hpp"
#include "base/limits.hpp"

namespace sennit {

std::thread start_thread(const char* name, std::function<void()> body) try {
  sigset_t all;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&all, fault);
  const BlockedSignals blocked(all);
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    allocate_thread_storage();
    body();
  });
} catch (const std::system_error& refusal) {
  throw Error(Cause::system,
              concat("cannot start a thread: ", errno_text(refusal.code().value()),
                     ". Check `ulimit -u`, the container's limit on processes, and `ulimit -v`."));
}

}  // namespace sennit
