#include "chaos/play.hpp"

#include "chaos/mishaps.hpp"
#include "record/post_mortem.hpp"
#include "support/network.hpp"
#include "support/processes.hpp"

namespace sennit::test {
namespace {

using Element = std::int32_t;

// What member `from` contributes as element `index` of its input. Sums of it do not overflow.
Element element(std::size_t step, int from, std::size_t index) {
  return static_cast<Element>((index * 31 + step * 7919 + 1) * (2 * from + 1) % 1000003);
}

// One rank's part in one call.
class Call {
 public:
  Call(Group& group, Step step, std::size_t index, bool is_changed)
      : step_(std::move(step)),
        index_(index),
        rank_(group.rank()),
        size_(group.size()),
        changed_(is_changed) {
    Op op = Op::sum;
    if (is_changed) change(op);
    input_.resize(step_.count * (scatters() ? size_ : 1));
    output_.resize(step_.count * (gathers() ? size_ : 1));
    for (std::size_t i = 0; i < input_.size(); ++i) input_[i] = element(index, rank_, i);
    if (!scatters() && !gathers()) output_ = input_;
    work_ = start(group, op);
  }

  [[nodiscard]] std::size_t due() const { return index_ + step_.wait_after; }

  void finish() {
    work_.wait();
    // A rank that only sends may return before it learns of a disagreement.
    const bool only_sends = step_.kind == Kind::gather || step_.kind == Kind::reduce
                                ? rank_ != step_.root
                                : !needs_everyone(step_.kind) && rank_ == step_.root;
    require(!changed_ || only_sends, concat("the changed call of step ", index_, " failed"));
    if (changed_ || step_.kind == Kind::barrier || (only_sends && step_.kind != Kind::scatter))
      return;
    for (std::size_t i = 0; i < output_.size(); ++i) {
      if (output_[i] != expected(i))
        require(false, concat("element ", i, " of step ", index_, " is right"));
    }
  }

 private:
  [[nodiscard]] bool scatters() const {
    return step_.kind == Kind::reduce_scatter || step_.kind == Kind::scatter ||
           step_.kind == Kind::all_to_all;
  }
  [[nodiscard]] bool gathers() const {
    return step_.kind == Kind::all_gather || step_.kind == Kind::gather ||
           step_.kind == Kind::all_to_all;
  }

  void change(Op& op) {
    const bool reduces = step_.kind == Kind::all_reduce || step_.kind == Kind::reduce_scatter ||
                         step_.kind == Kind::reduce;
    const bool has_root = !needs_everyone(step_.kind) && step_.kind != Kind::send;
    if (step_.kind == Kind::barrier) {
      step_.kind = Kind::all_reduce;
    } else if (index_ % 4 == 0 && reduces) {
      op = Op::max;
    } else if (index_ % 4 == 1 && has_root) {
      step_.root = (step_.root + 1) % size_;
    } else if (index_ % 4 == 2) {
      dtype_ = DType::float32;
    } else {
      step_.count = index_ % 8 < 4 ? 0 : step_.count * 2 + 64;
    }
  }

  Work start(Group& group, Op op) {
    const ConstBuffer input(input_.data(), input_.size(), dtype_);
    const Buffer output(output_.data(), output_.size(), dtype_);
    const CallOptions how{.async = step_.wait_after > 0};
    const int root = step_.root;
    const auto tag = static_cast<std::int64_t>(index_);
    switch (step_.kind) {
      case Kind::all_reduce:
        return group.all_reduce(output, op, how);
      case Kind::reduce_scatter:
        return group.reduce_scatter(input, output, op, how);
      case Kind::all_gather:
        return group.all_gather(input, output, how);
      case Kind::all_to_all:
        return group.all_to_all(input, output, how);
      case Kind::reduce:
        return group.reduce(output, root, op, how);
      case Kind::broadcast:
        return group.broadcast(output, root, how);
      case Kind::gather:
        return group.gather(input, output, root, how);
      case Kind::scatter:
        return group.scatter(input, output, root, how);
      case Kind::send:
        return rank_ == root ? group.send(input, (root + 1) % size_, tag, how)
                             : group.recv(output, root, tag, how);
      default:
        return group.barrier(how);
    }
  }

  [[nodiscard]] Element expected(std::size_t i) const {
    const std::size_t at = i % step_.count + (scatters() ? rank_ * step_.count : 0);
    if (gathers()) return element(index_, static_cast<int>(i / step_.count), at);
    if (!needs_everyone(step_.kind) && step_.kind != Kind::reduce) {
      return element(index_, step_.root, at);
    }
    Element sum = 0;
    for (int from = 0; from < size_; ++from) sum += element(index_, from, at);
    return sum;
  }

  Step step_;
  std::size_t index_;
  int rank_;
  int size_;
  bool changed_;
  DType dtype_ = DType::int32;
  std::vector<Element> input_;
  std::vector<Element> output_;
  Work work_;
};

// What the victim needs for its fault, and leaves for the judge.
struct Stage {
  std::optional<Network> network;
  std::atomic<Duration>& struck_at = *share<std::atomic<Duration>>(1);
  MishapCounts& mishaps = *share<MishapCounts>(1);
};

void strike(const Plan& plan, const Stage& stage) {
  stage.struck_at = std::chrono::steady_clock::now().time_since_epoch();
  if (plan.fault == Fault::leave) close_all_groups();
  if (plan.fault == Fault::leave || plan.fault == Fault::exit) _exit(0);
  if (plan.fault != Fault::kill && plan.fault != Fault::stop && !stage.network) return;
  std::thread([&plan, &stage] {
    std::this_thread::sleep_for(plan.fault_delay);
    stage.struck_at = std::chrono::steady_clock::now().time_since_epoch();
    if (plan.fault == Fault::network) {
      return stage.network->firewall(1, concat("iifname ", plan.lost_interface, " drop"));
    }
    if (stage.network) return stage.network->ip(1, "link set net1 down");
    kill(getpid(), plan.fault == Fault::kill ? SIGKILL : SIGSTOP);
  }).detach();
}

// `pending` outlives an error, since calls that it did not end still use their buffers.
void perform(const Plan& plan, Rank& own, const Stage& stage, std::list<Call>& pending) {
  if (stage.network) stage.network->enter(plan.side_of(own.rank));
  std::vector<Group*> groups(plan.groups.size());
  const auto finish_due = [&pending](std::size_t now) {
    for (auto call = pending.begin(); call != pending.end();) {
      if (call->due() <= now) call->finish();
      call = call->due() <= now ? pending.erase(call) : std::next(call);
    }
  };
  for (std::size_t index = 0; index < plan.steps.size(); finish_due(index++)) {
    const Step& step = plan.steps[index];
    const bool is_struck = own.rank == plan.victim && index == plan.fault_step;
    if (is_struck) strike(plan, stage);
    for (const Mishap& mishap : step.mishaps) {
      if (mishap.rank == own.rank) arm(mishap, stage.mishaps);
    }
    if (plan.part_of(own.rank, step) < 0 || (is_struck && plan.fault == Fault::skip)) continue;
    Group*& group = groups[step.group];
    const std::string name = concat('g', step.group);
    if (step.action == Step::Action::join) {
      group = &own.join(name, plan.groups[step.group]);
    } else if (step.action == Step::Action::subgroup) {
      group = &own.groups.emplace_back(
          groups[0]->subgroup(plan.groups[step.group], {.name = name, .timeout = plan.timeout}));
    } else if (group != nullptr) {
      pending.emplace_back(*group, step, index, is_struck && plan.fault == Fault::change);
    }
  }
  finish_due(SIZE_MAX);
}

std::string judge_error(const Plan& plan, int rank, const Outcome& outcome) {
  const Cause cause = outcome.cause;
  const bool names_victim = std::ranges::count(outcome.ranks, plan.victim) > 0;
  const bool names_only_victim = names_victim && outcome.ranks.size() == 1;
  const bool is_absence = cause == Cause::late && plan.fault_step == 0;
  const auto is_across = [&](int other) { return plan.side_of(other) != plan.side_of(rank); };
  bool is_right = false;
  switch (plan.fault) {
    case Fault::none:
    case Fault::network:
      break;
    case Fault::kill:
    case Fault::exit:
    case Fault::leave:
      is_right = names_only_victim && (cause == Cause::dead || is_absence ||
                                       (cause == Cause::departed && plan.fault == Fault::leave));
      break;
    case Fault::stop:
      is_right = names_only_victim && (cause == Cause::frozen || is_absence);
      break;
    case Fault::change:
      is_right = names_victim && cause == Cause::disagreement;
      break;
    case Fault::skip:
      is_right = names_victim && (cause == Cause::disagreement || cause == Cause::deadlock ||
                                  cause == Cause::late || cause == Cause::departed);
      break;
    case Fault::cut:
      is_right = !outcome.ranks.empty() && std::ranges::all_of(outcome.ranks, is_across) &&
                 (cause == Cause::unreachable || cause == Cause::frozen || is_absence);
      break;
  }
  if (!is_right) return "got the wrong error";
  const std::string line = outcome.first_line();
  if (plan.is_prompt() && line.find("timeout") != std::string::npos)
    return "waited for the timeout";
  const bool is_about_one = names_only_victim && cause != Cause::disagreement;
  if (is_about_one && (line.find(concat("rank ", plan.victim, ' ')) != line.find("rank") ||
                       line.find("rank") != line.rfind("rank"))) {
    return "has a first line that does not name the one rank at fault";
  }
  return {};
}

std::string judge(const Plan& plan, int rank, const Outcome& outcome) {
  const bool may_die =
      rank == plan.victim && plan.fault >= Fault::kill && plan.fault <= Fault::leave;
  switch (outcome.state) {
    case Outcome::State::returned:
      return {};
    case Outcome::State::threw:
      return judge_error(plan, rank, outcome);
    case Outcome::State::crashed:
      return "crashed";
    default:
      return may_die ? "" : "did not end";
  }
}

// The report must name the fault as the ranks' errors do. If no rank had one, it may blame nobody
// but the victim, unless the ranks stayed until they were killed.
std::string judge_report(const Plan& plan, const std::vector<Outcome>& outcomes,
                         const record::PostMortem& found) {
  const auto state_of = [](const Outcome& outcome) { return outcome.state; };
  const bool had_errors = std::ranges::count(outcomes, Outcome::State::threw, state_of) > 0;
  const bool has_died =
      outcomes[plan.victim].state == Outcome::State::died && plan.fault != Fault::leave;
  if (!had_errors && !has_died) {
    const bool is_end_of_test = !plan.ranks_leave && (found.cause == Cause::dead);
    const bool may_blame_victim = plan.fault != Fault::none && plan.fault != Fault::network;
    const bool names_victim = may_blame_victim && std::ranges::count(found.blamed, plan.victim) > 0;
    return !found.cause || is_end_of_test || names_victim ? ""
                                                          : "blames a rank that was not at fault";
  }
  if (!found.cause) return "sees no failure";
  const Outcome as_error{Outcome::State::threw, *found.cause, found.blamed, found.verdict, 0, {}};
  // A cut may be seen first from either side.
  std::string complaint;
  for (int rank = 0; rank < plan.size(); ++rank) {
    complaint = judge_error(plan, rank, as_error);
    if (complaint.empty()) break;
  }
  return complaint;
}

void judge_records(const Plan& plan, const std::vector<Outcome>& outcomes,
                   const std::string& folder, Verdict& verdict) {
  const auto jobs = record::sort_into_jobs(record::read_folder(folder).recordings);
  if (jobs.size() != 1) {
    verdict.complaint += concat(" The records are of ", jobs.size(), " jobs.");
    return;
  }
  const record::PostMortem found = record::examine(jobs.front());
  verdict.transcript += concat("\nreport: ", found.verdict, '\n', found.details);
  const std::string complaint = judge_report(plan, outcomes, found);
  if (!complaint.empty()) verdict.complaint += concat(" The report ", complaint, '.');
}

}  // namespace

Verdict play(const Plan& plan) {
  const TemporaryFolder records;
  // Whatever the ranks might leave behind, they would leave here, or as this process's children.
  const TemporaryFolder home;
  require(chdir(home.path.c_str()) == 0, "the folder can be entered");
  setenv("TMPDIR", home.path.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  Processes processes{{plan.placement, {.timeout = plan.timeout}}};
  processes.job.environment["SENNIT_RECORD"] = records.path;
  processes.leave = plan.ranks_leave;
  // An error may have to pass from group to group, each time after a timeout.
  processes.patience = plan.is_prompt() ? 15s : plan.fault == Fault::network ? 60s : 30s;
  // A death that all the others share at once is nobody's fault.
  if (plan.fault == Fault::kill || plan.fault == Fault::exit) processes.linger = 1s;
  if (plan.fault == Fault::stop) processes.absent = {plan.victim};
  if (plan.only_tcp) processes.job.environment["SENNIT_LINKS"] = "tcp";
  Stage stage;
  if (plan.fault == Fault::cut) {
    stage.network.emplace().connect();
    processes.job.environment["SENNIT_INTERFACES"] = "";
    processes.job.environment["SENNIT_UNREACHABLE_SECONDS"] = "2";
  }
  if (!plan.lost_interface.empty()) {
    stage.network.emplace().connect();
    stage.network->connect("net2", {"10.78.0.1/24", "10.78.0.2/24"});
    processes.job.environment["SENNIT_INTERFACES"] = "";
  }
  if (plan.has_secret) processes.job.environment["SENNIT_SECRET"] = "a secret";
  std::list<Call> pending;
  const std::vector<Outcome> outcomes =
      processes.run([&](Rank& own) { perform(plan, own, stage, pending); });

  Verdict verdict;
  std::ostringstream transcript;
  for (int rank = 0; rank < plan.size(); ++rank) {
    const std::string complaint = judge(plan, rank, outcomes[rank]);
    if (!complaint.empty()) verdict.complaint += concat(" Rank ", rank, ' ', complaint, '.');
    if (outcomes[rank].state == Outcome::State::threw) {
      const Duration delay = Duration(outcomes[rank].ended) - stage.struck_at.load();
      verdict.delay = std::max(verdict.delay.value_or(delay), delay);
    }
    transcript << "\nrank " << rank << ' ' << outcomes[rank];
  }
  verdict.transcript = transcript.str();
  judge_records(plan, outcomes, records.path, verdict);
  std::ranges::copy(stage.mishaps, verdict.mishaps.begin());
  if (!std::filesystem::is_empty(home.path)) verdict.complaint += " Files were left.";
  // The program that cuts a link is the test's own, and may outlive the rank that ran it.
  if (!stage.network && waitpid(-1, nullptr, WNOHANG) >= 0) {
    verdict.complaint += " A process was left.";
  }
  return verdict;
}

}  // namespace sennit::test
