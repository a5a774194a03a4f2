// Tests every link of a job, and brings the ranks' reports together.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "pair.hpp"
#include "sennit/group.hpp"

namespace sennit::doctor {

// A failure ends its group, so each pair of ranks has a group of its own, and one bad link neither
// hides the others nor is blamed on them.
class Links {
 public:
  // Every member of `world` makes one, and then calls each of the functions in turn.
  Links(Group& world, std::chrono::milliseconds timeout);

  void test();
  // The reports that this rank is to show: on rank 0, all that can reach it; elsewhere none, or its
  // own if it cannot reach rank 0. `findings` is JSON, and goes into this rank's report.
  std::vector<std::string> collect(const std::string& findings);
  // Returns rank 0's `is_healthy`, on each rank whose report reached rank 0.
  bool share_verdict(bool is_healthy);

 private:
  struct Partner {
    std::optional<Group> pair;  // empty once anything has failed
    Measurement measurement;
    std::string way;
    std::string interface;
    std::string routes = "[]";
    std::string tcp = "null";  // its paths and faults
    std::string cause;
    std::string error;
  };

  // Runs `body` unless the pair has failed, and records what it throws.
  template <class Body>
  void with(int rank, Body body);
  void note_link(int rank, Partner& partner) const;
  void try_next_host();
  [[nodiscard]] std::string report(const std::string& findings) const;

  Group& world_;
  // For waits in which the other rank may still be busy with other partners.
  CallOptions long_timeout_;
  std::vector<Partner> partners_;
};

}  // namespace sennit::doctor
