#include "record/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>

#include "base/crc32c.hpp"
#include "base/limits.hpp"
#include "base/per_process.hpp"

namespace sennit::record {

// Memory in which a store may raise SIGBUS. The handler walks these without a lock, so they are
// reused and never freed.
struct GuardedRange {
  std::atomic<bool> is_taken = true;
  std::atomic<std::byte*> start = nullptr;  // its store publishes `size` to the handler's load
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> is_lost = false;
  GuardedRange* next = nullptr;
};

namespace {

std::atomic<GuardedRange*> guarded_ranges = nullptr;  // the exchange publishes `next`
struct sigaction earlier_bus_action{};
std::atomic<bool> has_retried_store = false;

bool map_memory_over(void* start, std::size_t size) {
  return mmap(start, size, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1,
              0) != MAP_FAILED;
}

void on_bus_error(int signal, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;
  for (GuardedRange* range = guarded_ranges; is_fault && range != nullptr; range = range->next) {
    std::byte* start = range->start;
    const auto offset =
        reinterpret_cast<std::uintptr_t>(info->si_addr) - reinterpret_cast<std::uintptr_t>(start);
    if (start == nullptr || offset >= range->size || !map_memory_over(start, range->size)) continue;
    range->is_lost = true;
    return;
  }
  // A handler that was installed later, such as Python's faulthandler, passes a fault on by raising
  // the signal. If that is so here, the store is tried again on return, and faults with its
  // address.
  const bool is_raised = !is_fault && info->si_code == SI_TKILL && info->si_pid == getpid();
  if (is_raised && !has_retried_store.exchange(true)) return;
  if ((earlier_bus_action.sa_flags & SA_SIGINFO) != 0) {
    return earlier_bus_action.sa_sigaction(signal, info, context);
  }
  if (earlier_bus_action.sa_handler == SIG_IGN && !is_fault) return;
  if (earlier_bus_action.sa_handler != SIG_IGN && earlier_bus_action.sa_handler != SIG_DFL) {
    return earlier_bus_action.sa_handler(signal);
  }
  std::ignore = std::signal(signal, SIG_DFL);
  std::ignore = std::raise(signal);
}

GuardedRange* take_range() {
  [[maybe_unused]] static const int installed = [] {
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    return sigaction(SIGBUS, &action, &earlier_bus_action);
  }();
  for (GuardedRange* range = guarded_ranges; range != nullptr; range = range->next) {
    if (!range->is_taken.exchange(true)) return range;
  }
  auto* range = new GuardedRange;
  range->next = guarded_ranges;
  while (!guarded_ranges.compare_exchange_weak(range->next, range)) {
  }
  return range;
}

}  // namespace

File::File(const std::filesystem::path& path, Timeline& timeline) {
  std::error_code error;
  path_ = std::filesystem::absolute(path, error);
  std::filesystem::create_directories(path.parent_path(), error);
  if (error) throw_system_error("make that folder", error.value());
  if (file_size_limit() < kFileBytes) throw_system_error("write a file there", EFBIG);
  descriptor_ = Descriptor::open("create a file there", [&path] {
    return open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  });
  try {
    int refusal = EINTR;
    while (refusal == EINTR) refusal = posix_fallocate(descriptor_.get(), 0, kFileBytes);
    if (refusal != 0) throw_system_error("write a file there", refusal);
    map(timeline);
  } catch (const std::exception&) {
    unmap();
    unlink(path.c_str());
    throw;
  }
  struct flock lock{};
  lock.l_type = F_WRLCK;
  fcntl(descriptor_.get(), F_OFD_SETLK, &lock);  // without locks, a running job seems to have ended
  *header_ = {kMagic, kVersion, 0, timestamp(), {}};
}

void File::map(Timeline& timeline) {
  const auto map_part = [this](GuardedRange*& guard, void* over, std::size_t size, off_t offset) {
    guard = take_range();
    void* start = mmap(over, size, PROT_READ | PROT_WRITE,
                       MAP_SHARED | (over != nullptr ? MAP_FIXED : 0), descriptor_.get(), offset);
    if (start == MAP_FAILED) {
      const int reason = errno;
      if (over != nullptr) map_memory_over(over, size);  // the old pages may have gone
      throw_system_error("map a file there", reason);
    }
    madvise(start, size, MADV_DONTFORK);  // a child's mapping would keep the lock
    guard->is_lost = false;
    guard->size = size;
    guard->start = static_cast<std::byte*>(start);
    return start;
  };
  header_ = static_cast<Header*>(map_part(guards_[0], nullptr, kRingAt, 0));
  map_part(guards_[1], timeline.ring(), sizeof(Timeline::Ring), kRingAt);
}

// A process that keeps closing all its groups and making new ones has a file for each time.
File::~File() {
  constexpr std::size_t kEarlierFilesKept = 5;
  struct Earlier {
    std::mutex mutex;
    std::array<std::filesystem::path, kEarlierFilesKept> paths;
    std::size_t count = 0;
  };
  unmap();
  auto& earlier = per_process<Earlier>();
  const std::scoped_lock lock(earlier.mutex);
  path_.swap(earlier.paths[earlier.count++ % kEarlierFilesKept]);
  if (!path_.empty()) unlink(path_.c_str());
}

// The ring's mapping ends with its Timeline, which adds no more calls by now.
void File::unmap() {
  for (GuardedRange* guard : guards_) {
    if (guard == nullptr) continue;
    guard->start = nullptr;
    guard->is_taken = false;
  }
  if (header_ != nullptr) munmap(header_, kRingAt);
}

void File::write_notes(std::string_view notes) {
  const std::size_t turn = ++serial_ % 2;
  notes.copy(reinterpret_cast<char*>(header_) + kNotesAt + (turn * kNotesBytes), kNotesBytes);
  header_->areas[turn] = {serial_, static_cast<std::uint32_t>(notes.size()),
                          crc32c(std::as_bytes(std::span(notes)))};
}

bool File::is_lost() const { return guards_[0]->is_lost || guards_[1]->is_lost; }

}  // namespace sennit::record
