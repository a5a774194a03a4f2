// Decides when a slow call is looked into, and acts on what is found.
#pragma once

#include <cstdint>
#include <optional>

#include "watch/evidence.hpp"
#include "watch/subject.hpp"

namespace sennit {

class Watch;

// The cheap steps come first: a probe to the ranks that a call waits for. A census of the whole job
// is taken only on a sign of trouble, to look for a cycle, for a warning, and at the timeout.
class Inquiry {
 public:
  explicit Inquiry(Watch& watch) : watch_(watch) {}

  // Called at every tick.
  void examine(Subject& subject);

 private:
  std::optional<Failure> examine(Subject& subject, Pending& call, Instant now);
  void take_notes(const Subject& subject, Pending& call, Instant now);
  std::optional<Failure> check_link(Subject& subject, const Pending& call, int rank);
  [[nodiscard]] static std::vector<int> spent_among(const Subject& subject, const Pending& call,
                                                    const std::vector<int>& awaited);
  void open_census(Subject& subject, const Question& question, Duration limit,
                   std::uint64_t serial);
  void conclude(Subject& subject, const Reports& reports, std::uint64_t serial);
  std::optional<Failure> judge(Subject& subject, Pending& call, const Evidence& evidence);

  Watch& watch_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace sennit
