// A random program for several groups, and what befalls it: one fault that must be named, or many
// of the network, which must fail no call.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "state/signature.hpp"
#include "support/job.hpp"

namespace sennit::test {

enum class Fault : std::uint8_t { none, kill, stop, exit, leave, change, skip, cut, network };
inline constexpr std::array kFaultNames{"none",   "kill", "stop", "exit",   "leave",
                                        "change", "skip", "cut",  "network"};

// What the network does to the connection on which a rank writes.
struct Mishap {
  enum class Kind : std::uint8_t { reset, altered_byte, black_hole };

  Kind kind = Kind::reset;
  int rank = 0;
  std::size_t after_bytes = 0;  // that the rank writes over TCP, from the start of the step
};

struct Step {
  enum class Action : std::uint8_t { join, subgroup, call };

  Action action = Action::call;
  std::size_t group = 0;
  Kind kind = Kind::barrier;  // `send` is a message from `root` to the next member
  std::size_t count = 0;      // unlike that of any other step, so that no call passes for another
  int root = 0;
  std::size_t wait_after = 0;  // how many later steps it stays pending for
  std::vector<Mishap> mishaps{};
};

struct Plan {
  static Plan draw(std::uint64_t seed, bool can_cut);
  static Plan draw_for_network(std::uint64_t seed, bool can_cut);

  [[nodiscard]] int size() const { return static_cast<int>(placement.size()); }
  // A rank's number in the step's group; negative if it takes no part in the step.
  [[nodiscard]] int part_of(int rank, const Step& step) const;
  // For a cut, which leaves the victim's host on one side and all others on the other.
  [[nodiscard]] int side_of(int rank) const { return placement[rank] == placement[victim] ? 1 : 0; }
  // Whether every error should come without waiting for the timeout.
  [[nodiscard]] bool is_prompt() const;
  [[nodiscard]] std::string describe() const;

  Placement placement;
  bool only_tcp = false;
  std::vector<std::vector<int>> groups;  // the first is the world
  std::vector<Step> steps;
  bool ranks_leave = false;  // after an error, or at the end; otherwise they stay

  Fault fault = Fault::none;
  int victim = 0;
  std::size_t fault_step = 0;
  Duration fault_delay{};  // from the start of that step, for a kill, a stop or a cut
  std::chrono::milliseconds timeout{};

  // For the network's faults. If an interface is named, there are two, and that one stops carrying
  // anything at the time of the fault.
  std::string lost_interface;
  bool has_secret = false;
};

}  // namespace sennit::test
