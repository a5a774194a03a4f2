// Runs the ranks of a group as forked processes, so that they can be killed and stopped.
#pragma once

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <list>
#include <set>
#include <sstream>
#include <thread>

#include "base/codec.hpp"
#include "store/file_store.hpp"
#include "support/job.hpp"

namespace sennit::test {

inline std::string contents_of(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

struct TemporaryFolder {
  TemporaryFolder() {
    if (mkdtemp(path.data()) == nullptr) throw std::runtime_error("cannot create " + path);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  std::string path = std::filesystem::temp_directory_path() / "sennit-test-XXXXXX";
};

// How one rank ended.
struct Outcome {
  enum class State : std::uint8_t { returned, threw, died, crashed, hung };
  friend constexpr State last_of(State /*tag*/) { return State::hung; }
  static auto fields(auto& self) {
    return std::tie(self.state, self.cause, self.ranks, self.message, self.ended);
  }

  [[nodiscard]] std::string first_line() const { return message.substr(0, message.find('\n')); }
  friend std::ostream& operator<<(std::ostream& out, const Outcome& outcome) {
    constexpr std::array kStates{"returned", "threw", "died", "crashed", "hung"};
    out << kStates.at(static_cast<std::size_t>(outcome.state));
    if (outcome.state == State::threw) out << ' ' << name(outcome.cause) << ": " << outcome.message;
    return outcome.log.empty() ? out : out << "\nand wrote: " << outcome.log;
  }

  State state = State::hung;
  Cause cause = Cause::system;  // this and the next two, if it threw
  std::vector<int> ranks;
  std::string message;
  std::int64_t ended = 0;  // in ticks of steady_clock, which all processes share
  std::string log;         // its standard error
};

// One process's side of a run.
struct Rank {
  [[nodiscard]] store::FileStore store(const std::string& name = "world") const {
    return {folder, {.name = name}};
  }
  // The group is kept until the process ends, or the test closes it.
  Group& join() {
    store::FileStore files = store();
    return groups.emplace_back(job.join(files, rank));
  }
  // A group of some of the ranks, made through a store as torch.distributed.new_group() does.
  Group& join(const std::string& name, const std::vector<int>& members) {
    Job part = job;
    part.options.name = name;
    part.options.global_ranks = members;
    part.placement.clear();
    for (const int member : members) part.placement.push_back(job.placement[member]);
    store::FileStore files = store(name);
    const auto own = std::ranges::find(members, rank) - members.begin();
    return groups.emplace_back(part.join(files, static_cast<int>(own)));
  }

  // Signals between ranks that do not pass through Sennit.
  void announce(const std::string& event) const {
    std::filesystem::create_directory(concat(folder, '/', event));  // which takes no descriptor
  }
  [[nodiscard]] bool has_seen(const std::string& event) const {
    return std::filesystem::exists(concat(folder, '/', event));
  }
  void await(const std::string& event) const {
    while (!has_seen(event)) std::this_thread::sleep_for(2ms);
  }
  void await_end_of(int other) const { await(concat(other, ".outcome")); }
  [[nodiscard]] bool has_ended(int other) const { return has_seen(concat(other, ".outcome")); }
  [[nodiscard]] std::string log_of(int other) const {
    return contents_of(concat(folder, '/', other, ".log"));
  }

  int rank;
  Job job;
  std::string folder;
  std::list<Group> groups{};
};

// Ranks that have ended stay alive, with their groups open, until all have. So no rank learns of a
// fault from another's exit, unless `leave` is set. The caller must have no other threads.
struct Processes {
  [[nodiscard]] std::vector<Outcome> run(const std::function<void(Rank&)>& body) const {
    const TemporaryFolder folder;
    const int size = static_cast<int>(job.placement.size());
    std::vector<pid_t> pids;
    for (int rank = 0; rank < size; ++rank) {
      pids.push_back(fork());
      if (pids.back() < 0) throw std::runtime_error("cannot fork");
      if (pids.back() == 0) be_rank({rank, job, folder.path}, body);
    }
    std::vector<Outcome> outcomes(pids.size());
    const Instant deadline = Clock::now() + patience;
    for (int rank = 0; rank < size; ++rank) {
      while (!absent.contains(rank) && Clock::now() < deadline &&
             !(leave ? has_exited(pids[rank]).has_value()
                     : look(folder.path, rank, pids[rank]).state != Outcome::State::hung)) {
        std::this_thread::sleep_for(10ms);
      }
    }
    for (int rank = 0; rank < size; ++rank) outcomes[rank] = look(folder.path, rank, pids[rank]);
    std::this_thread::sleep_for(linger);
    for (const pid_t pid : pids) kill(pid, SIGKILL);
    for (const pid_t pid : pids) waitpid(pid, nullptr, 0);
    return outcomes;
  }

  // The same, for a body that starts once all ranks have joined.
  [[nodiscard]] std::vector<Outcome> run_joined(
      const std::function<void(Rank&, Group&)>& body) const {
    return run([&](Rank& own) {
      Group& world = own.join();
      own.announce(concat("joined-", own.rank));
      for (int rank = 0; rank < world.size(); ++rank) own.await(concat("joined-", rank));
      body(own, world);
    });
  }

  Job job;
  std::set<int> absent{};  // ranks that are not waited for
  bool leave = false;      // whether ranks exit normally as soon as they have ended
  Duration patience = 50s;
  Duration linger{};  // for how long the ranks that stay outlive the last outcome

 private:
  [[noreturn]] void be_rank(Rank own, const std::function<void(Rank&)>& body) const {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const std::string stem = concat(own.folder, '/', own.rank);
    dup2(open((stem + ".log").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600), STDERR_FILENO);
    Outcome outcome;
    try {
      body(own);
      outcome.state = Outcome::State::returned;
    } catch (const Error& error) {
      outcome = {Outcome::State::threw, error.cause(), error.ranks(), error.what(), 0, {}};
    } catch (const std::exception& error) {
      outcome = {Outcome::State::threw, Cause::system, {}, error.what(), 0, {}};
    }
    outcome.ended = std::chrono::steady_clock::now().time_since_epoch().count();
    std::ofstream(stem + ".draft") << encode(outcome);
    std::filesystem::rename(stem + ".draft", stem + ".outcome");
    while (!leave) pause();
    close_all_groups();
    own.groups.clear();
    _exit(0);
  }

  static std::optional<siginfo_t> has_exited(pid_t pid) {
    siginfo_t how{};
    waitid(P_PID, static_cast<id_t>(pid), &how, WEXITED | WNOHANG | WNOWAIT);
    return how.si_pid == 0 ? std::nullopt : std::optional(how);
  }

  [[nodiscard]] Outcome look(const std::string& folder, int rank, pid_t pid) const {
    const std::optional<siginfo_t> end = has_exited(pid);
    const std::string stem = concat(folder, '/', rank);
    const auto told = decode<Outcome>(contents_of(stem + ".outcome"));
    Outcome outcome = told && (end || !leave) ? *told : Outcome{};
    outcome.log = contents_of(stem + ".log");
    if (end && !told) outcome.state = Outcome::State::died;
    const bool is_meant = !end || end->si_status == (end->si_code == CLD_EXITED ? 0 : SIGKILL);
    if (!is_meant) {
      outcome.log +=
          concat(end->si_code == CLD_EXITED ? "[status " : "[signal ", end->si_status, ']');
    }
    if (!is_meant || outcome.log.find("Sanitizer") != std::string::npos) {
      outcome.state = Outcome::State::crashed;
    }
    return outcome;
  }
};

// For a rank's body, where GoogleTest's checks would go unseen.
inline void require(bool holds, const std::string& what) {
  if (!holds) throw std::logic_error("it is not so that " + what);
}

[[noreturn]] inline void stay_away() {
  while (true) pause();
}

}  // namespace sennit::test
