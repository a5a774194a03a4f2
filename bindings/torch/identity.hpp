// A group's name and ranks in torch, and the options that the program asked for.
#pragma once

#include <chrono>
#include <numeric>
#include <string>
#include <vector>

namespace sennit::adapter {

inline std::vector<int> ranks_up_to(std::ptrdiff_t size) {
  std::vector<int> ranks(static_cast<std::size_t>(size));
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

struct Identity {
  [[nodiscard]] int global_rank(int rank) const {
    return global_ranks.empty() ? rank : global_ranks[rank];
  }
  [[nodiscard]] std::vector<int> global_ranks_of(std::vector<int> ranks) const {
    for (int& rank : ranks) rank = global_rank(rank);
    return ranks;
  }

  [[nodiscard]] Identity renumbered() const {
    Identity copy = *this;
    copy.global_ranks.clear();
    return copy;
  }

  [[nodiscard]] bool is_only_nccl() const { return label.starts_with("nccl"); }

  std::string name;
  std::vector<int> global_ranks{};  // empty for the world
  std::chrono::milliseconds timeout;
  std::string label;      // what the program calls its backend; profiler events begin with it
  bool replaces = false;  // whether Sennit is standing in for Gloo or NCCL
  // NCCL's option, which is stored but has no effect: Sennit's streams always have the highest
  // priority.
  bool is_high_priority_stream = false;
  std::string passes_for{};    // the torch class, if any, for which isinstance() is true
  bool replaces_nccl = false;  // and so has stream order, unless a setting says otherwise
};

}  // namespace sennit::adapter
