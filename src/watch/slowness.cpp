#include "watch/slowness.hpp"

#include <algorithm>
#include <cmath>

#include "base/json.hpp"

namespace sennit {
namespace {

// In percent of a step. A straggler is in calls for this much less than the others are.
constexpr int kLeastLateness = 10;
// In percent. The network is named once its data takes this much of some rank's time.
constexpr int kLeastOnNetwork = 25;

struct Paced {
  int rank;
  Pace pace;
};

int median_of(const std::vector<Paced>& ranks, const auto& figure) {
  std::vector<int> figures;
  figures.reserve(ranks.size());
  for (const Paced& one : ranks) figures.push_back(static_cast<int>(figure(one.pace)));
  std::ranges::sort(figures);
  return figures[figures.size() / 2];
}

std::string milliseconds_text(double milliseconds) {
  if (milliseconds >= 1000) return seconds_text(1ms * milliseconds);
  return concat(json::number(milliseconds, milliseconds < 10 ? 1 : 0), " ms");
}

// A late rank spends less time in calls at two of its steps in three than most ranks do at two of
// theirs. That spares ranks which take turns, and a rank that is late now and then. It must spend
// less on average too, unlike a pipeline's first stage, which does all its waiting at once.
Slowness find_straggler(const Evidence& evidence, const std::vector<Paced>& ranks) {
  const int usual_low = median_of(ranks, [](const Pace& pace) { return pace.in_calls.low; });
  const int usual_mean = median_of(ranks, [](const Pace& pace) { return pace.in_calls.mean; });
  std::vector<Paced> late;
  std::vector<Paced> others;
  std::set<int> awaited;
  for (const Paced& one : ranks) {
    const bool is_late = one.pace.in_calls.high + kLeastLateness < usual_low &&
                         one.pace.in_calls.mean + kLeastLateness < usual_mean;
    (is_late ? late : others).push_back(one);
    if (!is_late) awaited.insert(std::max(one.pace.awaited, -1));
  }
  // Ranks in separate groups may never wait for each other. Inside NCCL, nobody knows who is
  // awaited.
  std::ranges::stable_sort(late, {}, [](const Paced& one) { return one.pace.in_calls.mean; });
  const auto slowest = std::ranges::find_if(late, [&](const Paced& one) {
    return awaited.contains(evidence.roster.global(one.rank)) || awaited.contains(-1);
  });
  if (slowest == late.end()) return {};
  std::vector<int> also_late;
  for (const Paced& one : late) {
    // A rank that only sends may never wait, and yet be far ahead.
    const bool keeps_step = one.pace.step_microseconds >= slowest->pace.step_microseconds / 2;
    if (one.rank != slowest->rank && keeps_step)
      also_late.push_back(evidence.roster.global(one.rank));
  }
  std::ranges::sort(also_late);
  const int cost = usual_mean - slowest->pace.in_calls.mean;
  const double step =
      median_of(others, [](const Pace& pace) { return pace.step_microseconds / 100; }) / 10.0;
  return {evidence.roster.global(slowest->rank),
          {},
          concat(evidence.roster.introduce(slowest->rank), " is a straggler: the others wait ",
                 milliseconds_text(step * cost / 100), " for it in each step of ",
                 milliseconds_text(step), ", which is ", cost, "% of the job's time",
                 also_late.empty() ? "" : concat(". Also late: ", rank_list(also_late)))};
}

// A slow link also delays the ranks that wait for its data to be passed on. But most of the time
// that ranks spend on data is then spent with the host at one of its ends.
Slowness find_slow_link(const Evidence& evidence, const std::vector<Paced>& ranks) {
  const Roster& roster = evidence.roster;
  std::map<int, int> members;  // by global rank
  for (int rank = 0; rank < roster.size(); ++rank) members[roster.global(rank)] = rank;
  struct Flow {
    std::array<int, 2> ends;
    int share;
  };
  std::vector<Flow> flows;
  std::map<std::string, int> by_host;
  int total = 0;
  int most = 0;
  for (const auto& [rank, pace] : ranks) {
    const auto remote = members.find(pace.remote);
    if (remote == members.end()) continue;
    flows.push_back({{rank, remote->second}, pace.on_remote});
    for (const std::string& host :
         std::set{roster[rank].process.host, roster[remote->second].process.host}) {
      by_host[host] += pace.on_remote;
    }
    total += pace.on_remote;
    most = std::max<int>(most, pace.on_network);
  }
  if (most < kLeastOnNetwork) return {};
  const auto& hub =
      *std::ranges::max_element(by_host, {}, [](const auto& host) { return host.second; });
  const Flow slowest = std::ranges::max(flows, {}, [&](const Flow& flow) {
    const auto is_hub = [&](int rank) { return roster[rank].process.host == hub.first; };
    return std::ranges::any_of(flow.ends, is_hub) ? flow.share : 0;
  });
  if (4 * hub.second < 3 * total || 2 * slowest.share < most) {
    return {{},
            {},
            concat("no rank is late, but data on the network takes up to ", most,
                   "% of a rank's time, and no one link stands out")};
  }
  const auto [one, other] = std::minmax(slowest.ends[0], slowest.ends[1]);
  return {{},
          {roster.global(one), roster.global(other)},
          concat("no rank is late, but the link between ", evidence.roster.introduce(one), " and ",
                 evidence.roster.introduce(other), " slows the job: its data takes ", slowest.share,
                 "% of the time")};
}

}  // namespace

std::string Slowness::straggler_json() const {
  return straggler ? json::number(*straggler) : json::kNull;
}

std::string Slowness::link_json() const { return link.empty() ? json::kNull : json::numbers(link); }

Slowness find_slowness(const Evidence& evidence) {
  std::vector<Paced> ranks;
  for (int rank = 0; rank < evidence.roster.size(); ++rank) {
    const auto report = evidence.reports.find(evidence.roster[rank].process.id);
    if (report == evidence.reports.end()) continue;
    if (const std::optional<Pace>& pace = report->second.pace) ranks.push_back({rank, *pace});
  }
  if (ranks.empty()) return {};
  Slowness found = find_straggler(evidence, ranks);
  return found.straggler ? found : find_slow_link(evidence, ranks);
}

}  // namespace sennit
