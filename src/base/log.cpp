#include "base/log.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <condition_variable>
#include <cstdio>
#include <deque>
#include <mutex>

#include "base/clock.hpp"
#include "base/per_process.hpp"
#include "base/signals.hpp"

namespace sennit {
namespace {

constexpr std::size_t kMostQueuedBytes = 1 << 20;
// How long a caller waits for the log thread to write its line, so that the line is out even if the
// process is about to be killed. A caller does not wait if an earlier line is still queued.
constexpr Duration kLineWaitTime = 10ms;
constexpr Duration kExitDrainTime = 1s;

// Writes to standard error, and discards the signal that a closed pipe or the limit on file size
// raises. Avoids stdio, whose lock a stopped or forking thread may hold.
ssize_t write_quietly(std::string_view bytes, int flags = 0) {
  sigset_t raised;
  sigemptyset(&raised);
  for (const int signal : {SIGPIPE, SIGXFSZ}) sigaddset(&raised, signal);
  const BlockedSignals blocked(raised);
  // NOLINTNEXTLINE(*-const-cast): iovec serves both ways
  const iovec part{const_cast<char*>(bytes.data()), bytes.size()};
  const ssize_t written = flags == 0 ? write(STDERR_FILENO, bytes.data(), bytes.size())
                                     : pwritev2(STDERR_FILENO, &part, 1, -1, flags);
  const int reason = errno;
  const timespec at_once{};
  // A pipe that closes during the write raises the signal, and still returns a count.
  if (std::cmp_less(written, bytes.size())) sigtimedwait(&raised, nullptr, &at_once);
  errno = reason;
  return written;
}

bool stderr_is_ready(int milliseconds) {
  pollfd interest{STDERR_FILENO, POLLOUT, 0};
  return poll(&interest, 1, milliseconds) > 0;
}

// Writes as much of `line` as standard error takes without blocking, and returns the rest.
// Terminals, and pipes before Linux 6.4, accept nothing this way.
std::string_view write_without_waiting(std::string_view line) {
  struct stat status{};
  if (fstat(STDERR_FILENO, &status) < 0) return {};
  const ssize_t written = write_quietly(line, S_ISREG(status.st_mode) ? 0 : RWF_NOWAIT);
  if (S_ISREG(status.st_mode) || (written < 0 && (errno == EPIPE || errno == EBADF))) return {};
  return line.substr(static_cast<std::size_t>(std::max<ssize_t>(written, 0)));
}

void write_and_wait(std::string_view line) {
  while (!line.empty()) {
    const ssize_t written = write_quietly(line);
    if (written < 0 && errno != EINTR && (errno != EAGAIN || !stderr_is_ready(-1))) return;
    if (written > 0) line.remove_prefix(static_cast<std::size_t>(written));
  }
}

struct LogRank {
  std::atomic<int> rank = -1;
};

// gmtime_r() is avoided: it takes a lock, which a forking thread may hold.
std::string utc_time() {
  const auto now = std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now());
  const auto midnight = std::chrono::floor<std::chrono::days>(now);
  const std::chrono::year_month_day date(midnight);
  const std::chrono::hh_mm_ss time(now - midnight);
  std::array<char, 96> text{};
  std::ignore = std::snprintf(text.data(), text.size(), "%d-%02u-%02uT%02ld:%02ld:%02ld.%03ldZ",
                              int{date.year()}, unsigned{date.month()}, unsigned{date.day()},
                              time.hours().count(), time.minutes().count(), time.seconds().count(),
                              time.subseconds().count());
  return text.data();
}

// The rank is one word, so that "rank 2" in a line always means the rank at fault.
std::string log_line(LogLevel level, std::string_view text) {
  constexpr std::array kLabels{"error", "warning", "info", "debug"};
  const int rank = per_process<LogRank>().rank.load(std::memory_order_relaxed);
  return concat(utc_time(), ' ', printable(host_name()), ':', getpid(),
                rank < 0 ? "" : concat(" [rank", rank, ']'),
                " sennit: ", kLabels.at(static_cast<std::size_t>(level)), ": ", text, '\n');
}

// The lines still to be written to standard error. The log thread exists only while there are any.
class LogQueue {
 public:
  void add(std::string_view line) {
    std::unique_lock lock(mutex_);
    if (!is_served_) line = write_without_waiting(line);
    if (line.empty()) return;
    if (bytes_ >= kMostQueuedBytes) {
      if (loss_notice_.empty()) {
        loss_notice_ = log_line(LogLevel::warn, "lines were lost while stderr was full");
      }
      return;
    }
    lines_.emplace_back(line);
    bytes_ += line.size();
    if (!is_served_ && start_serving()) {
      emptied_.wait_for(lock, kLineWaitTime, [this] { return !is_served_; });
    }
  }

  void drain(Duration limit) {
    std::unique_lock lock(mutex_);
    emptied_.wait_for(lock, limit, [this] { return !is_served_; });
  }

 private:
  bool start_serving() try {
    start_thread("sennit-log", [this] { serve(); }).detach();
    return is_served_ = true;
  } catch (const std::exception&) {
    // No thread could start. A writable pipe takes PIPE_BUF bytes without blocking, so write those
    // and drop the rest of the line.
    if (stderr_is_ready(0)) write_quietly(std::string_view(lines_.front()).substr(0, PIPE_BUF));
    lines_.clear();
    bytes_ = 0;
    return false;
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (!lines_.empty()) {
      const std::string line = std::move(lines_.front());
      lines_.pop_front();
      bytes_ -= line.size();
      const std::string notice = lines_.empty() ? std::exchange(loss_notice_, {}) : "";
      lock.unlock();
      write_and_wait(line);
      write_and_wait(notice);
      lock.lock();
    }
    is_served_ = false;
    emptied_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable emptied_;
  std::deque<std::string> lines_;
  std::size_t bytes_ = 0;
  std::string loss_notice_;  // empty unless lines have been dropped
  bool is_served_ = false;
};

// Stored by write_log() once the queue exists. Pairs with the load in drain_log().
std::atomic<bool> has_logged = false;

// Flushes the queue at exit. Runs after the handlers of atexit(), which may log too.
[[gnu::destructor]] void drain_log() {
  if (has_logged) per_process<LogQueue>().drain(kExitDrainTime);
}

}  // namespace

void write_log(LogLevel level, std::string_view text) noexcept try {
  auto& queue = per_process<LogQueue>();
  has_logged = true;
  queue.add(log_line(level, text));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is no memory to say it
}

void set_log_rank(int rank) { per_process<LogRank>().rank.store(rank, std::memory_order_relaxed); }

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

void log_exception(const std::exception& error) noexcept try {
  write_log(LogLevel::error, message_of(error));
} catch (const std::exception&) {
  write_log(LogLevel::error, error.what());
}

}  // namespace sennit
