// Arranges a group's ranks in nested clusters: a few ranks, a host, a few hosts, everyone.
#pragma once

#include <span>
#include <vector>

namespace sennit {

// The ranks [first, first + size): one node of the reduction tree.
struct AlignedBlock {
  int first;
  int size;
};

// Level 0 has a cluster for each rank, and the top level one for all. Within a cluster, data that
// is on its way to or from some `owner` is dealt with by one rank, the holder. Owners spread evenly
// over holders, so all ranks of a host work, and each exchanges with few others.
class Hierarchy {
 public:
  struct Cluster {
    int first_child;  // on the level below
    int children;
    int first_member;  // in the order of members()
    int members;
  };

  // hosts[rank] counts from 0, in order of first appearance.
  explicit Hierarchy(std::span<const int> hosts);

  [[nodiscard]] int top() const { return static_cast<int>(levels_.size()) - 1; }
  // The level at which each cluster is a host.
  [[nodiscard]] int host_level() const { return host_level_; }
  [[nodiscard]] int count(int level) const { return static_cast<int>(at(level).clusters.size()); }
  [[nodiscard]] int index_of(int level, int rank) const {
    return at(level).index_of[static_cast<std::size_t>(rank)];
  }
  [[nodiscard]] const Cluster& cluster(int level, int index) const {
    return at(level).clusters[static_cast<std::size_t>(index)];
  }
  [[nodiscard]] std::span<const int> members(int level, int index) const;

  // The owner itself if it is a member. Otherwise a cluster's holder is one of its children's.
  [[nodiscard]] int holder(int level, int index, int owner) const;
  // The largest aligned blocks that a cluster holds whole, in rank order.
  [[nodiscard]] std::vector<AlignedBlock> blocks(int level, int index) const;

 private:
  struct Level {
    std::vector<Cluster> clusters;
    std::vector<int> index_of;  // by rank
  };

  [[nodiscard]] const Level& at(int level) const {
    return levels_[static_cast<std::size_t>(level)];
  }
  // Joins up to `radix` adjacent clusters, but only of one host if `hosts` is given.
  void add_level(int radix, std::span<const int> hosts = {});

  std::vector<int> order_;
  std::vector<Level> levels_;
  int host_level_ = 0;
};

}  // namespace sennit
