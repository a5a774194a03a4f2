// A collective's script, with the host's step for each gate: wait for a mark, meet the other ranks'
// hosts in a collective on host memory, and open the gate.
#pragma once

#include <optional>

#include "cuda/plan.hpp"
#include "cuda/script.hpp"
#include "sennit/buffer.hpp"

namespace sennit::cuda {

// One collective on host memory. Its frames carry the CUDA call's signature.
struct Meeting {
  [[nodiscard]] ConstParts input() const;
  [[nodiscard]] Parts output() const;

  Kind kind = Kind::barrier;
  std::vector<ConstBuffer> inputs{};
  std::vector<Buffer> outputs{};
  int root = 0;
  Reduction reduction{};
};

class CollectiveScript : public Script {
 public:
  using Script::Script;

  // Adds a scan of the inputs for NaN, and a gate at which the hosts compare what was found. These
  // come before all other steps. The GPU's kernels must have been loaded.
  void add_nan_check(const Plan& plan);
  // Adds the gate that a path needs before it touches anything. The hosts compare sizes there, if
  // the plan asks for that. Other calls need one only if the hosts have not met already.
  void add_first_gate(const Plan& plan, bool needs_meeting, bool follows_earlier_calls);
  // Adds the gate of the next round, whose meeting waits for `mark`.
  void add_round_gate(std::uint32_t mark);

  // The meeting of each round. Without this, it is a barrier.
  std::function<Meeting(std::size_t round)> meeting_of;
  // How much of each part a round takes. Zero if the path has no rounds.
  std::size_t piece = 0;
  // Set if the script has an NCCL kernel, which waits for other ranks until it is aborted.
  std::function<void()> abort_nccl;

 private:
  friend class HostSteps;

  struct FirstGate {
    bool follows_earlier_calls = false;
    std::vector<std::uint64_t> told{};  // see add_first_gate()
    std::vector<std::size_t> expected{};
  };

  struct NanCheck {
    std::shared_ptr<Cell> cell;  // a pinned one
    std::uint32_t mark;
    std::size_t rank;
    std::size_t ranks;
  };

  std::optional<NanCheck> nan_check_;
  std::optional<FirstGate> first_gate_;
  std::vector<std::uint32_t> round_marks_;
};

// Goes through the host's steps of one run of a script. It calls no driver.
class HostSteps {
 public:
  // A part that is not of the size that its receiver expects.
  struct WrongSize {
    int sender;
    std::size_t sent;
    std::size_t expected;
  };

  explicit HostSteps(const CollectiveScript& script)
      : script_(script),
        is_at_check_(script.nan_check_),
        is_at_first_(script.first_gate_),
        rounds_(script.round_marks_.size()) {}

  [[nodiscard]] bool is_done() const { return !is_at_check_ && !is_at_first_ && round_ == rounds_; }
  // The next step starts once the GPU has passed this mark, and, if so required, has finished the
  // group's earlier calls.
  [[nodiscard]] std::uint32_t mark() const;
  [[nodiscard]] bool follows_earlier_calls() const;
  // Returns the step's meeting, which stays valid until complete().
  const Meeting& begin();
  // Opens the step's gate and moves to the next step, unless it finds a wrong size. Throws
  // NanFound if a rank's input holds a NaN.
  std::optional<WrongSize> complete();

 private:
  const CollectiveScript& script_;
  bool is_at_check_;
  bool is_at_first_;
  std::size_t round_ = 0;
  std::size_t rounds_;
  std::uint32_t opened_ = 0;
  Meeting meeting_;
  std::vector<std::uint64_t> heard_;
  std::vector<std::byte> nan_flags_;
};

}  // namespace sennit::cuda
