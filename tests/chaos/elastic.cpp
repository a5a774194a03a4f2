#include "chaos/elastic.hpp"

#include <cmath>
#include <iostream>
#include <numeric>
#include <random>
#include <utility>

#include "base/hash.hpp"
#include "chaos/play.hpp"
#include "sennit/detail.hpp"
#include "support/processes.hpp"

namespace sennit::test {
namespace {

constexpr int kMostProcesses = 20;
constexpr int kMostLists = 16;
// Nothing here may need a timeout, so only a hang reaches this.
constexpr std::chrono::seconds kElasticPatience = 60s;

// What a launcher's coordinator would hold, in memory that all the processes share.
struct Board {
  struct Seat {
    std::array<char, 2048> handle;
    std::atomic<bool> has_handle;
    std::atomic<bool> is_killed;  // set just before the kill
    std::atomic<bool> is_changing;
    std::atomic<bool> has_finished;
    std::atomic<std::uint32_t> last_members;  // a bit for each process
    std::atomic<int> steps;
  };
  struct List {
    int size;
    std::array<int, kMostProcesses> processes;
  };

  [[nodiscard]] std::vector<int> members(int epoch) const {
    const List& list = lists.at(epoch);
    return {list.processes.begin(), list.processes.begin() + list.size};
  }

  std::array<Seat, kMostProcesses> seats;
  std::array<List, kMostLists> lists;  // by epoch
  std::atomic<int> epochs;             // the number of lists that have been published
  std::atomic<bool> is_ending;
};

std::uint32_t bits_of(const std::vector<int>& processes) {
  std::uint32_t bits = 0;
  for (const int process : processes) bits |= 1U << process;
  return bits;
}

void await(const std::function<bool()>& holds) {
  const Instant deadline = Clock::now() + kElasticPatience;
  while (!holds() && Clock::now() < deadline) std::this_thread::sleep_for(200us);
}

// One process of the job. Its members are named by their processes' numbers.
class Worker {
 public:
  Worker(Board& board, int own, std::uint64_t seed)
      : board_(board), seat_(board.seats.at(own)), own_(own), seed_(seed) {
    const std::string handle = Group::own_handle();
    require(handle.size() < seat_.handle.size(), "the handle fits");
    std::ranges::copy(handle, seat_.handle.begin());
    seat_.has_handle = true;
  }

  // Tries every list that has this process, in order.
  void follow_lists() {
    for (int epoch = 0; true; ++epoch) {
      await([&] { return board_.epochs > epoch || board_.is_ending; });
      if (board_.epochs <= epoch) return;
      members_ = board_.members(epoch);
      if (std::ranges::count(members_, own_) == 0) continue;
      try {
        Group group = join(epoch);
        work(group, [&] { return board_.epochs > epoch + 1 || board_.is_ending; });
        if (seed_ % 4 == 0) detail::retire(group);
      } catch (const Error& error) {
        check(error);
      }
    }
  }

  // The first list has every process, and each death shrinks it.
  void shrink_until_the_end() {
    await([&] { return board_.epochs > 0; });
    members_ = board_.members(0);
    Group group = join(0);
    while (true) {
      std::vector<int> blamed;
      try {
        return work(group, [&] { return board_.is_ending.load(); });
      } catch (const Error& error) {
        check(error);
        for (const int process : error.ranks())
          blamed.push_back(
              static_cast<int>(std::ranges::find(members_, process) - members_.begin()));
      }
      seat_.is_changing = true;
      if (seed_ % 4 == 1) group.abort();
      const std::vector<int> left = detail::agree_on_survivors(group, blamed, kElasticPatience);
      const std::vector<int> before = std::exchange(members_, {});
      for (const int rank : left) members_.push_back(before[rank]);
      Group next = detail::shrink(group, left, options());
      detail::retire(group);
      group = std::move(next);
      seat_.is_changing = false;
      ++generation_;
    }
  }

 private:
  [[nodiscard]] GroupOptions options() const {
    return {.timeout = kElasticPatience, .global_ranks = members_};
  }

  Group join(int epoch) {
    std::vector<std::string> handles;
    handles.reserve(members_.size());
    for (const int process : members_) handles.emplace_back(board_.seats.at(process).handle.data());
    generation_ = epoch;
    seat_.is_changing = true;
    Group group = Group::from_handles(handles, epoch, options());
    seat_.is_changing = false;
    return group;
  }

  // Every error must blame processes that have been killed, and no others.
  void check(const Error& error) {
    seat_.is_changing = false;
    std::cerr << concat("group ", generation_, ": ", error.what(), '\n');
    const auto is_killed = [this](int process) {
      return board_.seats.at(process).is_killed.load();
    };
    require(error.cause() == Cause::dead && !error.ranks().empty() &&
                std::ranges::all_of(error.ranks(), is_killed),
            "the error names only ranks that were killed");
  }

  // Makes steps until every member `may_stop`.
  void work(Group& group, const std::function<bool()>& may_stop) {
    require(group.size() == std::ssize(members_) && members_[group.rank()] == own_,
            "the ranks are as listed");
    for (int step = 0; true; ++step) {
      make_step(group, step);
      ++seat_.steps;
      std::int32_t stops = may_stop() ? 1 : 0;
      group.all_reduce(std::span(&stops, 1), Op::min);
      if (stops == 1) break;
      std::this_thread::sleep_for(1ms);
    }
    seat_.last_members = bits_of(members_);
  }

  // The values differ between groups, so that any from an earlier one is wrong.
  [[nodiscard]] std::vector<std::int64_t> values(int process, int step, std::size_t count) const {
    std::vector<std::int64_t> all(count);
    const std::uint64_t first = mix(mix(mix(generation_, bits_of(members_)), process), step) >> 16;
    std::iota(all.begin(), all.end(), static_cast<std::int64_t>(first));
    return all;
  }

  void make_step(Group& group, int step) const {
    constexpr std::array<std::size_t, 4> kCounts{1, 300, 9000, 70000};
    const std::uint64_t draw = mix(mix(seed_, generation_), step);
    const std::size_t count = kCounts.at(draw % kCounts.size());
    const int size = group.size();
    const int behind = (group.rank() + size - 1) % size;
    const int root = static_cast<int>((draw >> 8) % size);
    std::vector<std::int64_t> data = values(own_, step, count);
    std::vector<std::int64_t> expected(count);
    switch ((draw >> 32) % 3) {
      case 0:
        group.all_reduce(std::span(data), Op::sum, {.async = (draw >> 16) % 2 == 0}).wait();
        for (const int process : members_)
          std::ranges::transform(expected, values(process, step, count), expected.begin(),
                                 std::plus());
        break;
      case 1:
        group.broadcast(std::span(data), root);
        expected = values(members_[root], step, count);
        break;
      default: {
        // A short send returns at once, so a failure often leaves its message unreceived.
        data.resize(std::min<std::size_t>(count, kCounts[1]));
        group.send(std::span(data), (group.rank() + 1) % size);
        group.barrier();
        group.recv(std::span(data), behind);
        expected = values(members_[behind], step, data.size());
      }
    }
    require(data == expected, concat("step ", step, " of group ", generation_, " is right"));
  }

  Board& board_;
  Board::Seat& seat_;
  int own_;
  std::uint64_t seed_;
  int generation_ = 0;
  std::vector<int> members_;
};

// Starts and kills the processes, and publishes the lists.
class Director {
 public:
  explicit Director(std::uint64_t seed)
      : seed_(seed), random_(seed), hosts_(pick(1, 3)), shrinks_(seed % 2 == 1) {}

  void play() {
    for (int count = shrinks_ ? pick(3, 12) : pick(2, 8); count > 0; --count) start();
    publish();
    if (shrinks_) {
      await([this] { return all_members([](const auto& seat) { return seat.steps > 0; }); });
    }
    for (int round = pick(2, 6); round > 0; --round) shrinks_ ? kill_some() : change_members();
    pause_a_little();
    board_.is_ending = true;
    await([this] {
      return std::ranges::all_of(living_,
                                 [this](int one) { return seat(one).has_finished.load(); });
    });
  }

  ElasticTally conclude(bool shows_all) {
    std::string complaint;
    for (const int process : members_) {
      if (seat(process).last_members != bits_of(members_))
        complaint +=
            concat(" process ", process, " did not end in the group of all that were left;");
    }
    for (const int process : living_) kill(pids_[process], SIGKILL);
    for (const int process : living_) waitpid(pids_[process], nullptr, 0);
    for (int process = 0; process < std::ssize(pids_); ++process) {
      const std::string log = contents_of(log_of(process));
      const bool is_stuck = !seat(process).is_killed && !seat(process).has_finished;
      if (is_stuck || log.find(kWrong) != std::string::npos ||
          log.find("Sanitizer") != std::string::npos)
        complaint += concat(" process ", process, is_stuck ? " hung or crashed;" : " went wrong;");
      transcript_ += concat("process ", process, ":\n", log);
      tally_.steps += seat(process).steps;
    }
    tally_.passed = complaint.empty();
    if (shows_all || !tally_.passed)
      std::cout << concat("seed ", seed_, ':', complaint, '\n', transcript_, '\n') << std::flush;
    return tally_;
  }

 private:
  static constexpr std::string_view kWrong = "WRONG: ";

  int pick(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }
  [[nodiscard]] Board::Seat& seat(int process) const { return board_.seats.at(process); }
  [[nodiscard]] std::string log_of(int process) const { return concat(folder_.path, '/', process); }
  [[nodiscard]] bool all_members(const auto& holds) const {
    return std::ranges::all_of(members_, [&](int process) { return holds(seat(process)); });
  }
  // From nothing to 30 ms, and as often within each power of ten.
  void pause_a_little() {
    std::this_thread::sleep_for(pick(0, 30) * 1us * std::pow(10, pick(0, 3)));
  }

  [[noreturn]] void be_worker(int process, int host) const {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open(log_of(process).c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600), STDERR_FILENO);
    // NOLINTBEGIN(concurrency-mt-unsafe): there is one thread
    setenv("SENNIT_INTERFACES", "lo", 1);
    setenv("SENNIT_HOST", concat('h', host).c_str(), 1);
    // NOLINTEND(concurrency-mt-unsafe)
    try {
      Worker worker(board_, process, seed_);
      shrinks_ ? worker.shrink_until_the_end() : worker.follow_lists();
    } catch (const std::exception& error) {
      std::cerr << concat(kWrong, error.what(), '\n');
    }
    seat(process).has_finished = true;
    stay_away();
  }

  void start() {
    const int process = static_cast<int>(pids_.size());
    const int host = pick(1, hosts_);
    pids_.push_back(fork());
    if (pids_.back() < 0) throw std::runtime_error("cannot fork");
    if (pids_.back() == 0) be_worker(process, host);
    await([&] { return seat(process).has_handle.load(); });
    living_.push_back(process);
    members_.push_back(process);
    transcript_ += concat("start ", process, " on host ", host, '\n');
  }

  void publish() {
    std::ranges::shuffle(members_, random_);
    Board::List& list = board_.lists.at(board_.epochs);
    list.size = static_cast<int>(members_.size());
    std::ranges::copy(members_, list.processes.begin());
    transcript_ += concat("list ", board_.epochs.load(), ':');
    for (const int process : members_) transcript_ += concat(' ', process);
    transcript_ += '\n';
    ++board_.epochs;
  }

  [[nodiscard]] bool is_changing() const {
    return !all_members([](const auto& seat) { return !seat.is_changing; });
  }

  // Half of the time it waits for a change to be under way, if one is to come.
  void kill_one(bool is_change_due) {
    const Instant limit = Clock::now() + 300ms;
    if (is_change_due && pick(0, 1) == 0) {
      while (!is_changing() && Clock::now() < limit) std::this_thread::sleep_for(20us);
    } else {
      pause_a_little();
    }
    if (members_.size() < 2) return;
    const int victim = members_[pick(0, static_cast<int>(members_.size()) - 1)];
    const bool is_in_change = is_changing();
    seat(victim).is_killed = true;
    kill(pids_[victim], SIGKILL);
    waitpid(pids_[victim], nullptr, 0);
    std::erase(members_, victim);
    std::erase(living_, victim);
    ++tally_.kills;
    tally_.kills_in_changes += is_in_change ? 1 : 0;
    transcript_ += concat("kill ", victim, is_in_change ? " during a change\n" : "\n");
  }

  void kill_some() {
    kill_one(false);
    if (pick(0, 1) == 0) kill_one(true);
  }

  // A living process may be left out of one list, and taken into a later one.
  void change_members() {
    for (int count = pick(0, 2); count > 0; --count) kill_one(true);
    for (int count = pick(0, 2); count > 0; --count, ++tally_.newcomers) start();
    members_ = living_;
    if (members_.size() > 2 && pick(0, 3) == 0) members_.erase(members_.begin() + pick(0, 2));
    pause_a_little();
    publish();
  }

  std::uint64_t seed_;
  std::mt19937_64 random_;
  int hosts_;
  bool shrinks_;
  Board& board_ = *share<Board>(1);
  TemporaryFolder folder_;
  std::vector<pid_t> pids_;  // by process
  std::vector<int> living_;
  std::vector<int> members_;  // the living ones of the latest list
  std::string transcript_;
  ElasticTally tally_;
};

}  // namespace

ElasticTally play_elastic(std::uint64_t seed, bool shows_all) {
  Director director(seed);
  director.play();
  return director.conclude(shows_all);
}

}  // namespace sennit::test
