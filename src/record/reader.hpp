// Reads records, and trusts nothing in them.
#pragma once

#include <filesystem>
#include <functional>

#include "record/format.hpp"
#include "state/pace.hpp"

namespace sennit::record {

// The largest group that a record may have.
inline constexpr int kMostRecordedRanks = 1 << 16;

// What one process has left.
struct Recording {
  // Returns the largest group, or the first of those.
  [[nodiscard]] const GroupNote& world() const;
  // Returns null if the notes had no room for that group.
  [[nodiscard]] const GroupNote* group_of(const TimedCall& call) const;
  // Returns true if the process has left all its groups.
  [[nodiscard]] bool has_left() const;
  // Returns true if the process has ended without leaving them.
  [[nodiscard]] bool has_died() const { return !is_running && !has_left(); }
  // Returns true if a call has ended well in a group that the process joined after that timestamp.
  [[nodiscard]] bool has_regrouped_since(std::int64_t time) const;
  // Returns a timestamp of this process as seconds on its job's clock.
  [[nodiscard]] double at(std::int64_t time) const {
    return (1e-9 * static_cast<double>(time)) + offset;
  }

  Notes notes;                   // with at least one group, in the order of their handles
  std::int64_t last_sign = 0;    // of life
  std::vector<TimedCall> calls;  // oldest first; a pending one lasts until `last_sign`
  std::optional<Pace> pace;
  double seconds_waited = 0;
  std::string damage;  // what is wrong with the file, if some of it could not be used
  bool is_running = false;
  double offset = 0;
};

// Keeps the last `most_calls` calls, and any pending ones. Throws an Error that completes "the file
// ..." if nothing can be used.
Recording parse_record(std::string_view bytes, std::size_t most_calls = Timeline::kLength);

struct Folder {
  std::vector<Recording> recordings;
  std::vector<std::string> notes;  // a sentence for each file that could not be used whole
};

// Reads every file in a folder and the folders in it, or else a single file. Calls `on_progress`
// after each. Throws an Error if there is no such folder.
Folder read_folder(const std::filesystem::path& path,
                   const std::function<void(std::size_t done, std::size_t all)>& on_progress = {});

}  // namespace sennit::record
