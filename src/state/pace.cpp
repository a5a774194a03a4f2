#include "state/pace.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

namespace sennit {
namespace {

constexpr std::size_t kFewestSteps = 7;
constexpr std::size_t kMostSteps = 256;
// In seconds. Shorter steps are merged, since the scheduler's noise would outweigh them.
constexpr double kShortestStep = 2e-3;
// In seconds. This much work between two calls separates them, however much is usual.
constexpr double kClearGap = 0.5e-3;

// A call that lasts through this many later ones is some other thread's, and holds up no step.
constexpr std::size_t kMostOutlasted = 16;

// The part of a call that no call which arrived earlier overlaps, in seconds.
struct Stretch {
  std::uint64_t key;  // equal for calls that are alike
  double arrived;
  double from;
  double heard;
  double to;
  std::int32_t awaited;
  std::int32_t remote;
};

struct Step {
  double length = 0;
  double in_calls = 0;
  std::size_t first = 0;  // the index of its first Stretch
};

std::vector<Stretch> stretches_of(std::span<const TimedCall> calls) {
  std::vector<Stretch> stretches;
  stretches.reserve(calls.size());
  for (const TimedCall& call : calls) {
    const double began = 1e-9 * static_cast<double>(call.began - calls.front().began);
    const std::uint64_t what =
        mix(mix(call.group_handle, call.count), static_cast<std::uint64_t>(call.kind));
    const double arrived = began + call.arrived;
    stretches.push_back({mix(what, static_cast<std::uint32_t>(call.root)), arrived, arrived,
                         began + call.heard, began + call.ended, call.awaited, call.remote});
  }
  if (!std::ranges::is_sorted(stretches, {}, &Stretch::arrived)) {
    std::ranges::stable_sort(stretches, {}, &Stretch::arrived);
  }
  std::size_t kept = 0;
  for (std::size_t index = 0; index < stretches.size(); ++index) {
    const std::size_t later = index + kMostOutlasted;
    const bool outlasts = later < stretches.size() && stretches[later].to < stretches[index].to &&
                          stretches[later].arrived > stretches[index].arrived + kShortestStep;
    if (!outlasts) stretches[kept++] = stretches[index];
  }
  stretches.resize(kept);
  double covered = -HUGE_VAL;
  for (Stretch& stretch : stretches) {
    stretch.from = std::max(stretch.from, covered);
    stretch.heard = std::max(stretch.heard, stretch.from);
    covered = stretch.to = std::max(stretch.to, stretch.heard);
  }
  return stretches;
}

// A program does not say where its steps begin. The rarest of the calls that keep recurring comes
// about once in each. Returns its key, or nullopt if there is no such call.
std::optional<std::uint64_t> find_anchor(std::span<const Stretch> stretches) {
  struct Seen {
    std::size_t first = 0;
    std::size_t last = 0;
    std::size_t times = 0;
  };
  std::unordered_map<std::uint64_t, Seen> all;
  for (std::size_t index = 0; index < stretches.size(); ++index) {
    Seen& seen = all.try_emplace(stretches[index].key, Seen{index}).first->second;
    seen.last = index;
    ++seen.times;
  }
  std::optional<std::uint64_t> anchor;
  std::pair rarest(SIZE_MAX, SIZE_MAX);
  for (const auto& entry : all) {
    const Seen& seen = entry.second;
    // It must span half of the calls, or of the time, and reach into the last quarter.
    const auto spans = [&](const auto& place) {
      const double start = place(0);
      const double whole = place(stretches.size() - 1) - start;
      return 2 * (place(seen.last) - place(seen.first)) >= whole &&
             4 * (place(seen.last) - start) >= 3 * whole;
    };
    const bool recurs = seen.times > kFewestSteps &&
                        (spans([](std::size_t index) { return static_cast<double>(index); }) ||
                         spans([&](std::size_t index) { return stretches[index].from; }));
    if (!recurs || std::pair(seen.times, seen.first) >= rarest) continue;
    rarest = {seen.times, seen.first};
    anchor = entry.first;
  }
  return anchor;
}

// Ends a step after each piece that has `gap` seconds of the rank's own work.
std::vector<Step> merge(std::span<const Step> pieces, double gap) {
  std::vector<Step> steps;
  std::optional<Step> open;
  for (const Step& piece : pieces) {
    Step& step = open ? *open : open.emplace(Step{.first = piece.first});
    step.length += piece.length;
    step.in_calls += piece.in_calls;
    if (step.length < kShortestStep || piece.length - piece.in_calls < gap) continue;
    steps.push_back(step);
    open.reset();
  }
  return steps;
}

// A step begins at an anchor that follows some of the rank's own work, so that a burst of like
// calls stays in one step.
std::vector<Step> steps_of(std::span<const Stretch> stretches) {
  const std::optional<std::uint64_t> anchor = find_anchor(stretches);
  std::vector<Step> pieces;  // from each anchor to the next
  for (std::size_t index = 0; index < stretches.size(); ++index) {
    const Stretch& stretch = stretches[index];
    if (!anchor || stretch.key == *anchor) {
      if (!pieces.empty())
        pieces.back().length = stretch.from - stretches[pieces.back().first].from;
      pieces.push_back({.first = index});
    }
    if (!pieces.empty()) pieces.back().in_calls += stretch.to - stretch.from;
  }
  if (pieces.size() <= kFewestSteps) return {};
  pieces.pop_back();
  double own = 0;
  for (const Step& piece : pieces) own += piece.length - piece.in_calls;
  std::vector<Step> steps =
      merge(pieces, std::min(kClearGap, own / static_cast<double>(2 * pieces.size())));
  return steps.size() >= kFewestSteps ? steps : merge(pieces, 0);
}

std::uint8_t percentage(double part, double whole) {
  return static_cast<std::uint8_t>(std::lround(100 * std::clamp(part / whole, 0.0, 1.0)));
}

// Returns the rank that has the most seconds, and those.
std::pair<std::int32_t, double> most_of(const std::map<std::int32_t, double>& by_rank) {
  std::pair<std::int32_t, double> most(-1, 0);
  for (const auto& one : by_rank) {
    if (one.second > most.second) most = one;
  }
  return most;
}

}  // namespace

std::optional<Pace> measure_pace(std::span<const TimedCall> calls) {
  const std::vector<Stretch> stretches = stretches_of(calls);
  std::vector<Step> all = steps_of(stretches);
  if (all.size() < kFewestSteps) return std::nullopt;
  const std::span steps = std::span(all).last(std::min(all.size(), kMostSteps));
  const std::span recent = std::span(stretches).subspan(steps.front().first);
  std::vector<std::uint8_t> shares;
  for (const Step& step : steps) shares.push_back(percentage(step.in_calls, step.length));
  std::ranges::sort(shares);
  std::ranges::sort(steps, {}, &Step::length);
  const std::span usual = steps.first(steps.size() - 1 - (steps.size() / 20));
  Step sum;
  for (const Step& step : usual) {
    sum.length += step.length;
    sum.in_calls += step.in_calls;
  }
  const std::size_t third = steps.size() / 3;
  Pace pace;
  pace.step_microseconds = static_cast<std::uint32_t>(
      std::min<double>(1e6 * sum.length / static_cast<double>(usual.size()), UINT32_MAX));
  pace.in_calls = {shares[third], percentage(sum.in_calls, sum.length),
                   shares[steps.size() - 1 - third]};

  std::map<std::int32_t, double> by_awaited;
  std::map<std::int32_t, double> by_remote;
  double on_network = 0;
  for (const Stretch& stretch : recent) {
    // A single long wait, as for a checkpoint, counts as one step's.
    by_awaited[stretch.awaited] += std::min(stretch.heard - stretch.from, usual.back().length);
    if (stretch.remote < 0) continue;
    by_remote[stretch.remote] += stretch.to - stretch.heard;
    on_network += stretch.to - stretch.heard;
  }
  const double whole = recent.back().to - recent.front().from;
  pace.awaited = most_of(by_awaited).first;
  pace.on_network = percentage(on_network, whole);
  pace.remote = most_of(by_remote).first;
  pace.on_remote = percentage(most_of(by_remote).second, whole);
  return pace;
}

double seconds_waited(std::span<const TimedCall> calls) {
  double seconds = 0;
  for (const Stretch& stretch : stretches_of(calls)) seconds += stretch.heard - stretch.from;
  return seconds;
}

}  // namespace sennit
