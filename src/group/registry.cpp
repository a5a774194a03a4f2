#include "group/registry.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "base/per_process.hpp"
#include "group/member.hpp"
#include "runtime/thread.hpp"
#include "sennit/detail.hpp"

namespace sennit {
namespace {

constexpr Duration kCallbackGrace = 5s;
// How long close_busy_groups() waits for pending calls. If they all finish in this time, groups
// that nobody waits on stay open. Otherwise every group is closed.
constexpr Duration kIdleGrace = 5s;

struct Registry {
  struct Entry {
    std::weak_ptr<const void> user;  // the member, or whatever else the process was made for
    std::weak_ptr<Member> member;
    std::weak_ptr<Process> process;
    std::string name;
    int rank;
  };

  [[nodiscard]] std::shared_ptr<Process> find_process(int rank, const std::string& name,
                                                      const Settings& settings) const {
    std::vector<std::shared_ptr<Process>> taken;
    for (const Entry& entry : entries) {
      if (entry.name == name && entry.rank != rank) taken.push_back(entry.process.lock());
    }
    for (const Entry& entry : entries) {
      auto process = entry.process.lock();
      if (process && process->settings == settings && std::ranges::count(taken, process) == 0) {
        return process;
      }
    }
    return std::make_shared<Process>(settings);
  }

  std::mutex mutex;
  std::vector<Entry> entries;
  std::string logged_group;  // the group whose rank is on log lines
};

std::vector<std::shared_ptr<Member>> all_members() {
  auto& registry = per_process<Registry>();
  const std::scoped_lock lock(registry.mutex);
  std::vector<std::shared_ptr<Member>> members;
  for (const Registry::Entry& entry : registry.entries) {
    if (auto member = entry.member.lock()) members.push_back(std::move(member));
  }
  return members;
}

// Closes the members, idle ones first: a peer that waits in a group that is idle here may be what
// holds up a call in a busy one.
void close_each(std::vector<std::shared_ptr<Member>> members, Instant since, bool finishes_calls) {
  // NOLINTNEXTLINE(*-use-ranges): Clang 14 cannot compile libstdc++'s subrange
  const auto busy = std::stable_partition(members.begin(), members.end(), [](const auto& member) {
    const Engine::Guard guard(member->engine());
    return member->state.pending.empty();
  });
  // All groups share one grace period, so that the waits for a stuck peer do not add up.
  for (auto member = members.begin(); member != members.end(); ++member) {
    if (finishes_calls && member >= busy) {
      finishes_calls = !thrown_by([&] { (*member)->membership.finish_calls(true); });
    }
    since = (*member)->membership.close(since);
  }
  wait_for_helpers(kCallbackGrace);
}

}  // namespace

void check_membership(int rank, int size, const GroupOptions& options) {
  if (size < 1 || size > kMaxRanks)
    refuse("a group's size must be 1 to ", kMaxRanks, ", not ", size);
  if (rank < 0 || rank >= size) refuse("rank ", rank, " is not in a group of size ", size);
  if (!options.global_ranks.empty() && std::ssize(options.global_ranks) != size) {
    refuse("global_ranks has ", options.global_ranks.size(), " entries, but the group's size is ",
           size);
  }
  if (options.timeout <= 0ms) refuse("a group's timeout must be positive");
}

std::shared_ptr<Member> register_member(int rank, int size, const GroupOptions& options,
                                        const Settings& settings,
                                        std::shared_ptr<Process> process) {
  check_membership(rank, size, options);
  [[maybe_unused]] static const int registered = std::atexit(detail::close_all_groups);
  auto& registry = per_process<Registry>();
  const std::scoped_lock lock(registry.mutex);
  std::erase_if(registry.entries, [](const auto& entry) { return entry.user.expired(); });
  const int own = options.global_ranks.empty() ? rank : options.global_ranks[std::size_t(rank)];
  const auto is_no_member = [](const auto& entry) { return entry.member.expired(); };
  if (std::ranges::all_of(registry.entries, is_no_member)) registry.logged_group = options.name;
  // A group that shrinks or is reconfigured keeps its name, and may number its members afresh.
  if (registry.logged_group == options.name) set_log_rank(own);
  try {
    if (!process) process = registry.find_process(rank, options.name, settings);
  } catch (const std::exception& error) {
    if (!is_local_error(error)) throw;
    throw cannot_join(own, concat("pid ", getpid()), options.name, message_of(error));
  }
  std::shared_ptr<Member> member = Member::create(process, rank, size, options);
  registry.entries.push_back({member, member, process, options.name, rank});
  return member;
}

std::shared_ptr<Process> register_process(const std::shared_ptr<const void>& user,
                                          const std::string& name, int rank,
                                          const Settings& settings,
                                          std::shared_ptr<Process> process) {
  auto& registry = per_process<Registry>();
  const std::scoped_lock lock(registry.mutex);
  std::erase_if(registry.entries, [](const auto& entry) { return entry.user.expired(); });
  if (!process) process = registry.find_process(rank, name, settings);
  registry.entries.push_back({user, {}, process, name, rank});
  return process;
}

void detail::close_all_groups() noexcept try {
  close_each(all_members(), Clock::now(), false);
} catch (const std::exception& error) {
  log_exception(error);
}

void detail::sennit_detail_note_exception(const char* type, const char* site) noexcept try {
  for (const std::shared_ptr<Member>& member : all_members()) {
    const Engine::Guard guard(member->engine());
    if (auto& recorder = member->process().recorder()) recorder->note_exception(type, site);
  }
} catch (const std::exception& error) {
  log_exception(error);
}

void detail::close_busy_groups() noexcept try {
  std::vector<std::shared_ptr<Member>> members = all_members();
  const Instant began = Clock::now();
  const Instant deadline = began + kIdleGrace;
  if (std::ranges::all_of(members,
                          [&](auto& member) { return member->membership.falls_idle(deadline); })) {
    std::erase_if(members, [](const auto& member) { return !member->membership.is_waited_on(); });
  }
  close_each(std::move(members), began, true);
} catch (const std::exception& error) {
  log_exception(error);
}

}  // namespace sennit
