#include "watch/evidence.hpp"

#include <set>

namespace sennit {

Evidence::Evidence(const Roster& roster, const Reports& reports)
    : roster(roster), reports(reports) {
  for (const auto& [process, report] : reports) {
    const View* seen = report.view_of(roster.id());
    if (seen == nullptr) continue;
    for (const Departure& told : seen->departures) {
      if (!roster.has(told.rank)) continue;
      Departure& known = departures_.try_emplace(told.rank, told).first->second;
      if (!known.farewell) known.farewell = told.farewell;
      if (told.last_heard &&
          (!known.last_heard || known.last_heard->number < told.last_heard->number)) {
        known.last_heard = told.last_heard;
      }
    }
  }
}

const View* Evidence::view(int rank) const {
  const auto report = reports.find(roster[rank].contact.id);
  return report == reports.end() ? nullptr : report->second.view_of(roster.id());
}

const Departure* Evidence::departure(int rank) const {
  const auto entry = departures_.find(rank);
  return entry == departures_.end() ? nullptr : &entry->second;
}

const Standing* Evidence::standing(int rank) const {
  const Departure* gone = departure(rank);
  if (gone != nullptr && gone->farewell) return &*gone->farewell;
  const View* seen = view(rank);
  return seen == nullptr ? nullptr : &seen->standing;
}

bool Evidence::is_complete() const {
  std::set<ProcessId> gone;
  for (int rank = 0; rank < roster.size(); ++rank) {
    const ProcessId process = roster[rank].contact.id;
    if (departure(rank) != nullptr) gone.insert(process);
    if (departure(rank) == nullptr && !has_answered(process)) return false;
  }
  for (const auto& [process, report] : reports) {
    for (const View& seen : report.views) {
      for (const Wait& wait : seen.waits) {
        for (const Wait::Target& target : wait.targets) {
          if (!has_answered(target.process) && !gone.contains(target.process)) return false;
        }
      }
    }
  }
  return true;
}

std::string Evidence::introduce(int rank) const {
  return concat("rank ", roster.global(rank), " (", roster[rank].contact.whereabouts(), ')');
}

std::vector<int> Evidence::global(const std::vector<int>& ranks) const {
  std::vector<int> named;
  named.reserve(ranks.size());
  for (const int rank : ranks) named.push_back(roster.global(rank));
  return named;
}

std::string call_of(const std::string& group, Lane lane, std::uint64_t number) {
  return concat(lane == Lane::cuda ? "CUDA call #" : "call #", number, " of group ",
                in_quotes(group));
}

std::string describe(const Record& call, Lane lane, const std::string& group) {
  return call.number == 0 ? concat(describe(call), " in group ", in_quotes(group))
                          : concat(describe(call), ", ", call_of(group, lane, call.number));
}

}  // namespace sennit
