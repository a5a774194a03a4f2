// chaos FIRST [LAST [AT_ONCE]]: plays each seed of a range. A single seed is shown in full.
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>
#include <fstream>
#include <iostream>
#include <map>
#include <thread>

#include "chaos/play.hpp"
#include "support/network.hpp"

namespace sennit::test {
namespace {

// The exit statuses of a seed's process.
enum Result : std::uint8_t { kErrorsWereRight = 10, kAllFinished };

int play_seed(std::uint64_t seed, const Plan& plan, bool shows_all) {
  const Verdict verdict = play(plan);
  if (shows_all || !verdict.complaint.empty()) {
    std::cout << concat("seed ", seed, ':', verdict.complaint, '\n', plan.describe(),
                        verdict.transcript, "\n\n")
              << std::flush;
  }
  if (!verdict.complaint.empty()) return 1;
  return verdict.errors > 0 ? kErrorsWereRight : kAllFinished;
}

// A seed computes briefly and then sleeps. If many computed together, timeouts would run out on
// ranks that are merely starved.
void wait_for_a_lull() {
  for (int tries = 0; tries < 50; ++tries) {
    usleep(20'000);
    double average = 0;
    unsigned runnable = 0;
    std::ifstream("/proc/loadavg") >> average >> average >> average >> runnable;
    if (runnable <= 2 * std::thread::hardware_concurrency() + 4) return;
  }
}

int play_seeds(std::uint64_t first, std::uint64_t last, std::uint64_t at_once) {
  const bool can_cut = Network::is_possible();
  if (!can_cut)
    std::cout << "No links are cut: that takes root's rights and iproute2." << std::endl;
  std::map<pid_t, std::pair<std::uint64_t, Fault>> running;
  std::map<Fault, std::pair<int, int>> tally;  // seeds, and those that led to errors
  std::string failed;
  for (std::uint64_t seed = first; seed <= last || !running.empty();) {
    if (seed <= last && running.size() < at_once) {
      const Plan plan = Plan::draw(seed, can_cut);
      const pid_t pid = fork();
      if (pid < 0) throw std::runtime_error("cannot fork");
      if (pid == 0) _exit(play_seed(seed, plan, first == last));
      running[pid] = {seed++, plan.fault};
      wait_for_a_lull();
      continue;
    }
    int status = 0;
    const auto [ended, fault] = running.extract(wait(&status)).mapped();
    const int result = WIFEXITED(status) ? WEXITSTATUS(status) : 1;
    ++tally[fault].first;
    tally[fault].second += result == kErrorsWereRight ? 1 : 0;
    if (result != kErrorsWereRight && result != kAllFinished) failed += concat(' ', ended);
  }
  for (const auto& [fault, counts] : tally) {
    std::cout << kFaultNames.at(static_cast<std::size_t>(fault)) << ": " << counts.first
              << " seeds, " << counts.second << " with errors as expected\n";
  }
  std::cout << (failed.empty() ? "All seeds passed." : "Failed seeds:" + failed) << '\n';
  return failed.empty() ? 0 : 1;
}

}  // namespace
}  // namespace sennit::test

int main(int count, char** words) try {
  std::vector<std::uint64_t> numbers;
  for (const std::string_view word : std::span(words, count).subspan(1)) {
    const auto parsed = std::from_chars(word.begin(), word.end(), numbers.emplace_back());
    if (parsed.ec != std::errc() || parsed.ptr != word.end()) count = 0;
  }
  if (count < 2 || count > 4 || (count == 4 && numbers[2] == 0)) {
    std::cerr << "usage: chaos FIRST_SEED [LAST_SEED [HOW_MANY_AT_ONCE]]\n";
    return 2;
  }
  return sennit::test::play_seeds(numbers[0], numbers[count > 2 ? 1 : 0],
                                  count > 3 ? numbers[2] : 24);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
