#include "record/reader.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "base/crc32c.hpp"
#include "base/descriptor.hpp"

namespace sennit::record {
namespace {

// The calls that are kept from all of a folder's records together, and at the least from each.
constexpr std::size_t kCallsKept = 1 << 18;
constexpr std::size_t kFewestCallsKept = 64;
// No call is this far ahead of the last beat, and none lasts this many seconds.
constexpr std::int64_t kLongestGap = 1h / 1ns;
constexpr float kLongestCall = 1e8F;
constexpr std::int64_t kLatestTime = INT64_MAX / 2;

bool is_time(std::int64_t time) { return time >= 0 && time <= kLatestTime; }

bool is_sound(const GroupNote& group) {
  return group.size <= kMostRecordedRanks && group.rank >= 0 && group.rank < group.size &&
         (group.global_ranks.empty() || std::ssize(group.global_ranks) == group.size);
}

bool is_sound(const TimedCall& call, const Notes& notes, std::int64_t alive) {
  const auto is_span = [](float seconds) { return seconds >= 0 && seconds < kLongestCall; };
  return call.state <= TimedCall::State::failed && call.kind <= last_of(call.kind) &&
         call.dtype <= last_of(call.dtype) && call.op <= last_of(call.op) &&
         call.began >= notes.started && call.began <= alive + kLongestGap &&
         is_span(call.arrived) && is_span(call.heard) && is_span(call.ended);
}

Header read_header(std::string_view bytes) {
  Header header{};
  bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  if (bytes.empty()) refuse("is empty");
  if (!std::string_view(kMagic.data(), kMagic.size()).starts_with(bytes.substr(0, kMagic.size()))) {
    refuse("is not a record");
  }
  if (bytes.size() < sizeof header) refuse("is cut short");
  if (header.version > kVersion)
    refuse("is in format ", header.version, ", which needs a newer Sennit");
  if (header.version != kVersion || !is_time(header.alive)) refuse("is damaged");
  return header;
}

Notes read_notes(std::string_view bytes, const Header& header) {
  const std::size_t latest = header.areas[1].serial > header.areas[0].serial ? 1 : 0;
  for (const std::size_t turn : {latest, 1 - latest}) {
    const Header::Area& area = header.areas[turn];
    const std::string_view encoded =
        bytes.substr(std::min(bytes.size(), kNotesAt + (turn * kNotesBytes)), area.size);
    if (encoded.size() < area.size && area.size <= kNotesBytes) refuse("is cut short");
    if (crc32c(std::as_bytes(std::span(encoded))) != area.crc32c) continue;
    std::optional<Notes> notes = decode<Notes>(encoded);
    const auto is_sound_group = [](const GroupNote& group) { return is_sound(group); };
    if (!notes || !is_time(notes->started) || !std::ranges::all_of(notes->groups, is_sound_group))
      continue;
    if (notes->groups.empty()) refuse("is of a process that ended before it began to join a group");
    std::ranges::stable_sort(notes->groups, {}, &GroupNote::handle);
    return std::move(*notes);
  }
  refuse("is damaged");
}

// Without its latest call, a ring would show an earlier one as the last.
std::vector<TimedCall> read_calls(std::string_view ring) {
  constexpr std::size_t kCallsAt = offsetof(Timeline::Ring, calls);
  if (ring.size() < kCallsAt + sizeof(TimedCall)) return {};
  Timeline::Position last = 0;
  ring.copy(reinterpret_cast<char*>(&last), sizeof last);
  std::vector<TimedCall> slots(std::min<Timeline::Position>(
      {(ring.size() - kCallsAt) / sizeof(TimedCall), Timeline::kLength, std::max(last, last + 1)}));
  if (last % Timeline::kLength >= slots.size()) return {};
  std::memcpy(slots.data(), ring.data() + kCallsAt, std::span(slots).size_bytes());
  return Timeline::unroll(slots, last);
}

// Returns the start of the file, which lies in `buffer`.
std::string_view read_start(const Descriptor& file, std::string& buffer) {
  std::size_t size = 0;
  for (ssize_t count = 1; count > 0 && size < buffer.size();
       size += static_cast<std::size_t>(count)) {
    count = pread(file.get(), &buffer[size], buffer.size() - size, static_cast<off_t>(size));
    if (count < 0) refuse("cannot be read: ", errno_text(errno));
  }
  return std::string_view(buffer).substr(0, size);
}

Recording read_file(const std::filesystem::path& path, std::string& buffer,
                    std::size_t most_calls) {
  const Descriptor file = Descriptor::try_open(
      [&path] { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  if (!file) refuse("cannot be read: ", errno_text(errno));
  struct flock lock{};
  lock.l_type = F_RDLCK;
  const bool is_locked = fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  // A running process may rewrite both areas of its notes while they are read.
  for (int retries = is_locked ? 3 : 0;; --retries) {
    try {
      Recording recording = parse_record(read_start(file, buffer), most_calls);
      recording.is_running = is_locked && !recording.has_left();
      return recording;
    } catch (const Error&) {
      if (retries == 0) throw;
    }
  }
}

std::vector<std::filesystem::path> files_in(const std::filesystem::path& path,
                                            std::vector<std::string>& notes) {
  std::error_code error;
  if (std::filesystem::is_regular_file(path, error)) return {path};
  std::vector<std::filesystem::path> files;
  for (std::vector folders{path}; !folders.empty();) {
    const std::filesystem::path folder = std::move(folders.back());
    folders.pop_back();
    std::filesystem::directory_iterator entry(folder, error);
    for (; !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
      std::error_code ignored;
      if (entry->is_regular_file(ignored)) files.push_back(entry->path());
      if (entry->is_directory(ignored) && !entry->is_symlink(ignored))
        folders.push_back(entry->path());
    }
    if (!error) continue;
    if (folder == path)
      throw_system_error(concat("read the folder ", in_quotes(path.native())), error.value());
    notes.push_back(concat(in_quotes(folder.native()), " cannot be read: ", error.message(), '.'));
  }
  std::sort(files.begin(), files.end());  // NOLINT(*-use-ranges): as Clang 14 needs for paths
  return files;
}

}  // namespace

const GroupNote& Recording::world() const {
  return *std::ranges::max_element(notes.groups, {}, [](const GroupNote& group) {
    return std::pair(group.size, group.id != 0);
  });
}

const GroupNote* Recording::group_of(const TimedCall& call) const {
  const auto group =
      std::ranges::lower_bound(notes.groups, call.group_handle, {}, &GroupNote::handle);
  return group != notes.groups.end() && group->handle == call.group_handle ? &*group : nullptr;
}

bool Recording::has_left() const {
  return std::ranges::count(notes.groups, 0, &GroupNote::left) == 0;
}

bool Recording::has_regrouped_since(std::int64_t time) const {
  return std::ranges::any_of(calls, [&](const TimedCall& call) {
    const GroupNote* group = call.began > time ? group_of(call) : nullptr;
    return group != nullptr && group->began > time && call.state == TimedCall::State::done;
  });
}

Recording parse_record(std::string_view bytes, std::size_t most_calls) {
  const Header header = read_header(bytes);
  Recording recording;
  recording.notes = read_notes(bytes, header);
  std::vector<TimedCall> calls = read_calls(bytes.substr(std::min(bytes.size(), kRingAt)));
  const std::size_t damaged = std::erase_if(
      calls, [&](const TimedCall& call) { return !is_sound(call, recording.notes, header.alive); });
  if (damaged > 0)
    recording.damage = concat("has damaged calls, ", damaged, " of which are left out");
  if (bytes.size() < kFileBytes) recording.damage = "is cut short, and may lack calls";

  recording.last_sign = header.alive;
  if (recording.has_left()) {  // what the process did afterwards is no part of the job
    const std::int64_t left = std::ranges::max(recording.notes.groups, {}, &GroupNote::left).left;
    recording.last_sign = std::clamp<std::int64_t>(left, 0, header.alive);
  }
  for (const TimedCall& call : calls) {
    // Rounded up, or the last call to end would seem to outlast its process.
    const auto length = static_cast<std::int64_t>(1e9 * call.ended) + (1us / 1ns);
    recording.last_sign = std::max(recording.last_sign, call.began + length);
  }
  for (std::size_t index = 0; index < calls.size(); ++index) {
    TimedCall& call = calls[index];
    if (call.is_pending()) call.extend_to(recording.last_sign);
    // The process may have been killed while it stored these.
    call.ended = std::max(call.ended, call.arrived);
    call.heard = std::clamp(call.heard, call.arrived, call.ended);
    if (call.is_pending() || calls.size() - index <= most_calls) recording.calls.push_back(call);
  }
  recording.pace = measure_pace(calls);
  recording.seconds_waited = sennit::seconds_waited(calls);
  return recording;
}

Folder read_folder(const std::filesystem::path& path,
                   const std::function<void(std::size_t, std::size_t)>& on_progress) {
  Folder folder;
  const std::vector<std::filesystem::path> files = files_in(path, folder.notes);
  std::map<std::uint64_t, Recording> by_process;
  std::string buffer(kFileBytes, '\0');
  for (std::size_t done = 0; const std::filesystem::path& file : files) {
    std::string trouble;
    try {
      Recording found =
          read_file(file, buffer, std::max(kFewestCallsKept, kCallsKept / files.size()));
      trouble = found.damage;
      // Of two copies of one record, the later and then the whole one counts.
      const auto worth = [](const Recording& one) {
        return std::pair(one.last_sign, one.damage.empty());
      };
      Recording& kept = by_process[found.notes.process];
      if (kept.notes.groups.empty() || worth(found) > worth(kept)) kept = std::move(found);
    } catch (const Error& error) {
      trouble = message_of(error);
    }
    if (!trouble.empty())
      folder.notes.push_back(concat(in_quotes(file.native()), ' ', trouble, '.'));
    if (on_progress) on_progress(++done, files.size());
  }
  for (auto& [process, recording] : by_process) folder.recordings.push_back(std::move(recording));
  return folder;
}

}  // namespace sennit::record
