// sennit-gpu-probe CACHE BYTES MILLISECONDS UUID,UUID...
//
// Prints a Verdict on the link between each pair of GPUs. Only cuda/probe.cpp runs it.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "cuda/host.hpp"
#include "cuda/probe.hpp"
#include "cuda/probe/trial.hpp"

namespace sennit::cuda {
namespace {

void say(std::string_view text) {
  const std::string line = concat(text, '\n');
  std::ignore = write(STDOUT_FILENO, line.data(), line.size());
}

// SIGALRM ends the process. Zero means no deadline.
void set_deadline(long milliseconds) {
  const itimerval timer{{}, {milliseconds / 1000, milliseconds % 1000 * 1000}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

// What is known of one link, in a file that this process has to itself meanwhile. A driver cannot
// change without a restart or a new version, so those two are in its name. If the file cannot be
// written, nothing is kept.
class Memory {
 public:
  Memory(const std::filesystem::path& cache, const std::string& link, Duration patience) {
    std::string boot;
    std::string driver;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
    std::getline(std::ifstream("/proc/driver/nvidia/version"), driver);
    if (cache.empty() || boot.empty()) return;
    path_ = cache / "gpu-links" / concat(mix(mix(mix(0, boot), driver), link));
    std::error_code ignored;
    std::filesystem::create_directories(path_.parent_path(), ignored);
    file_ = Descriptor::try_open([&] { return open(path_.c_str(), O_RDWR | O_CREAT, 0666); });
    // A helper that keeps it for longer is stuck in the driver, and has left its verdict.
    const Instant deadline = Clock::now() + patience;
    while (file_ && flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
           Clock::now() < deadline) {
      std::this_thread::sleep_for(10ms);
    }
  }

  [[nodiscard]] std::optional<Verdict> recall() const {
    std::string line;
    std::getline(std::ifstream(path_), line);
    std::optional<Verdict> verdict = Verdict::read(line);
    if (verdict && verdict->health == Health::broken) {
      verdict->reason +=
          concat(" (found earlier; to try again, delete ", printable(path_.string()), ')');
    }
    return verdict;
  }

  // A link that could not be tried may be another time.
  void keep(const Verdict& verdict) const {
    const std::string line = verdict.health == Health::untried ? "" : verdict.line();
    if (file_ && ftruncate(file_.get(), 0) == 0) {
      std::ignore = pwrite(file_.get(), line.data(), line.size(), 0);
    }
  }

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

Verdict judge(const std::string& cache, std::size_t bytes, long limit, const std::string& link) {
  set_deadline(0);
  const Memory memory(cache, link, kOpeningLimit + (limit * 1ms));
  if (const std::optional<Verdict> known = memory.recall()) return *known;
  set_deadline(kOpeningLimit / 1ms);
  Verdict verdict{Health::untried, ""};
  const std::string trouble = trouble_in([&] {
    const std::vector<std::string> uuids = split_list(link);
    Trial trial(uuids.front(), uuids.back());
    if (const std::optional<Verdict> obstacle = trial.obstacle()) {
      verdict = *obstacle;
      return;
    }
    trial.prepare(bytes);
    // This stands if the trial never ends, so that nobody hangs the link a second time.
    verdict = {Health::broken, "a transfer over it did not finish"};
    memory.keep(verdict);
    say(kTrialBegins);
    set_deadline(limit);
    verdict = trial.run();
  });
  if (!trouble.empty()) verdict.reason = trouble;
  memory.keep(verdict);
  return verdict;
}

// It inherits a thread's blocked signals, and the descriptors of a program that may end first.
void leave_parent() {
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  std::ignore = std::signal(SIGALRM, SIG_DFL);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
#ifdef SYS_close_range
  syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
#endif
}

}  // namespace
}  // namespace sennit::cuda

int main(int count, char** arguments) try {
  using namespace sennit::cuda;
  if (count < 5) {
    say("Sennit runs this program by itself. To check this host's GPUs, run `sennit doctor`.");
    return 2;
  }
  leave_parent();
  for (int i = 4; i < count; ++i) {
    say(judge(arguments[1], std::stoul(arguments[2]), std::stol(arguments[3]), arguments[i])
            .line());
  }
  _exit(0);
} catch (const std::exception& error) {
  sennit::write_log(sennit::LogLevel::error, sennit::message_of(error));
  return 1;
}
