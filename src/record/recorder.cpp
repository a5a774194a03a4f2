#include "record/recorder.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>

#include "state/timing.hpp"

namespace sennit::record {
namespace {

constexpr std::size_t kClosedGroupsNoted = 256;
constexpr std::size_t kLossesNoted = 64;
constexpr std::size_t kLongestText = 4096;

std::string file_name_of(const ProcessInfo& self) {
  constexpr std::size_t kLongestHost = 64;
  std::string host = self.host.substr(0, kLongestHost);
  std::ranges::replace_if(
      host, [](unsigned char one) { return one > 127 || (std::isalnum(one) == 0 && one != '-'); },
      '_');
  return concat("sennit-", host, '-', self.pid, '-', self.id % 1'000'000'000, ".record");
}

std::uint64_t clock_key() {
  struct stat name_space{};
  stat("/proc/self/ns/time", &name_space);
  return mix(machine_key(), name_space.st_ino);
}

GroupNote new_note(std::uint32_t handle, const Roster& roster) {
  GroupNote note;
  note.handle = handle;
  note.name = roster.name.substr(0, kLongestText);
  note.size = roster.size();
  note.rank = roster.rank;
  note.began = timestamp();
  for (int rank = 0; rank < roster.size() && note.global_ranks.empty(); ++rank) {
    if (roster.global(rank) != rank) note.global_ranks = roster.global_ranks;
  }
  return note;
}

}  // namespace

Recorder::Recorder(Timers& timers, Watch& watch, Timeline& timeline)
    : watch_(watch),
      timeline_(timeline),
      file_(
          std::filesystem::path(watch.settings().record) / file_name_of(watch.connections().self()),
          timeline),
      timer_(timers, [this] { beat(); }) {
  const ProcessInfo& self = watch.connections().self();
  notes_.process = self.id;
  notes_.host = self.host.substr(0, kLongestText);
  notes_.pid = self.pid;
  notes_.clock = clock_key();
  notes_.started = timestamp();
  notes_.started_utc = std::chrono::system_clock::now().time_since_epoch() / 1ns;
  beat();
  watch.settings().log.info("keeping a record in ", in_quotes(watch.settings().record));
  watch.on_change = [this] { write(); };
  watch.on_loss = [this](ProcessId peer) { note_loss(peer); };
}

void Recorder::beat() {
  if (file_.is_lost()) {
    watch_.on_loss = [](ProcessId) {};
    return watch_.settings().log.warn(
        "the record in ", in_quotes(watch_.settings().record),
        " ends here: its file was cut, or its disk is full or failing");
  }
  timer_.fire_within(kBeatPeriod);
  bool has_calls = false;
  for (const auto& [handle, group] : watch_.groups()) {
    for (PendingCall& call : group.state.pending) refresh_timing(timeline_, group.state, call);
    has_calls |= !group.state.pending.empty();
  }
  notes_.cut_off = has_calls ? watch_.cut_off_peers() : std::vector<ProcessId>();
  std::erase_if(notes_.losses, [this](const LossNote& loss) {
    return watch_.connections().is_connected(loss.process);
  });
  write();
}

void Recorder::note_exception(std::string_view type, std::string_view site) {
  if (notes_.exception) return;
  notes_.exception = {timestamp(), std::string(type.substr(0, kLongestText)),
                      std::string(site.substr(0, kLongestText))};
  write();
}

void Recorder::note_loss(ProcessId peer) try {
  file_.beat();  // even if the peer has left in good order, it matters who outlived it
  const WatchedGroup* largest = nullptr;
  for (const auto& [handle, group] : watch_.groups()) {
    if (!group.state.is_joined || group.roster.rank_of(peer) < 0) continue;
    if (largest == nullptr || group.roster.size() > largest->roster.size()) largest = &group;
  }
  LossNote loss{timestamp(), peer, -1, {}};
  if (largest != nullptr) {
    const int rank = largest->roster.rank_of(peer);
    if (largest->farewells.contains(rank)) return;
    loss.rank = largest->roster.global(rank);
    loss.host = largest->roster[rank].process.host.substr(0, kLongestText / kLossesNoted);
    loss.pid = largest->roster[rank].process.pid;
  }
  // Those of unknown ranks make room, since they include all that leave in good order later.
  if (notes_.losses.size() >= kLossesNoted) {
    std::erase_if(notes_.losses, [](const LossNote& one) { return one.rank < 0; });
  }
  if (notes_.losses.size() >= kLossesNoted) return;
  notes_.losses.push_back(std::move(loss));
  write();
  timer_.cancel();
  timer_.fire_within(kSurvivalTime);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): other ranks note it too
}

void Recorder::write() noexcept try {
  file_.beat();
  update_groups();
  std::string encoded = encode_what_fits();
  if (encoded == written_) return;
  file_.write_notes(encoded);
  written_ = std::move(encoded);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next beat tries again
}

void Recorder::update_groups() {
  const std::int64_t now = timestamp();
  for (const auto& [handle, group] : watch_.groups()) {
    const GroupState& state = group.state;
    if (!groups_.contains(handle)) groups_.emplace(handle, new_note(handle, state.roster));
    GroupNote& note = groups_[handle];
    if (state.is_joined && note.joined == 0) {
      note.id = state.roster.id();
      note.joined = now;
    }
    if (state.failure && !note.failure) {
      note.failure = {now, state.failure->cause, state.failure->message.substr(0, kLongestText),
                      state.failure->ranks};
    }
    note.started = {state.journals[0].started(), state.journals[1].started()};
    note.site.clear();
    for (const PendingCall& call : state.pending) {
      if (note.site.empty()) note.site = call.site.substr(0, kLongestText);
    }
  }
  std::vector<const GroupNote*> closed;
  for (auto& [handle, note] : groups_) {
    if (note.left == 0 && !watch_.groups().contains(handle)) note.left = now;
    if (note.left != 0) closed.push_back(&note);
  }
  if (closed.size() <= kClosedGroupsNoted) return;
  // The first group, and the first that failed, say the most. Others go, the oldest first.
  const auto first_failed =
      std::ranges::find_if(closed, [](const GroupNote* note) { return note->failure.has_value(); });
  const auto dropped = closed.begin() + (first_failed == closed.begin() + 1 ? 2 : 1);
  groups_.erase(std::uint32_t{(*dropped)->handle});
}

// If there is no room for all the groups, keeps the largest, those that have failed, those with
// calls, and those that are open, in that order.
std::string Recorder::encode_what_fits() const {
  Notes notes = notes_;
  int largest = 0;
  for (const auto& [handle, note] : groups_) {
    notes.groups.push_back(note);
    largest = std::max(largest, note.size);
  }
  std::string encoded = encode(notes);
  if (encoded.size() <= kNotesBytes) return encoded;
  const auto world = std::ranges::find(notes.groups, largest, &GroupNote::size)->handle;
  std::ranges::stable_sort(notes.groups, std::greater(), [world](const GroupNote& note) {
    return std::tuple(note.handle == world, note.failure.has_value(), note.started != CallNumbers{},
                      note.left == 0);
  });
  for (std::size_t size = encoded.size(); size > kNotesBytes && !notes.groups.empty();) {
    size -= encode(notes.groups.back()).size();
    notes.groups.pop_back();
  }
  return encode(notes);
}

}  // namespace sennit::record
