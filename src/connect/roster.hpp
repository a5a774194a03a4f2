// Who a group's members are.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/text.hpp"
#include "connect/cores.hpp"
#include "connect/process_info.hpp"

namespace sennit {

// What a member publishes for one attempt at joining one group.
struct MemberInfo {
  static auto fields(auto& self) {
    return std::tie(self.process, self.nonce, self.group_handle, self.cores, self.descriptor_limit,
                    self.checks_nan);
  }

  ProcessInfo process;
  std::uint64_t nonce = 0;  // zero until this member's information has arrived
  std::uint32_t group_handle = 0;
  Cores cores{};
  std::uint64_t descriptor_limit = 0;  // the hard one
  bool checks_nan = false;
};

// The members in order of rank, with an index by process. It is the same on every member.
class MemberTable {
 public:
  explicit MemberTable(int size) : members_(static_cast<std::size_t>(size)) {}

  void set(int rank, MemberInfo member) {
    ranks_.insert_or_assign(member.process.id, rank);
    members_[static_cast<std::size_t>(rank)] = std::move(member);
  }

 private:
  friend struct Roster;

  std::vector<MemberInfo> members_;
  std::unordered_map<ProcessId, int> ranks_;
};

struct Roster {
  [[nodiscard]] const std::vector<MemberInfo>& members() const { return table->members_; }
  [[nodiscard]] int size() const { return static_cast<int>(members().size()); }
  [[nodiscard]] const MemberInfo& operator[](int member) const {
    return members()[static_cast<std::size_t>(member)];
  }
  [[nodiscard]] bool has(int member) const { return member >= 0 && member < size(); }
  // The group's identity, which is the same on every member and differs between groups.
  [[nodiscard]] std::uint64_t id() const { return members().front().nonce; }
  // The number by which messages name a member.
  [[nodiscard]] int global(int member) const {
    return global_ranks.empty() ? member : global_ranks[static_cast<std::size_t>(member)];
  }
  [[nodiscard]] std::vector<int> global(std::vector<int> ranks) const {
    for (int& member : ranks) member = global(member);
    return ranks;
  }
  // "rank 3 (host b, pid 4711)".
  [[nodiscard]] std::string introduce(int member) const {
    return concat("rank ", global(member), " (", (*this)[member].process.host_and_pid(), ')');
  }
  // Negative if the process is no member.
  [[nodiscard]] int rank_of(ProcessId process) const {
    const auto entry = table->ranks_.find(process);
    return entry == table->ranks_.end() ? -1 : entry->second;
  }
  // The member `distance` further round the circle of ranks, which may be negative.
  [[nodiscard]] int ahead(int distance) const {
    return (rank + size() + distance % size()) % size();
  }
  [[nodiscard]] int distance(int from, int to) const { return (to - from + size()) % size(); }
  // The ranks 2^k away on either side. A member that has joined has control connections to them.
  [[nodiscard]] std::set<int> neighbours_of(int member) const {
    std::set<int> neighbours;
    for (int step = 1; step < size(); step *= 2) {
      neighbours.insert({(member + step) % size(), distance(step, member)});
    }
    return neighbours;
  }

  std::string name;
  int rank = 0;
  std::vector<int> global_ranks;
  std::shared_ptr<MemberTable> table;
};

}  // namespace sennit
