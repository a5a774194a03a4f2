#include "cuda/collective_script.hpp"

#include <algorithm>
#include <cmath>

#include "collectives/nan_check.hpp"
#include "cuda/pinned.hpp"

namespace sennit::cuda {
namespace {

template <class Byte>
BasicParts<Byte> as_parts(const std::vector<BasicBuffer<Byte>>& buffers) {
  if (buffers.empty()) return {};
  return buffers.size() > 1 ? BasicParts<Byte>(buffers) : BasicParts<Byte>(buffers.front());
}

}  // namespace

ConstParts Meeting::input() const { return as_parts(inputs); }
Parts Meeting::output() const { return as_parts(outputs); }

void CollectiveScript::add_nan_check(const Plan& plan) {
  const std::shared_ptr<Cell> found = new_pinned_cell(driver);
  found->has_nan = plan.reduction.op == Op::premul_sum && std::isnan(plan.reduction.factor) ? 1 : 0;
  for (const Region input : plan.inputs) {
    if (input.bytes == 0) continue;
    const ScanArguments scan{reinterpret_cast<Pointer>(found.get()), input.start, input.bytes,
                             nan_codes(plan.dtype)};
    add([this, scan] { gpu.scan_for_nan(scan, stream); });
  }
  nan_check_ = {found, mark(), static_cast<std::size_t>(plan.rank),
                static_cast<std::size_t>(plan.ranks)};
  gate();
}

// If the signature omits the sizes, each rank tells each peer the size of that peer's part, and of
// its own longest.
void CollectiveScript::add_first_gate(const Plan& plan, bool needs_meeting,
                                      bool follows_earlier_calls) {
  if (!plan.compares_sizes && !needs_meeting) return;
  FirstGate& first = first_gate_.emplace(FirstGate{follows_earlier_calls});
  gate();
  for (int peer = 0; plan.compares_sizes && peer < plan.ranks; ++peer) {
    const Region sent = part_for(plan, plan.inputs, has_input_parts(plan.kind), peer);
    first.told.insert(first.told.end(), {sent.bytes, plan.longest});
    first.expected.push_back(part_for(plan, plan.outputs, has_output_parts(plan.kind), peer).bytes);
  }
}

void CollectiveScript::add_round_gate(std::uint32_t mark) {
  round_marks_.push_back(mark);
  gate();
}

// A rank enqueues the rounds that its own parts need. Its host attends any further ones alone, once
// its GPU has finished.
std::uint32_t HostSteps::mark() const {
  if (is_at_check_ && script_.nan_check_) return script_.nan_check_->mark;
  if (is_at_first_) return 0;
  return round_ < script_.round_marks_.size() ? script_.round_marks_[round_] : script_.marks();
}

bool HostSteps::follows_earlier_calls() const {
  return !is_at_check_ && is_at_first_ && script_.first_gate_ &&
         script_.first_gate_->follows_earlier_calls;
}

const Meeting& HostSteps::begin() {
  meeting_ = {};
  if (const auto& check = script_.nan_check_; check && is_at_check_) {
    nan_flags_.resize(check->ranks);
    const std::span own = std::span(nan_flags_).subspan(check->rank, 1);
    own.front() = static_cast<std::byte>(check->cell->has_nan);  // ordered by the mark
    meeting_ = {Kind::all_gather, {ConstBuffer(own)}, {Buffer(std::span(nan_flags_))}};
  } else if (!is_at_first_) {
    if (script_.meeting_of) meeting_ = script_.meeting_of(round_);
  } else if (script_.first_gate_ && !script_.first_gate_->told.empty()) {
    const std::vector<std::uint64_t>& told = script_.first_gate_->told;
    heard_.resize(told.size());
    meeting_ = {Kind::all_to_all, {ConstBuffer(std::span(told))}, {Buffer(std::span(heard_))}};
  }
  return meeting_;
}

std::optional<HostSteps::WrongSize> HostSteps::complete() {
  if (std::exchange(is_at_check_, false)) {
    throw_if_flagged(nan_flags_, Lane::cuda);
  } else if (!std::exchange(is_at_first_, false)) {
    ++round_;
  } else if (script_.first_gate_) {
    for (std::size_t rank = 0; const std::size_t expected : script_.first_gate_->expected) {
      const std::size_t sent = heard_[2 * rank];
      if (sent != expected) return WrongSize{static_cast<int>(rank), sent, expected};
      if (script_.piece != 0) {
        rounds_ = std::max(rounds_, rounds_for(heard_[(2 * rank) + 1], script_.piece));
      }
      ++rank;
    }
  }
  if (opened_ < script_.gates()) script_.open(++opened_);
  return std::nullopt;
}

}  // namespace sennit::cuda
