#include "record/post_mortem.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "record/snapshot.hpp"

namespace sennit::record {
namespace {

// All in seconds. Two hosts' clocks can be put together wrongly by this much.
constexpr double kAlignmentError = 0.05;
// A launcher ends the other ranks within this time of one rank's exit.
constexpr double kLauncherTime = 30;
// Ranks that end within this time of each other may all have been killed from outside.
constexpr double kKillTime = 1;
constexpr std::string_view kInterruption = "KeyboardInterrupt";
constexpr double kSurvivalSeconds = std::chrono::duration<double>(kSurvivalTime).count();

std::string text_of(double seconds) { return seconds_text(1s * std::clamp(seconds, 0.0, 1e9)); }

// A rank's end, or its first error.
struct Event {
  double time = HUGE_VAL;
  int rank = -1;
  const Recording* recording = nullptr;  // null if it is lost
  std::string who{};
};

PostMortem failed(Cause cause, std::vector<int> blamed, const std::string& message) {
  const std::size_t end = message.find('\n');
  return {cause, std::move(blamed), message.substr(0, end),
          end == std::string::npos ? "" : message.substr(end + 1)};
}

// Keeps the lines of a blame that state facts, which are indented. The rest advises on a live job.
PostMortem failed(const Snapshot::HoldUp& found, const std::string& ending) {
  std::string message =
      concat(found.blame.summary, ": waiting for ", text_of(found.seconds), " in ", found.call);
  const std::string& details = found.blame.details;
  for (std::size_t at = details.find("\n  "); at != std::string::npos;
       at = details.find("\n  ", at + 1)) {
    message += details.substr(at, details.find('\n', at + 1) - at);
  }
  return failed(found.blame.cause, found.blame.ranks, message + ending);
}

bool has_thrown(const Recording& recording, std::string_view type) {
  return recording.notes.exception && recording.notes.exception->type == type;
}

void add_line(PostMortem& found, const std::string& line) {
  found.details += concat(found.details.empty() ? "" : "\n", line);
}

class Examination {
 public:
  explicit Examination(const Job& job) : job_(job) {
    for (const Recording& recording : job.recordings) {
      by_process_[recording.notes.process] = &recording;
      end_ = std::max(end_, recording.at(recording.last_sign));
      is_running_ |= recording.is_running;
    }
    for (const Recording& recording : job.recordings) {
      look_for_failure(recording);
      for (const LossNote& loss : recording.notes.losses) {
        if (recording.has_regrouped_since(loss.time)) replaced_.insert(loss.process);
      }
    }
    for (const Recording& recording : job.recordings) {
      for (const LossNote& loss : recording.notes.losses) look_at_loss(recording, loss);
      if (recording.has_died() && !replaced_.contains(recording.notes.process))
        killed_.push_back(&recording);
    }
  }

  [[nodiscard]] PostMortem conclude() const {
    const Snapshot at_end(job_, HUGE_VAL);
    PostMortem found = find_cause(at_end);
    add_exception(found);
    if (survived_ != nullptr) {
      const PostMortem earlier = failed(survived_->cause, survived_->ranks, survived_->message);
      if (!found.cause) found = earlier;
      add_line(found, found.verdict == earlier.verdict
                          ? "Some ranks went on, in other groups."
                          : concat("The job had survived an earlier failure: ", earlier.verdict));
    }
    found.slowness = at_end.find_slowness();
    const std::string& slow = found.slowness.text;
    if (!found.verdict.empty()) {
      if (!slow.empty()) add_line(found, concat("Before that, ", slow, '.'));
    } else if (!slow.empty()) {
      found.verdict = slow;
    } else {
      found.verdict = is_running_ ? "the job is running, and no call has been waiting for long"
                                  : "the job ended in good order";
    }
    return found;
  }

 private:
  [[nodiscard]] Event event_of(const Recording& recording, double time) const {
    const int rank = job_.rank_of(recording);
    return {time, rank, &recording,
            concat("rank ", rank, " (host ", printable(recording.notes.host), ", pid ",
                   recording.notes.pid, ')')};
  }

  void look_for_failure(const Recording& recording) {
    double active_at = -HUGE_VAL;
    for (const TimedCall& call : recording.calls) {
      if (call.state == TimedCall::State::done)
        active_at = std::max(active_at, recording.at(call.began));
    }
    for (const GroupNote& group : recording.notes.groups) {
      if (!group.failure) continue;
      const double time = recording.at(group.failure->time);
      const bool was_survived =
          active_at > time + kKillTime || recording.has_regrouped_since(group.failure->time);
      if (!was_survived) failed_.insert(recording.notes.process);
      if (time >= (was_survived ? survived_at_ : failed_at_)) continue;
      (was_survived ? survived_ : failure_) = &*group.failure;
      (was_survived ? survived_at_ : failed_at_) = time;
    }
  }

  // A lost connection shows a death unless the process's own record shows otherwise.
  void look_at_loss(const Recording& witness, const LossNote& loss) {
    const double time = witness.at(loss.time);
    if (time >= death_.time || replaced_.contains(loss.process)) return;
    const auto known = by_process_.find(loss.process);
    if (known == by_process_.end()) {
      if (loss.rank < 0) return;
      death_ = {
          time, loss.rank, nullptr,
          concat("rank ", loss.rank, " (host ", printable(loss.host), ", pid ", loss.pid, ')')};
      return;
    }
    const Recording& lost = *known->second;
    if (lost.has_died() && lost.at(lost.last_sign) <= time + kAlignmentError) {
      death_ = event_of(lost, time);
    }
  }

  // Says which exception ended a blamed rank. If nothing else went wrong, the first is the verdict.
  void add_exception(PostMortem& found) const {
    const Recording* first = nullptr;
    double first_at = HUGE_VAL;
    for (const Recording& recording : job_.recordings) {
      const std::optional<ExceptionNote>& thrown = recording.notes.exception;
      const bool matters =
          !found.cause || std::ranges::count(found.blamed, job_.rank_of(recording)) > 0;
      if (!thrown || !matters || recording.at(thrown->time) >= first_at) continue;
      first = &recording;
      first_at = recording.at(thrown->time);
    }
    if (first == nullptr) return;
    const ExceptionNote thrown = first->notes.exception.value_or(ExceptionNote());
    std::vector<int> ranks;
    for (const Recording& recording : job_.recordings) {
      if (has_thrown(recording, thrown.type)) ranks.push_back(job_.rank_of(recording));
    }
    std::ranges::sort(ranks);
    const std::string what =
        concat(" ended with an uncaught ", printable(thrown.type), " at ", printable(thrown.site));
    const std::string who = event_of(*first, first_at).who;
    if (found.cause) return add_line(found, concat("  ", who, what));
    found = failed(thrown.type == kInterruption ? Cause::interrupted : Cause::departed, ranks,
                   concat(who, what,
                          ranks.size() > 1
                              ? concat("\nThe same kind of exception ended ", rank_list(ranks), '.')
                              : ""));
  }

  // The verdict is empty if there is nothing to say.
  [[nodiscard]] PostMortem find_cause(const Snapshot& at_end) const {
    if (failure_ != nullptr && failure_->cause == Cause::disagreement &&
        failed_at_ <= death_.time + kKillTime) {
      return as_raised();
    }
    // A disagreement that no rank lived to raise.
    if (survived_ == nullptr && (failure_ == nullptr || failure_->cause == Cause::dead ||
                                 failure_->cause == Cause::departed)) {
      if (const auto found = at_end.find_disagreement())
        return failed(found->cause, found->ranks, found->message);
    }
    if (failure_ != nullptr && failed_at_ < death_.time) return explain_failure();
    if (const auto early = find_early_leaver()) {
      return explain(
          *early,
          failed(Cause::departed, {early->rank},
                 concat(early->who, " left its group first, and the other ranks were then killed",
                        last_call_of(*early),
                        "\nIt closed the group or exited. Look for an exception or an early return "
                        "there.")));
    }
    if (death_.rank >= 0 && was_death_outlived()) return explain_death(death_);
    if (is_running_) return describe_running();
    return killed_.empty() ? PostMortem() : explain_kill();
  }

  // Returns false if the other ranks may have been killed with the first to die.
  [[nodiscard]] bool was_death_outlived() const {
    if (killed_.size() < 2 || end_ >= death_.time + kSurvivalSeconds) return true;
    if (failure_ == nullptr) return false;
    // A few ranks may name a death in the moment before they are killed themselves. If half have
    // failed, they more likely raised the error and exited at once.
    return !were_all_killed() || 2 * failed_.size() >= killed_.size();
  }

  // Processes that the job went on without do not count.
  [[nodiscard]] bool were_all_killed() const {
    return std::ranges::all_of(job_.recordings, [this](const Recording& one) {
      return one.has_died() || replaced_.contains(one.notes.process);
    });
  }

  [[nodiscard]] PostMortem as_raised() const {
    return failed(failure_->cause, failure_->ranks, failure_->message);
  }

  // Such failures name the first rank to go, which may itself have been waiting.
  [[nodiscard]] PostMortem explain_failure() const {
    const Cause cause = failure_->cause;
    const bool names_first = cause == Cause::dead || cause == Cause::departed ||
                             cause == Cause::interrupted || cause == Cause::aborted;
    for (const Recording& recording : job_.recordings) {
      if (!names_first || failure_->ranks != std::vector{job_.rank_of(recording)}) continue;
      return explain(event_of(recording, failed_at_), as_raised());
    }
    return as_raised();
  }

  // Returns `otherwise`, unless the first rank to go had long been held up by another.
  [[nodiscard]] PostMortem explain(const Event& first, PostMortem otherwise) const {
    if (first.recording == nullptr) return otherwise;
    const Snapshot then(job_, first.time);
    const bool was_silent = then.is_silent(*first.recording);
    const auto found = then.find_hold_up(was_silent ? nullptr : first.recording);
    const bool is_own_doing = found && first.recording->has_left() &&
                              otherwise.cause == Cause::departed &&
                              std::ranges::count(found->blame.ranks, first.rank) > 0;
    if (found && !is_own_doing) {
      return failed(*found, concat("\nThe job ended then, with ", first.who, " the first to go."));
    }
    if (const auto other = then.find_hold_up(nullptr);
        other && other->blame.ranks == otherwise.blamed) {
      if (has_thrown(*first.recording, kInterruption))
        return failed(*other, "\nThe job was interrupted then.");
      add_line(otherwise, concat("Others had been waiting for it for ", text_of(other->seconds),
                                 " in ", other->call, '.'));
    }
    return otherwise;
  }

  [[nodiscard]] PostMortem explain_death(const Event& first) const {
    const bool may_be_all =
        were_all_killed() && killed_.size() > 1 &&
        end_ < first.time + (failure_ == nullptr ? kKillTime : kSurvivalSeconds);
    return explain(
        first,
        failed(Cause::dead, {first.rank},
               concat(first.who,
                      killed_.size() == 1 && !is_running_ && failure_ == nullptr ? " died, "
                                                                                 : " died first, ",
                      text_of(first.time), " into the job", last_call_of(first),
                      "\nLook at its output for a crash, and at its host's log "
                      "for an out-of-memory kill.",
                      failure_ == nullptr ? "\nNo call failed, so it may only have exited without "
                                            "closing its groups, as by os._exit()."
                                          : "",
                      may_be_all ? "\nThe others ended within a second, so the "
                                   "whole job may have been killed from outside."
                                 : "")));
  }

  // No rank saw another die and lived on.
  [[nodiscard]] PostMortem explain_kill() const {
    const Snapshot then(job_, end_);
    if (const auto found = then.find_hold_up(nullptr))
      return failed(*found, "\nThat was how it stood when the job was killed.");
    const Recording& first = *std::ranges::min(
        killed_, {}, [](const Recording* one) { return one->at(one->last_sign); });
    const Event end = event_of(first, first.at(first.last_sign));
    if (then.is_silent(first)) {
      return failed(Cause::frozen, {end.rank},
                    concat(end.who, " stopped ", text_of(end_ - end.time), " before the job ended",
                           last_call_of(end),
                           "\nNo rank saw it die. It was frozen, or its host or its disk failed."));
    }
    const bool is_whole = job_.unrecorded().empty();
    if (killed_.size() == 1 && is_whole) return explain_death(end);
    std::vector<int> ranks;
    ranks.reserve(killed_.size());
    for (const Recording* recording : killed_) ranks.push_back(job_.rank_of(*recording));
    std::ranges::sort(ranks);
    return failed(
        Cause::dead, {},
        concat(
            is_whole && killed_.size() == job_.recordings.size() ? "all ranks" : rank_list(ranks),
            ranks.size() > 1 ? " ended together, " : " ended ", text_of(end_),
            " into the job, and ", is_whole ? "none is at fault" : "no record shows who was first",
            "\nThey were killed from outside, as by a scheduler, or exited without "
            "closing their groups."));
  }

  [[nodiscard]] PostMortem describe_running() const {
    const auto found = Snapshot(job_, end_).find_hold_up(nullptr);
    if (!found) return {};
    PostMortem held_up = failed(*found, "\nThe job is still running.");
    held_up.cause.reset();
    return held_up;
  }

  // Returns the first of a few ranks that left in good order shortly before the rest were killed.
  // An uncaught exception looks like that, if a launcher ends the others before their next call.
  [[nodiscard]] std::optional<Event> find_early_leaver() const {
    const bool were_most_killed = 2 * killed_.size() > job_.recordings.size();
    const double killed_at = std::min(death_.time, end_);
    Event first;
    for (const Recording& recording : job_.recordings) {
      const double left = recording.at(recording.world().left);
      const bool is_suspect = were_most_killed || recording.notes.exception;
      if (is_suspect && recording.has_left() && left < first.time)
        first = event_of(recording, left);
    }
    const auto outlived = [&first](const Recording* one) {
      return one->at(one->last_sign) > first.time;
    };
    const bool is_early = first.time <= killed_at && killed_at < first.time + kLauncherTime &&
                          std::ranges::any_of(killed_, outlived);
    return is_early ? std::optional(first) : std::nullopt;
  }

  static std::string last_call_of(const Event& event) {
    if (event.recording == nullptr) return "\nIts record is lost.";
    if (event.recording->calls.empty()) return "\nIts record has no call.";
    const TimedCall& call = event.recording->calls.back();
    const GroupNote* group = event.recording->group_of(call);
    const Record last{call.number, 0, call.signature(), {}};
    const double idle = event.time - event.recording->at(call.began) - call.ended;
    return concat("\nIts last call was ",
                  group != nullptr
                      ? describe(last, call.on_device ? Lane::cuda : Lane::cpu, group->name)
                      : describe(last),
                  call.state == TimedCall::State::done
                      ? concat(", which had ended ", text_of(idle), " before.")
                      : ", which did not end.");
  }

  const Job& job_;
  std::map<std::uint64_t, const Recording*> by_process_;
  std::vector<const Recording*> killed_;  // those that ended without leaving their groups
  std::set<std::uint64_t> replaced_;      // processes after whose end the job went on
  std::set<std::uint64_t> failed_;        // processes with a failure that they did not survive
  double end_ = -HUGE_VAL;                // the last sign of life
  bool is_running_ = false;
  const FailureNote* failure_ = nullptr;  // the first that its rank did not survive
  double failed_at_ = HUGE_VAL;
  const FailureNote* survived_ = nullptr;  // the first after which its rank made other calls
  double survived_at_ = HUGE_VAL;
  Event death_;  // the first that another rank saw
};

}  // namespace

PostMortem examine(const Job& job) { return Examination(job).conclude(); }

}  // namespace sennit::record
