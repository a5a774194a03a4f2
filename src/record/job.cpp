#include "record/job.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace sennit::record {
namespace {

// How far apart two hosts' clocks may be, in seconds, for ranks that never met to be of one job.
constexpr double kClockSlack = 10;

double utc_of(const Recording& recording, std::int64_t time) {
  return 1e-9 * (static_cast<double>(recording.notes.started_utc) +
                 static_cast<double>(time - recording.notes.started));
}

// A process that joined no group knows only a name and a size. It is taken to be of a job that has
// those, lacks its rank, and ran at about the same time. Returns the seconds between their starts.
std::optional<double> distance_from(const Job& job, const Recording& lone) {
  const GroupNote& group = lone.world();
  if (job.world().name != group.name || job.world().size != group.size) return std::nullopt;
  bool overlaps = false;
  for (const Recording& other : job.recordings) {
    if (job.rank_of(other) == group.global(group.rank)) return std::nullopt;
    overlaps |= utc_of(other, other.notes.started) <= utc_of(lone, lone.last_sign) + kClockSlack &&
                utc_of(lone, lone.notes.started) <= utc_of(other, other.last_sign) + kClockSlack;
  }
  const Recording& first = job.recordings.front();
  if (!overlaps) return std::nullopt;
  return std::abs(utc_of(first, first.notes.started) - utc_of(lone, lone.notes.started));
}

// Returns a number for each record, which is equal for those that groups link.
std::vector<std::size_t> components_of(const std::vector<Recording>& recordings) {
  std::vector<std::size_t> parents(recordings.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root_of = [&parents](std::size_t index) {
    while (parents[index] != index) index = parents[index] = parents[parents[index]];
    return index;
  };
  std::map<std::uint64_t, std::size_t> first_members;
  for (std::size_t index = 0; index < recordings.size(); ++index) {
    for (const GroupNote& group : recordings[index].notes.groups) {
      if (group.id == 0) continue;
      const std::size_t root = root_of(first_members.try_emplace(group.id, index).first->second);
      parents[root_of(index)] = root;
    }
  }
  for (std::size_t index = 0; index < parents.size(); ++index) parents[index] = root_of(index);
  return parents;
}

}  // namespace

int Job::rank_of(const Recording& recording) const {
  const std::vector<GroupNote>& groups = recording.notes.groups;
  const auto same = std::ranges::find(groups, world().id, &GroupNote::id);
  const GroupNote& group = same != groups.end() && same->id != 0 ? *same : recording.world();
  return group.global(group.rank);
}

std::vector<int> Job::unrecorded() const {
  const GroupNote& group = world();
  std::set<int> ranks;
  for (int rank = 0; rank < group.size; ++rank) ranks.insert(group.global(rank));
  for (const Recording& recording : recordings) ranks.erase(rank_of(recording));
  return {ranks.begin(), ranks.end()};
}

std::vector<Job> sort_into_jobs(std::vector<Recording> recordings) {
  const auto has_joined = [](const Recording& one) {
    return std::ranges::any_of(one.notes.groups,
                               [](const GroupNote& group) { return group.id != 0; });
  };
  // A job's first record is then one that has its largest group.
  std::ranges::sort(recordings, {}, [&](const Recording& one) {
    return std::tuple(!has_joined(one), -one.world().size, one.world().id == 0,
                      one.notes.started_utc);
  });
  const std::vector<std::size_t> components = components_of(recordings);
  std::vector<Job> jobs;
  std::map<std::size_t, std::size_t> job_of;
  for (std::size_t index = 0; index < recordings.size(); ++index) {
    Recording& recording = recordings[index];
    std::size_t job = job_of.try_emplace(components[index], jobs.size()).first->second;
    double nearest = HUGE_VAL;
    for (std::size_t other = 0; !has_joined(recording) && other < jobs.size(); ++other) {
      const double distance = distance_from(jobs[other], recording).value_or(HUGE_VAL);
      if (distance < nearest) job = other;
      nearest = std::min(nearest, distance);
    }
    if (job == jobs.size()) jobs.emplace_back();
    jobs[job].recordings.push_back(std::move(recording));
  }
  for (Job& job : jobs) align_clocks(job);
  std::ranges::sort(jobs, {}, &Job::started_utc);
  return jobs;
}

}  // namespace sennit::record
