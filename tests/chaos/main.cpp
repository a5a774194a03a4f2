// chaos [network | elastic] FIRST [LAST [AT_ONCE]]: plays each seed of a range: with one fault that
// must be named, with the network's faults, or with ranks that die and join. A single seed is shown
// in full.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iostream>
#include <map>
#include <thread>

#include "chaos/elastic.hpp"
#include "chaos/play.hpp"
#include "support/network.hpp"
#include "support/skips.hpp"

namespace sennit::test {
namespace {

struct Result {
  bool passed;
  bool had_errors;
  Duration delay;
  std::array<int, 3> mishaps;
};

Result play_seed(std::uint64_t seed, const Plan& plan, bool shows_all) {
  const Verdict verdict = play(plan);
  if (shows_all || !verdict.complaint.empty()) {
    std::cout << concat("seed ", seed, ':', verdict.complaint, '\n', plan.describe(),
                        verdict.transcript, "\n\n")
              << std::flush;
  }
  return {verdict.complaint.empty(), verdict.delay.has_value(), verdict.delay.value_or(0s),
          verdict.mishaps};
}

// A seed computes briefly and then sleeps. If many computed together, timeouts would run out on
// ranks that are merely starved.
void wait_for_a_lull() {
  for (int tries = 0; tries < 10; ++tries) {
    usleep(20'000);
    double average = 0;
    unsigned runnable = 0;
    std::ifstream("/proc/loadavg") >> average >> average >> average >> runnable;
    if (runnable <= 2 * std::thread::hardware_concurrency() + 4) return;
  }
}

// A seed whose process crashes leaves a result of zeros.
template <class Play, class Outcome = std::invoke_result_t<Play, std::uint64_t>>
std::span<Outcome> each_in_a_process(std::uint64_t first, std::uint64_t last, std::uint64_t at_once,
                                     const Play& play_one) {
  const std::span results(share<Outcome>(last - first + 1), last - first + 1);
  std::uint64_t running = 0;
  for (std::uint64_t seed = first; seed <= last; ++seed) {
    for (; running >= at_once; --running) wait(nullptr);
    const pid_t pid = fork();
    if (pid < 0) throw std::runtime_error("cannot fork");
    if (pid == 0) {
      results[seed - first] = play_one(seed);
      _exit(0);
    }
    ++running;
    wait_for_a_lull();
  }
  for (; running > 0; --running) wait(nullptr);
  return results;
}

int conclude(const std::string& failed) {
  std::cout << (failed.empty() ? "All seeds passed." : "Failed seeds:" + failed) << '\n';
  return failed.empty() ? 0 : 1;
}

int play_elastic_seeds(std::uint64_t first, std::uint64_t last, std::uint64_t at_once) {
  const std::span results = each_in_a_process(
      first, last, at_once, [&](std::uint64_t seed) { return play_elastic(seed, first == last); });
  ElasticTally sum;
  std::string failed;
  for (std::uint64_t seed = first; seed <= last; ++seed) {
    const ElasticTally& tally = results[seed - first];
    if (!tally.passed) failed += concat(' ', seed);
    sum.steps += tally.steps;
    sum.kills += tally.kills;
    sum.kills_in_changes += tally.kills_in_changes;
    sum.newcomers += tally.newcomers;
  }
  std::cout << concat(sum.steps, " checked steps met ", sum.kills, " kills, ", sum.kills_in_changes,
                      " of them during a change, and ", sum.newcomers, " newcomers.\n");
  return conclude(failed);
}

int play_seeds(decltype(Plan::draw)& draw, std::uint64_t first, std::uint64_t last,
               std::uint64_t at_once) {
  const bool can_cut = Network::has_firewall();
  if (!can_cut) {
    std::cout << "No links are cut: that takes root's rights, iproute2 and nftables." << '\n'
              << std::flush;
    record_skip("chaos/cut", "it takes root's rights, iproute2 and nftables");
  }
  const std::span results = each_in_a_process(first, last, at_once, [&](std::uint64_t seed) {
    return play_seed(seed, draw(seed, can_cut), first == last);
  });

  std::map<std::string, std::vector<Duration>> delays;
  std::string failed;
  std::array<int, 3> mishaps{};
  std::size_t steps = 0;
  for (std::uint64_t seed = first; seed <= last; ++seed) {
    const Plan plan = draw(seed, can_cut);
    const Result& result = results[seed - first];
    if (!result.passed) failed += concat(' ', seed);
    steps += plan.steps.size();
    for (std::size_t kind = 0; kind < mishaps.size(); ++kind)
      mishaps.at(kind) += result.mishaps.at(kind);
    if (!result.had_errors) continue;
    delays[concat(kFaultNames.at(static_cast<std::size_t>(plan.fault)),
                  plan.is_prompt() ? "" : ", which may need a timeout")]
        .push_back(result.delay);
  }
  if (&draw == &Plan::draw_for_network) {
    std::cout << concat(steps, " steps met ", mishaps[0], " resets, ", mishaps[1],
                        " altered bytes and ", mishaps[2], " black holes.\n");
    if (mishaps[0] + mishaps[1] == 0) failed += " (no fault happened)";
  }
  if (!delays.empty()) std::cout << "From the fault to the last error:\n";
  for (auto& [fault, times] : delays) {
    std::ranges::sort(times);
    std::cout << "  " << fault << ": " << times.size() << " seeds with errors, median "
              << seconds_text(times[times.size() / 2]) << ", longest " << seconds_text(times.back())
              << '\n';
  }
  return conclude(failed);
}

}  // namespace
}  // namespace sennit::test

int main(int count, char** words) try {
  using sennit::test::Plan;
  const std::string_view mode = count > 1 ? words[1] : "";
  if (mode == "network" || mode == "elastic") {
    ++words;
    --count;
  }
  std::vector<std::uint64_t> numbers;
  for (const std::string_view word : std::span(words, count).subspan(1)) {
    const auto parsed = std::from_chars(word.begin(), word.end(), numbers.emplace_back());
    if (parsed.ec != std::errc() || parsed.ptr != word.end()) count = 0;
  }
  if (count < 2 || count > 4 || (count > 2 && numbers[1] < numbers[0]) ||
      (count == 4 && numbers[2] == 0)) {
    std::cerr << "usage: chaos [network | elastic] FIRST_SEED [LAST_SEED [HOW_MANY_AT_ONCE]]\n";
    return 2;
  }
#ifdef SENNIT_EMULATED
  if (mode == "network") {
    const std::string why = "qemu lacks TCP_INFO, by which a black hole is found";
    std::cout << "Skipped: " << why << '\n';
    sennit::test::record_skip("chaos/network", why);
    return 0;
  }
#endif
  const std::uint64_t last = numbers[count > 2 ? 1 : 0];
  const std::uint64_t at_once = count > 3 ? numbers[2] : 24;
  if (mode == "elastic") return sennit::test::play_elastic_seeds(numbers[0], last, at_once);
  return sennit::test::play_seeds(mode == "network" ? Plan::draw_for_network : Plan::draw,
                                  numbers[0], last, at_once);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
