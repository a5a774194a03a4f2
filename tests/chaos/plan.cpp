#include "chaos/plan.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace sennit::test {
namespace {

// Its draws are the same with every standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  int below(std::size_t limit) { return static_cast<int>(engine_() % limit); }
  bool one_in(std::size_t odds) { return below(odds) == 0; }

  std::vector<int> some_of(int size) {
    std::vector<int> ranks(size);
    std::iota(ranks.begin(), ranks.end(), 0);
    for (int i = 1; i < size; ++i) std::swap(ranks[i], ranks[below(i + 1)]);
    ranks.resize(2 + below(size - 1));
    return ranks;
  }

 private:
  std::mt19937_64 engine_;
};

void draw_steps(Plan& plan, Dice& dice, std::size_t odds_of_long = 12) {
  plan.steps.push_back({Step::Action::join});
  for (int left = 5 + dice.below(25); left > 0; --left) {
    if (plan.groups.size() < 4 && dice.one_in(6)) {
      plan.steps.push_back(
          {dice.one_in(2) ? Step::Action::join : Step::Action::subgroup, plan.groups.size()});
      plan.groups.push_back(dice.some_of(plan.size()));
      continue;
    }
    Step step;
    step.group = dice.below(plan.groups.size());
    const std::size_t members = plan.groups[step.group].size();
    step.kind = static_cast<Kind>(dice.below(static_cast<std::size_t>(Kind::recv)));
    // The largest exceed a channel's credit.
    const bool has_parts = step.kind != Kind::all_reduce && step.kind != Kind::reduce &&
                           step.kind != Kind::broadcast && step.kind != Kind::send;
    const std::size_t most = dice.one_in(odds_of_long) ? 8000 / (has_parts ? members : 1)
                             : dice.one_in(3)          ? 200
                                                       : 4;
    step.count = 64 * dice.below(most) + plan.steps.size();
    step.root = dice.below(members);
    step.wait_after = dice.one_in(4) ? 1 + dice.below(3) : 0;
    plan.steps.push_back(step);
  }
  if (!dice.one_in(4)) plan.steps.push_back({.kind = Kind::all_reduce, .count = plan.steps.size()});
}

void draw_fault(Plan& plan, Dice& dice, bool can_cut) {
  plan.fault = dice.one_in(20) ? Fault::none : static_cast<Fault>(1 + dice.below(7));
  if (plan.fault == Fault::cut && !can_cut) plan.fault = Fault::kill;
  do {
    plan.victim = dice.below(plan.size());
    plan.fault_step = dice.one_in(8) ? 0 : dice.below(plan.steps.size());
  } while (
      plan.part_of(plan.victim, plan.steps[plan.fault_step]) < 0 ||
      (plan.fault == Fault::change && plan.steps[plan.fault_step].action != Step::Action::call) ||
      (plan.fault == Fault::skip && plan.fault_step == 0));
  plan.fault_delay = std::chrono::microseconds(dice.below(std::size_t{1} << dice.below(16)));
  if (plan.fault == Fault::cut) plan.placement[(plan.victim + 1) % plan.size()] = 3;
}

// Every step gets a mishap on at least one of its ranks. A black hole takes seconds to find, so a
// plan has only a few.
void draw_mishaps(Plan& plan, Dice& dice) {
  for (Step& step : plan.steps) {
    const std::size_t bytes = step.action == Step::Action::call ? 4 * step.count + 48 : 22'000;
    const int certain = plan.groups[step.group][step.root];
    for (int rank = 0; rank < plan.size(); ++rank) {
      if (rank != certain && (plan.part_of(rank, step) < 0 || !dice.one_in(3))) continue;
      const auto kind = dice.one_in(2) ? Mishap::Kind::reset : Mishap::Kind::altered_byte;
      const std::size_t within = dice.one_in(4) ? 64 : dice.one_in(2) ? bytes : 1 + bytes / 4;
      step.mishaps.push_back({kind, rank, static_cast<std::size_t>(dice.below(within))});
    }
  }
  for (int holes = 1 + dice.below(2); holes > 0; --holes) {
    plan.steps[dice.below(plan.steps.size())].mishaps.front().kind = Mishap::Kind::black_hole;
  }
}

}  // namespace

Plan Plan::draw_for_network(std::uint64_t seed, bool can_cut) {
  Dice dice(seed);
  Plan plan;
  plan.fault = Fault::network;
  plan.placement.resize(dice.one_in(6) ? 6 + dice.below(4) : 2 + dice.below(4));
  const int hosts = 2 + dice.below(2);
  for (int& host : plan.placement) host = dice.below(hosts);
  plan.victim = dice.below(plan.size());
  plan.placement[(plan.victim + 1) % plan.size()] = 3;
  plan.only_tcp = dice.one_in(2);
  plan.ranks_leave = !dice.one_in(3);
  plan.has_secret = plan.size() <= 3 && dice.one_in(3);
  plan.groups.emplace_back(plan.size());
  std::iota(plan.groups[0].begin(), plan.groups[0].end(), 0);
  draw_steps(plan, dice, 5);
  draw_mishaps(plan, dice);
  if (dice.one_in(4) && can_cut) plan.lost_interface = dice.one_in(3) ? "net2" : "net1";
  plan.fault_step = dice.below(plan.steps.size());
  plan.fault_delay = std::chrono::microseconds(dice.below(std::size_t{1} << dice.below(16)));
  plan.timeout = 40s;
  return plan;
}

Plan Plan::draw(std::uint64_t seed, bool can_cut) {
  Dice dice(seed);
  Plan plan;
  // From 6 ranks up, some pairs have no control connection.
  plan.placement.resize(dice.one_in(4) ? 6 + dice.below(6) : 2 + dice.below(4));
  const int hosts = 1 + dice.below(3);
  for (int& host : plan.placement) host = dice.below(hosts);
  plan.only_tcp = dice.one_in(6);
  plan.ranks_leave = !dice.one_in(3);
  plan.groups.emplace_back(plan.size());
  std::iota(plan.groups[0].begin(), plan.groups[0].end(), 0);
  draw_steps(plan, dice);
  draw_fault(plan, dice, can_cut);
  plan.timeout = plan.is_prompt() ? 20s : 3s;
  return plan;
}

int Plan::part_of(int rank, const Step& step) const {
  const std::vector<int>& members = groups[step.group];
  const auto size = static_cast<int>(members.size());
  const auto own = static_cast<int>(std::ranges::find(members, rank) - members.begin());
  const bool looks_on =
      step.kind == Kind::send && own != step.root && own != (step.root + 1) % size;
  return own == size || looks_on ? -1 : own;
}

bool Plan::is_prompt() const {
  // A rank that dies before it has joined cannot be told from one that is slow to start. One that
  // stays after an error is merely late for its other groups.
  const bool is_evident = fault == Fault::kill || fault == Fault::exit || fault == Fault::leave ||
                          fault == Fault::change;
  return fault == Fault::none || (is_evident && fault_step > 0 && ranks_leave);
}

std::string Plan::describe() const {
  const auto list = [](const std::vector<int>& numbers) {
    std::string text;
    for (const int number : numbers) text += concat(' ', number);
    return text;
  };
  std::string text =
      concat(kFaultNames.at(static_cast<std::size_t>(fault)), " on rank ", victim, " at step ",
             fault_step, "; hosts", list(placement), only_tcp ? "; only TCP" : "", "; ranks ",
             ranks_leave ? "leave" : "stay", has_secret ? "; TLS" : "",
             lost_interface.empty() ? "" : "; loses ", lost_interface);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    text += concat("\n  ", i, ": g", step.group, ' ');
    text += step.action == Step::Action::call
                ? concat(name(step.kind), ' ', step.count, " root ", groups[step.group][step.root],
                         step.wait_after > 0 ? concat(" pending for ", step.wait_after) : "")
                : concat(step.action == Step::Action::join ? "join" : "subgroup",
                         list(groups[step.group]));
    for (const Mishap& mishap : step.mishaps) {
      constexpr std::array kNames{"reset", "altered byte", "black hole"};
      text += concat("; ", kNames.at(static_cast<std::size_t>(mishap.kind)), " on ", mishap.rank,
                     " after ", mishap.after_bytes);
    }
  }
  return text;
}

}  // namespace sennit::test
