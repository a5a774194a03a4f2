#include "base/limits.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <atomic>
#include <cerrno>
#include <exception>

namespace sennit {
namespace {

// Enough for malloc, which asks the system for up to 1 MiB at a time. The reserve's pages are never
// touched.
constexpr std::size_t kReserveSize = std::size_t{2} << 20;

// Each exchange pairs with the previous one, so exactly one thread unmaps each reserve.
std::atomic<void*> memory_reserve = nullptr;

void replace_reserve(void* fresh) {
  if (void* old = memory_reserve.exchange(fresh)) munmap(old, kReserveSize);
}

}  // namespace

std::size_t file_size_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  return limit.rlim_cur;
}

std::size_t descriptor_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_max;
}

bool is_shortage(int error) {
  return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
}

void allocate_thread_storage() noexcept {
  [[maybe_unused]] thread_local volatile int used = 0;
  used = std::uncaught_exceptions();
}

void keep_memory_reserve() {
  allocate_thread_storage();
  if (memory_reserve != nullptr) return;
  void* fresh =
      mmap(nullptr, kReserveSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (fresh != MAP_FAILED) replace_reserve(fresh);
}

void release_memory_reserve() noexcept { replace_reserve(nullptr); }

}  // namespace sennit
