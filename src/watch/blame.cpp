#include "watch/blame.hpp"

#include <algorithm>
#include <set>

#include "watch/departed_rank.hpp"

namespace sennit {
namespace {

// Reports are made at different moments, so a wait counts only once it has lasted this long. A
// shorter wait may be transient.
constexpr std::uint64_t kSteadyMilliseconds = 100;
constexpr std::size_t kMostLines = 6;

// Follows who waits for whom, across groups, to the processes that wait for nobody.
class Trace {
 public:
  Trace(const Evidence& evidence, int rank, const Wait& wait, const std::string& group)
      : evidence_(evidence),
        wait_(wait),
        origin_{evidence.roster[rank].process.id, evidence.roster.global(rank)} {
    const Hop own{origin_, wait.is_joining ? mix(0, group) : evidence.roster.id(), &group, &wait};
    own_call_ = own.call();
    follow(own);
  }

  [[nodiscard]] Blame blame() const {
    for (const Cause cause : {Cause::dead, Cause::unreachable, Cause::frozen, Cause::late}) {
      if (std::ranges::count(culprits_, cause, &Culprit::cause) > 0) return blame_culprits(cause);
    }
    return cycle_.empty() ? blame_link() : blame_cycle();
  }

 private:
  // Identifies a call. Equal for all ranks that wait in one collective, or in joining one group.
  using Call = std::tuple<std::uint64_t, Lane, std::uint64_t, ProcessId>;

  struct Hop {
    [[nodiscard]] Call call() const {
      const bool is_shared = wait->call.number != 0 || wait->is_joining;
      return {group, wait->lane, wait->call.number, is_shared ? 0 : who.process};
    }

    Wait::Target who;
    std::uint64_t group;
    const std::string* group_name;
    const Wait* wait;
  };
  struct Culprit {
    Cause cause;
    Wait::Target who;
    std::vector<Hop> path;  // from the origin to the rank that waits for the culprit
  };

  // Returns the members that are not known to have started `hop`'s collective.
  [[nodiscard]] std::vector<Wait::Target> absent_from(const Hop& hop) const {
    const Roster& roster = evidence_.roster;
    const auto is_behind = [&](const CallProgress& progress) {
      return progress.started[index_of(hop.wait->lane)] < hop.wait->call.number;
    };
    std::vector<Wait::Target> absent;
    if (hop.wait->call.number == 0 || !is_sequence(hop.wait->lane)) return absent;
    if (hop.group != roster.id()) {
      for (const auto& [process, report] : evidence_.reports) {
        const View* view = report.view_of(hop.group);
        if (view != nullptr && is_behind(view->progress)) {
          absent.push_back({process, view->global_rank});
        }
      }
      return absent;
    }
    for (int rank = 0; rank < roster.size(); ++rank) {
      const CallProgress* progress = evidence_.progress(rank);
      // A member that died may have done its part first. If it did not, some rank waits for it
      // directly, and the trace finds it that way.
      if (progress != nullptr ? is_behind(*progress) : evidence_.departure(rank) == nullptr) {
        absent.push_back({roster[rank].process.id, roster.global(rank)});
      }
    }
    return absent;
  }

  // Visits the ranks that `hop` waits for. A collective waits for the members that have not started
  // it. Ranks whose data it lacks count only if all have started it, or if they did not answer.
  void follow(const Hop& hop) {
    const auto [absent, is_new] = absent_.try_emplace(hop.call());
    if (is_new) absent->second = absent_from(hop);
    path_.push_back(hop);
    const View* view = view_of(hop.who.process, hop.group);
    if (hop.wait->is_timed || (view != nullptr && view->threads.are_several)) may_go_on_ = true;
    if (is_new) {
      for (const Wait::Target& target : absent->second) visit(target);
    } else {
      // The call's first visit goes through them all. Only those on the path can show more.
      for (const Hop& earlier : std::vector(path_)) {
        const ProcessId process = earlier.who.process;
        if (std::ranges::count(absent->second, process, &Wait::Target::process) > 0)
          visit(earlier.who);
      }
    }
    for (const Wait::Target& target : hop.wait->targets) {
      if (absent->second.empty() || !evidence_.has_answered(target.process)) visit(target);
    }
    // A receive from any source waits for all the members, of which its report lists only some.
    if (hop.wait->has_more_targets && hop.wait->call.number == 0 &&
        swept_.insert(hop.group).second) {
      for (const auto& [process, report] : evidence_.reports) {
        const View* other = report.view_of(hop.group);
        if (other != nullptr && process != hop.who.process) visit({process, other->global_rank});
      }
    }
    path_.pop_back();
  }

  // Returns the wait that keeps `report`'s process from doing what `from` needs of it, if any.
  static std::optional<Hop> blocker(const Report& report, const Wait::Target& who,
                                    const Hop& from) {
    const View* needed = report.view_of(from.group);
    for (const bool same_sequence : {true, false}) {
      for (const View& view : report.views) {
        for (const Wait& wait : view.waits) {
          // A blocked thread does not hold up a group whose calls another thread makes.
          const bool blocks =
              same_sequence
                  ? &view == needed && is_sequence(wait.lane) && wait.lane == from.wait->lane
                  : wait.thread != 0 &&
                        (needed == nullptr || needed->threads.of(from.wait->lane) == wait.thread);
          // NCCL's kernel holds up no step of the host.
          if (blocks && !wait.is_in_nccl && wait.milliseconds >= kSteadyMilliseconds &&
              !wait.targets.empty()) {
            return Hop{who, view.group, &view.name, &wait};
          }
        }
      }
    }
    return std::nullopt;
  }

  // Returns true if `hop`'s wait keeps its process from doing what `from` needs of it. An
  // asynchronous call that no thread waits for holds up only its own sequence.
  static bool holds_up(const Hop& hop, const Hop& from) {
    return hop.wait->thread != 0 || (hop.group == from.group && is_sequence(hop.wait->lane) &&
                                     hop.wait->lane == from.wait->lane);
  }

  void visit(const Wait::Target& target) {
    const auto again = std::ranges::find_if(path_, [&](const Hop& hop) {
      return hop.who.process == target.process && holds_up(hop, path_.back());
    });
    if (again != path_.end()) {
      // Ranks within one collective normally wait for each other, so such a cycle is no deadlock.
      const auto is_other_call = [&](const Hop& hop) { return hop.call() != again->call(); };
      const bool is_own_message = again->wait->call.number == 0 && !again->wait->is_joining;
      if (cycle_.empty() && (is_own_message || std::any_of(again, path_.end(), is_other_call))) {
        cycle_.assign(again, path_.end());
      }
      return;
    }
    if (!visited_.insert(target.process).second) return;
    const auto report = evidence_.reports.find(target.process);
    if (report == evidence_.reports.end()) {
      culprits_.push_back({evidence_.why_silent(target.process), target, path_});
    } else if (evidence_.is_link_down(path_.back().who.process, target.process)) {
      culprits_.push_back({Cause::unreachable, target, path_});
    } else if (const auto hop = blocker(report->second, target, path_.back())) {
      follow(*hop);
    } else if (!has_made(report->second, path_.back()) ||
               is_held_up_inside(report->second, path_.back())) {
      culprits_.push_back({Cause::late, target, path_});
    }
  }

  static bool has_made(const Report& report, const Hop& hop) {
    const View* view = report.view_of(hop.group);
    if (hop.wait->is_joining) return view != nullptr;
    return view != nullptr && hop.wait->call.number != 0 && is_sequence(hop.wait->lane) &&
           view->progress.started[index_of(hop.wait->lane)] >= hop.wait->call.number;
  }

  // Returns true if the process's sequence is stuck on a callback or on its device, rather than on
  // another rank.
  static bool is_held_up_inside(const Report& report, const Hop& hop) {
    const View* view = report.view_of(hop.group);
    return view != nullptr && std::ranges::any_of(view->waits, [&](const Wait& wait) {
             return !wait.is_joining && wait.lane == hop.wait->lane && wait.targets.empty() &&
                    wait.milliseconds >= kSteadyMilliseconds;
           });
  }

  [[nodiscard]] std::string introduce(const Wait::Target& who) const {
    if (const int rank = evidence_.roster.rank_of(who.process); rank >= 0) {
      return evidence_.roster.introduce(rank);
    }
    const auto report = evidence_.reports.find(who.process);
    if (report == evidence_.reports.end()) return concat("rank ", who.global_rank);
    return concat("rank ", who.global_rank, " (host ", printable(report->second.host), ", pid ",
                  report->second.pid, ')');
  }

  static std::string line_for(const Hop& hop, int awaited) {
    return concat("\n  rank ", hop.who.global_rank, " waits for rank ", awaited, " in ",
                  describe(*hop.wait, *hop.group_name));
  }

  static std::string lines_for(std::span<const Hop> hops, int last_awaited) {
    std::string lines;
    for (std::size_t i = 0; i < hops.size(); ++i) {
      if (i == kMostLines / 2 && hops.size() > kMostLines + 1) {
        lines += concat("\n  and so on, through ", hops.size() - kMostLines, " more ranks");
        i += hops.size() - kMostLines;
      }
      lines += line_for(hops[i], i + 1 < hops.size() ? hops[i + 1].who.global_rank : last_awaited);
    }
    return lines;
  }

  // Returns the text that says what is wrong with `culprit` and the others with its cause, and the
  // advice that ends the message. `one` selects the singular.
  [[nodiscard]] std::pair<std::string, const char*> finding(const Culprit& culprit,
                                                            bool one) const {
    const char* is = one ? " is" : " are";
    const char* has = one ? " has" : " have";
    if (culprit.cause == Cause::dead) return {concat(has, " gone"), ""};
    if (culprit.cause == Cause::unreachable) {
      return {concat(is, " unreachable"),
              one ? "\nIts host acknowledges nothing: it is down, or the network to it is."
                  : "\nTheir hosts acknowledge nothing: they are down, or the network to them is."};
    }
    if (culprit.cause == Cause::frozen) {
      return {
          concat(is, " frozen"),
          one ? "\nIts process does not answer: it may be stopped, in a debugger, or out of memory."
              : "\nTheir processes do not answer: they may be stopped, in a debugger, or out of "
                "memory."};
    }
    const Report& report = evidence_.reports.at(culprit.who.process);
    if (is_held_up_inside(report, culprit.path.back())) {
      return {concat(is, " held up in", one ? " its own process" : " their own processes"),
              held_up_advice(culprit.path.back().wait->lane)};
    }
    const char* missing = culprit.path.size() > 1  ? "made a call that this one depends on"
                          : wait_.is_joining       ? "joined"
                          : wait_.call.number != 0 ? "made the call"
                                                   : "made the matching call";
    return {concat(is, " alive but", has, " not ", missing),
            "\nLook at what it is doing, as with `py-spy dump`. If it needs longer, raise the "
            "timeout."};
  }

  static const char* held_up_advice(Lane lane) {
    return lane == Lane::cpu
               ? "\nA callback of an earlier call has not returned, or an operator of the "
                 "program's own has not."
               : "\nIts GPU has not finished the work before the call, or a callback has not "
                 "returned. In stream order, that work may be a receive, or another group's call.";
  }

  [[nodiscard]] Blame blame_culprits(Cause cause) const {
    Blame blame{cause, {}, {}, {}};
    blame.has_only_gone =
        !may_go_on_ &&
        std::ranges::count(culprits_, Cause::dead, &Culprit::cause) == std::ssize(culprits_);
    std::vector<const Culprit*> found;
    for (const Culprit& culprit : culprits_) {
      if (culprit.cause != cause) continue;
      found.push_back(&culprit);
      blame.ranks.push_back(culprit.who.global_rank);
    }
    std::ranges::sort(blame.ranks);
    const Culprit& first = *found.front();
    const auto [state, advice] = finding(first, found.size() == 1);
    blame.summary = (found.size() == 1 ? introduce(first.who) : rank_list(blame.ranks)) + state;
    if (first.path.size() > 1) blame.details = lines_for(first.path, first.who.global_rank);
    for (std::size_t i = 0; i < found.size(); ++i) {
      const Wait::Target& who = found[i]->who;
      const auto report = evidence_.reports.find(who.process);
      const bool has_answered = report != evidence_.reports.end();
      const Failure* last_error = !has_answered
                                      ? last_error_of(evidence_.any_departure(who.process))
                                  : report->second.last_error ? &*report->second.last_error
                                                              : nullptr;
      if (last_error != nullptr) {
        const Failure root = secondary(
            *last_error, concat(introduce(who), " got that error, and has made no call since."));
        const std::size_t end = root.message.find('\n');
        return {root.cause, root.ranks, root.message.substr(0, end), root.message.substr(end)};
      }
      const Hop& waiter = found[i]->path.back();
      const View* view = has_answered ? report->second.view_of(waiter.group) : nullptr;
      if (view == nullptr || i >= kMostLines || waiter.wait->is_joining) continue;
      blame.details +=
          concat("\n  ", introduce(who), ": ", last_call_of(view->progress, waiter.wait->lane));
    }
    blame.details += advice;
    return blame;
  }

  [[nodiscard]] const View* view_of(ProcessId process, std::uint64_t group) const {
    const auto report = evidence_.reports.find(process);
    return report != evidence_.reports.end() ? report->second.view_of(group) : nullptr;
  }

  [[nodiscard]] const CallProgress* progress_of(ProcessId process, std::uint64_t group) const {
    const View* view = view_of(process, group);
    return view != nullptr ? &view->progress : nullptr;
  }

  // The speaker is the lowest rank that waits in the same call as the cycle's lowest rank. It need
  // not be in the cycle, but it is the one that judges that call.
  [[nodiscard]] bool speaks_for_cycle() const {
    const Hop lowest =
        std::ranges::min(cycle_, {}, [](const Hop& hop) { return hop.who.global_rank; });
    if (lowest.call() != own_call_) return false;
    for (const auto& [process, report] : evidence_.reports) {
      const View* view = report.view_of(lowest.group);
      if (view == nullptr || view->global_rank >= origin_.global_rank) continue;
      for (const Wait& wait : view->waits) {
        if (Hop{{process}, view->group, &view->name, &wait}.call() == own_call_) return false;
      }
    }
    return true;
  }

  [[nodiscard]] Blame blame_cycle() const {
    Blame blame{Cause::deadlock, {}, {}, lines_for(cycle_, cycle_.front().who.global_rank)};
    for (const Hop& hop : cycle_) blame.ranks.push_back(hop.who.global_rank);
    std::ranges::sort(blame.ranks);
    blame.is_speaker = speaks_for_cycle();
    if (mixes_devices()) {
      blame.cause = Cause::disagreement;
      blame.is_certain = true;
      blame.summary = concat("ranks disagree about the device of a call of group ",
                             in_quotes(*cycle_.front().group_name));
      blame.details +=
          "\nSome ranks passed a CPU tensor and others a CUDA tensor. All must pass the same kind.";
      return blame;
    }
    for (const Hop* waiter = &cycle_.back(); const Hop& hop : cycle_) {
      const CallProgress* progress =
          progress_of(hop.who.process, std::exchange(waiter, &hop)->group);
      if (progress == nullptr || !progress->was_last_refused()) continue;
      blame.ranks = {hop.who.global_rank};
      blame.summary = concat(introduce(hop.who), " waits elsewhere after its call was refused");
      blame.details += concat('\n', last_call_of(*progress, hop.wait->lane));
      return blame;
    }
    blame.summary =
        concat("a deadlock: ", rank_list(blame.ranks),
               cycle_.size() == 1 ? " waits for itself" : " wait for each other in a cycle");
    blame.details +=
        "\nMake these calls in the same order on every rank, or make them asynchronous.";
    return blame;
  }

  // Returns true if the cycle is a single call of the waiter's group, which some ranks made on the
  // CPU and others on a GPU. The signatures must otherwise match, which rules out the different
  // calls of a checkpoint thread and a training thread.
  [[nodiscard]] bool mixes_devices() const {
    const auto without_device = [](const Hop& hop) {
      Signature signature = hop.wait->call.signature;
      signature.on_device = false;
      signature.mode = CudaMode::host_wait;
      return signature;
    };
    const Hop& first = cycle_.front();
    const auto is_same_call = [&](const Hop& hop) {
      return hop.group == evidence_.roster.id() && hop.wait->call.number != 0 &&
             hop.wait->thread != 0 && without_device(hop) == without_device(first);
    };
    const auto is_on_other_lane = [&](const Hop& hop) {
      return hop.wait->lane != first.wait->lane;
    };
    return std::ranges::all_of(cycle_, is_same_call) &&
           std::ranges::any_of(cycle_, is_on_other_lane);
  }

  // Returns the blame when there is no culprit and no cycle: every rank has made the call, and is
  // waiting in it.
  [[nodiscard]] Blame blame_link() const {
    if (wait_.is_joining) return {Cause::late, {}, "all members are joining", {}};
    if (wait_.targets.empty()) {
      return {Cause::late,
              {origin_.global_rank},
              concat(introduce(origin_), " is held up in its own process"),
              held_up_advice(wait_.lane)};
    }
    if (wait_.is_in_nccl) {
      return {Cause::late,
              {},
              "NCCL has not finished, though every rank has made the call",
              "\nNCCL_DEBUG=INFO may say why. SENNIT_CUDA_PATHS=staged,device avoids it."};
    }
    const Wait::Target& target = wait_.targets.front();
    return {Cause::unreachable,
            {target.global_rank},
            concat("no data arrives from ", introduce(target), ", though it has made the call"),
            "\nCheck the network between the two hosts."};
  }

  const Evidence& evidence_;
  const Wait& wait_;
  Wait::Target origin_;
  Call own_call_;
  std::map<Call, std::vector<Wait::Target>> absent_;
  std::vector<Hop> path_;
  std::set<ProcessId> visited_;
  std::set<std::uint64_t> swept_;  // groups whose members have all been visited
  std::vector<Culprit> culprits_;
  bool may_go_on_ = false;  // some rank that waits has a limit to its wait, or another thread
  std::vector<Hop> cycle_;
};

}  // namespace

Blame find_blame(const Evidence& evidence, int rank, const Wait& wait, const std::string& group) {
  return Trace(evidence, rank, wait, group).blame();
}

}  // namespace sennit
