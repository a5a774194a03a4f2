#include "watch/evidence.hpp"

namespace sennit {
namespace {

void merge(std::map<ProcessId, Departure>& departures, const Departure& told) {
  Departure& known = departures.try_emplace(told.process, told).first->second;
  if (told.farewell && (!known.farewell || told.farewell->last_error))
    known.farewell = told.farewell;
  for (std::size_t i = 0; i < kSequences; ++i) {
    const auto number = [i](const Departure& one) {
      return one.last_heard[i].value_or(Record()).number;
    };
    if (number(known) < number(told)) known.last_heard[i] = told.last_heard[i];
  }
}

const Departure* find_in(const std::map<ProcessId, Departure>& departures, ProcessId process) {
  const auto entry = departures.find(process);
  return entry == departures.end() ? nullptr : &entry->second;
}

}  // namespace

Evidence::Evidence(const Roster& roster, const Reports& reports)
    : roster(roster), reports(reports) {
  for (const auto& [process, report] : reports) {
    cut_off_.insert(report.cut_off.begin(), report.cut_off.end());
    for (const View& seen : report.views) {
      for (const Departure& told : seen.departures) {
        // A control connection can break while both its processes live.
        if (!told.farewell && has_answered(told.process)) continue;
        merge(from_any_group_, told);
        if (seen.group == roster.id()) merge(from_this_group_, told);
      }
    }
  }
}

const View* Evidence::view(int rank) const {
  const auto report = reports.find(roster[rank].process.id);
  return report == reports.end() ? nullptr : report->second.view_of(roster.id());
}

const Departure* Evidence::departure(int rank) const {
  return find_in(from_this_group_, roster[rank].process.id);
}

const Departure* Evidence::any_departure(ProcessId process) const {
  return find_in(from_any_group_, process);
}

const CallProgress* Evidence::progress(int rank) const {
  const Departure* gone = departure(rank);
  if (gone != nullptr && gone->farewell) return &*gone->farewell;
  const View* seen = view(rank);
  return seen == nullptr ? nullptr : &seen->progress;
}

bool Evidence::is_link_down(ProcessId one, ProcessId other) const {
  const auto says_so = [this](ProcessId from, ProcessId about) {
    const auto report = reports.find(from);
    return report != reports.end() &&
           std::ranges::any_of(report->second.links(), [about](const LinkReport& link) {
             return link.peer == about && link.is_silent;
           });
  };
  return says_so(one, other) || says_so(other, one);
}

Cause Evidence::why_silent(ProcessId process) const {
  if (any_departure(process) != nullptr) return Cause::dead;
  return cut_off_.contains(process) ? Cause::unreachable : Cause::frozen;
}

bool Evidence::has_witness(int rank) const {
  return std::ranges::any_of(roster.neighbours_of(rank),
                             [this](int neighbour) { return view(neighbour) != nullptr; });
}

std::string call_of(const std::string& group, Lane lane, std::uint64_t number) {
  return concat(lane == Lane::cuda ? "CUDA call #" : "call #", number, " of group ",
                in_quotes(group));
}

std::string describe(const Record& call, Lane lane, const std::string& group) {
  return call.number == 0 ? concat(describe(call), " in group ", in_quotes(group))
                          : concat(describe(call), ", ", call_of(group, lane, call.number));
}

std::string describe(const Wait& wait, const std::string& group) {
  return concat(wait.is_joining ? concat("joining group ", in_quotes(group))
                                : describe(wait.call, wait.lane, group),
                wait.site.empty() ? "" : concat(", at ", printable(wait.site)));
}

}  // namespace sennit
