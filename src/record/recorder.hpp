// Keeps a process's record: what the watch knows of its groups, and the times of its calls.
#pragma once

#include <map>

#include "record/file.hpp"
#include "watch/watch.hpp"

namespace sennit::record {

// The calls reach the file by themselves, since the Timeline lies in it. The notes are written when
// a group changes, and at a beat if they differ. Everything needs the engine's lock.
class Recorder {
 public:
  // Throws an Error if no file can be made in the folder that the settings name.
  Recorder(Timers& timers, Watch& watch, Timeline& timeline);

  void note_exception(std::string_view type, std::string_view site);

 private:
  void beat();
  void note_loss(ProcessId peer);
  void write() noexcept;
  void update_groups();
  [[nodiscard]] std::string encode_what_fits() const;

  Watch& watch_;
  Timeline& timeline_;
  File file_;
  Notes notes_;                                // without its groups
  std::map<std::uint32_t, GroupNote> groups_;  // by handle, and so oldest first
  std::string written_;
  Timer timer_;
};

}  // namespace sennit::record
