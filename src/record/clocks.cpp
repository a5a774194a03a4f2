// Puts a job's records on one clock.
#include <algorithm>
#include <cmath>

#include "record/job.hpp"

namespace sennit::record {
namespace {

// Clocks drift, and the end of a job matters most. So only this many of its last calls are used.
constexpr std::size_t kCallsCompared = 64;

// An event that all members of a group see at about the same time: the end of a collective that
// needs them all or, with the number zero, the end of joining.
using SharedEvent = std::tuple<std::uint64_t, bool, std::uint64_t>;

// Returns the events of a record, on its own clock.
std::vector<std::pair<SharedEvent, double>> events_of(const Recording& recording) {
  std::vector<std::pair<SharedEvent, double>> events;
  for (auto call = recording.calls.rbegin(); call != recording.calls.rend(); ++call) {
    const GroupNote* group = recording.group_of(*call);
    if (group == nullptr || !needs_everyone(call->kind) || call->state != TimedCall::State::done)
      continue;
    events.emplace_back(SharedEvent(group->id, bool{call->on_device}, call->number),
                        (1e-9 * static_cast<double>(call->began)) + call->ended);
    if (events.size() == kCallsCompared) break;
  }
  for (const GroupNote& group : recording.notes.groups) {
    if (group.id != 0)
      events.emplace_back(SharedEvent(group.id, false, 0),
                          1e-9 * static_cast<double>(group.joined));
  }
  return events;
}

// Returns the offset that puts the events of one clock where `known` has them, if it has any. The
// end of joining is the less exact, and counts only if there is nothing else.
std::optional<double> offset_by_events(const std::vector<Recording*>& recordings,
                                       const std::map<SharedEvent, double>& known) {
  std::array<std::vector<double>, 2> offsets;
  for (const Recording* recording : recordings) {
    for (const auto& [event, time] : events_of(*recording)) {
      const auto same = known.find(event);
      if (same != known.end())
        offsets[std::get<2>(event) == 0 ? 1 : 0].push_back(same->second - time);
    }
  }
  for (std::vector<double>& found : offsets) {
    std::ranges::sort(found);
    if (!found.empty()) return found[found.size() / 2];
  }
  return std::nullopt;
}

}  // namespace

void align_clocks(Job& job) {
  std::map<std::uint64_t, std::vector<Recording*>> unaligned;  // by clock
  for (Recording& recording : job.recordings)
    unaligned[recording.notes.clock].push_back(&recording);
  const double reference = 1e-9 * static_cast<double>(job.recordings.front().notes.started_utc);
  std::map<SharedEvent, double> known;
  const auto align = [&](std::uint64_t clock, double offset) {
    for (Recording* recording : unaligned[clock]) {
      recording->offset = offset;
      for (const auto& [event, time] : events_of(*recording))
        known.try_emplace(event, time + offset);
    }
    unaligned.erase(clock);
  };
  // The first host, and any that shares no event with those before it, goes by its time of day.
  for (const Recording& first : job.recordings) {
    const Notes& notes = first.notes;
    if (!unaligned.contains(notes.clock)) continue;
    align(notes.clock, (1e-9 * static_cast<double>(notes.started_utc)) - reference -
                           (1e-9 * static_cast<double>(notes.started)));
    for (auto next = unaligned.begin(); !known.empty() && next != unaligned.end();) {
      const std::optional<double> offset = offset_by_events(next->second, known);
      if (offset) align(next->first, *offset);
      next = offset ? unaligned.begin() : std::next(next);
    }
  }
  double start = HUGE_VAL;
  for (const Recording& recording : job.recordings)
    start = std::min(start, recording.at(recording.notes.started));
  for (Recording& recording : job.recordings) recording.offset -= start;
  job.started_utc = reference + start;
}

}  // namespace sennit::record
