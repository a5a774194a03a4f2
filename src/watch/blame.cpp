#include "watch/blame.hpp"

#include <algorithm>
#include <set>

namespace sennit {
namespace {

// Reports are made at different moments. A wait counts only once it has lasted long enough not to
// be a passing state.
constexpr std::uint64_t kSteadyMilliseconds = 100;
constexpr std::size_t kMostLines = 6;

std::string last_call_of(const Standing& standing) {
  const Record* last = nullptr;
  for (const std::vector<Record>& records : standing.records) {
    if (last == nullptr && !records.empty()) last = &records.back();
  }
  if (last == nullptr) return "It has started no collective in this group.";
  return concat("Its last collective in this group was #", last->number, ", ", describe(*last),
                '.');
}

// A rank that is in trouble itself passes the blame on.
Failure secondary(Failure trouble, const std::string& consequence) {
  const std::size_t first_line = trouble.message.find('\n');
  trouble.message.insert(std::min(first_line, trouble.message.size()), concat('\n', consequence));
  trouble.first_failed = {};
  trouble.while_joining = false;
  return trouble;
}

Failure desertion(const Evidence& evidence, const Wait& wait, int rank) {
  const Departure& departure = *evidence.departure(rank);
  const std::string who = evidence.introduce(rank);
  const std::string call = describe(wait.call, wait.lane, evidence.roster.name);
  const std::vector<int> ranks{evidence.roster.global(rank)};
  if (departure.farewell && departure.farewell->trouble) {
    return secondary(*departure.farewell->trouble,
                     concat("After that error ", who, " left, before its part of ", call, '.'));
  }
  if (departure.farewell) {
    return {
        Cause::departed,
        concat(who, " left before doing its part of ", call, '\n',
               last_call_of(*departure.farewell),
               "\nIt closed the group or exited. Look for an exception or an early return there."),
        ranks};
  }
  const std::optional<Record>& heard = departure.last_heard;
  return {
      Cause::dead,
      concat(who, " died before doing its part of ", call,
             heard
                 ? concat("\nIts last known call was #", heard->number, ", ", describe(*heard), '.')
                 : "",
             "\nLook at its output for a crash, and at its host's log for an out-of-memory kill."),
      ranks};
}

// Follows who waits for whom, across groups, to the processes that wait for nobody.
class Trace {
 public:
  Trace(const Evidence& evidence, int rank, const Wait& wait) : evidence_(evidence), wait_(wait) {
    const Roster& roster = evidence.roster;
    const Hop origin{
        {roster[rank].contact.id, roster.global(rank)}, roster.id(), &roster.name, &wait};
    path_.push_back(origin);
    for (const Wait::Target& target : first_targets(rank)) visit(target);
  }

  [[nodiscard]] Blame blame() const {
    for (const Cause cause : {Cause::dead, Cause::frozen, Cause::late}) {
      if (std::ranges::count(culprits_, cause, &Culprit::cause) > 0) return blame_culprits(cause);
    }
    return cycle_.empty() ? blame_link() : blame_cycle();
  }

 private:
  struct Hop {
    Wait::Target who;
    std::uint64_t group;
    const std::string* group_name;
    const Wait* wait;
  };
  struct Culprit {
    Cause cause;
    Wait::Target who;
    std::vector<Hop> path;  // from the origin to the rank that waits for it
  };

  // For a collective, those who have not made it. Only if all have, those it waits for directly.
  [[nodiscard]] std::vector<Wait::Target> first_targets(int own) const {
    const Roster& roster = evidence_.roster;
    std::vector<Wait::Target> absent;
    for (int rank = 0; rank < roster.size() && wait_.call.number != 0; ++rank) {
      const Standing* standing = evidence_.standing(rank);
      const bool has_started =
          standing != nullptr && standing->started[index_of(wait_.lane)] >= wait_.call.number;
      // One that died may have done its part first. If not, somebody waits for it directly.
      const bool has_died = standing == nullptr && evidence_.departure(rank) != nullptr;
      if (rank != own && !has_started && !has_died) {
        absent.push_back({roster[rank].contact.id, roster.global(rank)});
      }
    }
    return absent.empty() ? wait_.targets : absent;
  }

  // The wait that keeps `report`'s process from doing what `from` needs of it.
  static std::optional<Hop> blocker(const Report& report, const Wait::Target& who,
                                    const Hop& from) {
    const View* needed = report.view_of(from.group);
    for (const bool same_sequence : {true, false}) {
      for (const View& view : report.views) {
        for (const Wait& wait : view.waits) {
          // A blocked thread says nothing about a group that another thread looks after.
          const bool blocks =
              same_sequence
                  ? &view == needed && is_sequence(wait.lane) && wait.lane == from.wait->lane
                  : wait.thread != 0 && (needed == nullptr || needed->thread == wait.thread);
          if (blocks && wait.milliseconds >= kSteadyMilliseconds && !wait.targets.empty()) {
            return Hop{who, view.group, &view.name, &wait};
          }
        }
      }
    }
    return std::nullopt;
  }

  void visit(const Wait::Target& target) {  // NOLINT(misc-no-recursion)
    const auto again =
        std::ranges::find(path_, target.process, [](const Hop& hop) { return hop.who.process; });
    if (again != path_.end()) {
      const auto is_other_call = [&](const Hop& hop) {
        return hop.group != again->group || hop.wait->lane != again->wait->lane ||
               hop.wait->call.number != again->wait->call.number || hop.wait->call.number == 0;
      };
      if (cycle_.empty() && std::any_of(again, path_.end(), is_other_call)) {
        cycle_.assign(again, path_.end());
      }
      return;
    }
    if (!visited_.insert(target.process).second) return;
    const auto report = evidence_.reports.find(target.process);
    if (report == evidence_.reports.end()) {
      const int rank = rank_of(target.process);
      const bool has_gone = rank >= 0 && evidence_.departure(rank) != nullptr;
      culprits_.push_back({has_gone ? Cause::dead : Cause::frozen, target, path_});
    } else if (const auto hop = blocker(report->second, target, path_.back())) {
      path_.push_back(*hop);
      for (const Wait::Target& next : hop->wait->targets) visit(next);
      path_.pop_back();
    } else if (!has_made(report->second, path_.back())) {
      culprits_.push_back({Cause::late, target, path_});
    }
  }

  static bool has_made(const Report& report, const Hop& hop) {
    const View* view = report.view_of(hop.group);
    return view != nullptr && hop.wait->call.number != 0 && is_sequence(hop.wait->lane) &&
           view->standing.started[index_of(hop.wait->lane)] >= hop.wait->call.number;
  }

  [[nodiscard]] int rank_of(ProcessId process) const {
    const auto& cards = evidence_.roster.cards;
    const auto card =
        std::ranges::find(cards, process, [](const Card& known) { return known.contact.id; });
    return card == cards.end() ? -1 : static_cast<int>(card - cards.begin());
  }

  [[nodiscard]] std::string introduce(const Wait::Target& who) const {
    if (const int rank = rank_of(who.process); rank >= 0) return evidence_.introduce(rank);
    const auto report = evidence_.reports.find(who.process);
    if (report == evidence_.reports.end()) return concat("rank ", who.global_rank);
    return concat("rank ", who.global_rank, " (host ", printable(report->second.host), ", pid ",
                  report->second.pid, ')');
  }

  static std::string line_for(const Hop& hop, int awaited) {
    return concat("\n  rank ", hop.who.global_rank, " waits for rank ", awaited, " in ",
                  describe(hop.wait->call, hop.wait->lane, *hop.group_name),
                  hop.wait->site.empty() ? "" : concat(", at ", printable(hop.wait->site)));
  }

  static std::string lines_for(std::span<const Hop> hops, int last_awaited) {
    std::string lines;
    for (std::size_t i = 0; i < hops.size(); ++i) {
      lines += line_for(hops[i], i + 1 < hops.size() ? hops[i + 1].who.global_rank : last_awaited);
    }
    return lines;
  }

  [[nodiscard]] Blame blame_culprits(Cause cause) const {
    Blame blame{cause, {}, {}, {}};
    std::vector<const Culprit*> found;
    for (const Culprit& culprit : culprits_) {
      if (culprit.cause != cause) continue;
      found.push_back(&culprit);
      blame.ranks.push_back(culprit.who.global_rank);
    }
    std::ranges::sort(blame.ranks);
    const bool one = found.size() == 1;
    const Culprit& first = *found.front();
    blame.summary = one ? introduce(first.who) : rank_list(blame.ranks);
    if (cause == Cause::dead) blame.summary += one ? " has gone" : " have gone";
    if (cause == Cause::frozen) blame.summary += one ? " is frozen" : " are frozen";
    if (cause == Cause::late) {
      blame.summary += concat(one ? " is alive but has" : " are alive but have", " not made ",
                              first.path.size() > 1    ? "a call that this one depends on"
                              : wait_.call.number != 0 ? "the call"
                                                       : "the matching call");
    }
    if (first.path.size() > 1) blame.details = lines_for(first.path, first.who.global_rank);
    for (const Culprit* culprit : std::span(found).first(std::min(found.size(), kMostLines))) {
      const auto report = evidence_.reports.find(culprit->who.process);
      if (report == evidence_.reports.end()) continue;
      const View* view = report->second.view_of(culprit->path.back().group);
      if (view == nullptr) continue;
      if (const std::optional<Failure>& trouble = view->standing.trouble) {
        const Failure root = secondary(*trouble, concat("After that error ", blame.summary, '.'));
        const std::size_t end = root.message.find('\n');
        return {root.cause, root.ranks, root.message.substr(0, end), root.message.substr(end)};
      }
      blame.details += concat("\n  ", introduce(culprit->who), ": ", last_call_of(view->standing));
    }
    if (cause == Cause::frozen) {
      blame.details +=
          "\nIts process does not answer: it may be stopped, in a debugger, or out of memory.";
    } else if (cause == Cause::late) {
      blame.details +=
          "\nLook at what it is doing, as with `py-spy dump`. If it needs longer, raise the "
          "timeout.";
    }
    return blame;
  }

  [[nodiscard]] Blame blame_cycle() const {
    Blame blame{Cause::deadlock, {}, {}, lines_for(cycle_, cycle_.front().who.global_rank)};
    std::set<Lane> lanes;
    for (const Hop& hop : cycle_) {
      blame.ranks.push_back(hop.who.global_rank);
      if (hop.group == cycle_.front().group) lanes.insert(hop.wait->lane);
    }
    std::ranges::sort(blame.ranks);
    blame.summary =
        concat("a deadlock: ", rank_list(blame.ranks),
               cycle_.size() == 1 ? " waits for itself" : " wait for each other in a cycle");
    blame.details +=
        lanes.contains(Lane::cpu) && lanes.contains(Lane::cuda)
            ? "\nSome ranks passed a CPU tensor and others a CUDA tensor. All must pass the same "
              "kind."
            : "\nMake these calls in the same order on every rank, or make them asynchronous.";
    return blame;
  }

  // Everyone has made the call, and is waiting in it.
  [[nodiscard]] Blame blame_link() const {
    if (wait_.targets.empty()) {
      return {Cause::late,
              {path_.front().who.global_rank},
              concat(introduce(path_.front().who), " is held up in its own process"),
              "\nA callback has not returned, or a device has not finished its work."};
    }
    const Wait::Target& target = wait_.targets.front();
    return {Cause::unreachable,
            {target.global_rank},
            concat("no data arrives from ", introduce(target), ", though it has made the call"),
            "\nCheck the network between the two hosts."};
  }

  const Evidence& evidence_;
  const Wait& wait_;
  std::vector<Hop> path_;
  std::set<ProcessId> visited_;
  std::vector<Culprit> culprits_;
  std::vector<Hop> cycle_;
};

}  // namespace

std::optional<Failure> find_deserter(const Evidence& evidence, const Wait& wait,
                                     const std::vector<int>& spent) {
  std::vector<int> deserters = spent;
  if (const std::uint64_t number = wait.call.number; number != 0) {
    const std::size_t sequence = index_of(wait.lane);
    bool someone_is_absent = false;
    std::vector<int> dead;
    for (int rank = 0; rank < evidence.roster.size(); ++rank) {
      const Standing* standing = evidence.standing(rank);
      const Departure* departure = evidence.departure(rank);
      someone_is_absent |= standing != nullptr && standing->started[sequence] < number;
      if (departure == nullptr) continue;
      if (!departure->farewell) dead.push_back(rank);
      if (departure->farewell && departure->farewell->finished[sequence] < number) {
        deserters.push_back(rank);
      }
    }
    // The dead cannot have finished a call that needs a rank that has yet to start it.
    if (someone_is_absent && needs_everyone(wait.call.signature.kind)) {
      deserters.insert(deserters.end(), dead.begin(), dead.end());
    }
  }
  std::erase_if(deserters, [&](int rank) { return evidence.departure(rank) == nullptr; });
  if (deserters.empty()) return std::nullopt;
  // One that left may only have been reacting to one that died.
  const int first = std::ranges::min(deserters, std::less(), [&](int rank) {
    return std::pair(evidence.departure(rank)->farewell.has_value(), rank);
  });
  return desertion(evidence, wait, first);
}

Blame find_blame(const Evidence& evidence, int rank, const Wait& wait) {
  return Trace(evidence, rank, wait).blame();
}

}  // namespace sennit
