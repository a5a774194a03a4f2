// What a process says of itself in a job query.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "connect/link_report.hpp"
#include "state/group_state.hpp"
#include "state/pace.hpp"

namespace sennit {

// How far a member has got in its sequences of calls.
struct CallProgress {
  [[nodiscard]] const Record* find(Lane lane, std::uint64_t number) const;
  [[nodiscard]] bool was_last_refused() const {
    return refusal && refusal->calls_before == started;
  }
  // Returns true if the member's last refused call would have had this number.
  [[nodiscard]] bool refused(Lane lane, std::uint64_t number) const {
    return refusal && is_sequence(lane) && refusal->calls_before[index_of(lane)] + 1 == number;
  }

  static auto fields(auto& self) {
    return std::tie(self.started, self.finished, self.records, self.site, self.last_error,
                    self.refusal);
  }

  CallNumbers started{};
  CallNumbers finished{};
  std::array<std::vector<Record>, kSequences> records;
  std::string site;                   // of the disputed call, if it is known
  std::optional<Failure> last_error;  // in a farewell; see Report::last_error
  std::optional<Refusal> refusal;
};

// What a member knows of another that has left or died.
struct Departure {
  static auto fields(auto& self) { return std::tie(self.process, self.last_heard, self.farewell); }

  ProcessId process = 0;
  std::array<std::optional<Record>, kSequences> last_heard;
  std::optional<CallProgress> farewell;  // empty if the member died
};

// A call that is pending, or the joining of a group.
struct Wait {
  struct Target {
    static auto fields(auto& self) { return std::tie(self.process, self.global_rank); }
    ProcessId process = 0;
    std::int32_t global_rank = 0;
  };

  static auto fields(auto& self) {
    return std::tie(self.call, self.lane, self.milliseconds, self.thread, self.site, self.targets,
                    self.is_joining, self.is_in_nccl, self.has_more_targets, self.is_timed);
  }

  Record call;
  Lane lane = Lane::cpu;
  std::uint64_t milliseconds = 0;  // how long the call has made no progress
  std::uint64_t thread = 0;        // the thread that is blocked in the call, or zero
  std::string site;
  std::vector<Target> targets;  // the members that the call waits for directly
  bool is_joining = false;
  bool is_in_nccl = false;        // see PendingCall
  bool has_more_targets = false;  // a report lists only the first few
  bool is_timed = false;          // the thread goes on by itself after a while
};

// One process's part in one group.
struct View {
  static auto fields(auto& self) {
    return std::tie(self.group, self.name, self.global_rank, self.threads, self.progress,
                    self.failure, self.waits, self.departures);
  }

  std::uint64_t group = 0;
  std::string name;
  std::int32_t global_rank = 0;
  Callers threads{};
  CallProgress progress;
  std::optional<Failure> failure;
  std::vector<Wait> waits;
  std::vector<Departure> departures;
};

// Some of a process's links. Those that have had trouble come first.
struct LinkList {
  static auto fields(auto& self) { return std::tie(self.links, self.unlisted); }

  std::vector<LinkReport> links;
  std::uint32_t unlisted = 0;
};

// Chooses from a process's links, so that a job query stays small in a job of any size.
std::optional<LinkList> list_links(std::vector<LinkReport> links, int job_size);

struct Report {
  [[nodiscard]] std::span<const LinkReport> links() const {
    return tcp ? std::span(tcp->links) : std::span<const LinkReport>();
  }
  [[nodiscard]] const View* view_of(std::uint64_t group) const;

  static auto fields(auto& self) {
    return std::tie(self.process, self.host, self.pid, self.views, self.last_error, self.cut_off,
                    self.tcp, self.pace);
  }

  ProcessId process = 0;
  std::string host;
  std::int32_t pid = 0;
  std::vector<View> views;
  // The last error that the process raised in any group, if it has made no call since. Ranks that
  // wait for the process then blame that error's cause instead.
  std::optional<Failure> last_error;
  std::vector<ProcessId> cut_off;  // peers whose hosts have stopped acknowledging
  std::optional<LinkList> tcp{};   // empty if the process uses no TCP
  std::optional<Pace> pace{};      // never in an urgent query
};

using Reports = std::map<ProcessId, Report>;

// Reports in the form in which they travel. Most ranks of a group are at the same call, so what
// their views have in common is stored once.
class ReportSet {
 public:
  void add(Report report);
  // A later report of a process replaces an earlier one when the set is unpacked.
  void add(ReportSet other);
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  // Throws if the set is malformed.
  [[nodiscard]] Reports unpack() const;

  static auto fields(auto& self) { return std::tie(self.common_, self.entries_); }

 private:
  struct Entry {
    static auto fields(auto& self) { return std::tie(self.own, self.common); }
    std::string own;                    // the encoded Report, without what is in `common_`
    std::vector<std::uint32_t> common;  // for each view, an index into `common_`
  };

  std::uint32_t index_of_common(std::string encoded);

  std::vector<std::string> common_;
  std::vector<Entry> entries_;
  std::map<std::string, std::uint32_t> indices_;  // of `common_`; not sent
};

}  // namespace sennit
