#include "watch/status.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "base/json.hpp"
#include "watch/blame.hpp"
#include "watch/slowness.hpp"

namespace sennit {
namespace {

constexpr std::size_t kMostVisitors = 16;
// A call that has not moved for this long is worth explaining.
constexpr std::uint64_t kSlowMilliseconds = 1000;

// Names and messages may come from other processes, and end up on a terminal.
std::string printable_json(std::string_view text) { return json::text(printable(text)); }

struct Health {
  bool is_healthy;
  std::string verdict;
  std::vector<int> blamed{};
};

std::string job_json(const std::string& job, const Health& health,
                     std::span<const std::string> rows, const Slowness& slowness = {}) {
  return json::object({{"job", job},
                       {"healthy", json::boolean(health.is_healthy)},
                       {"verdict", printable_json(health.verdict)},
                       {"blamed", json::numbers(health.blamed)},
                       {"straggler", slowness.straggler_json()},
                       {"slow_link", slowness.link_json()},
                       {"ranks", json::list(rows)}});
}

// Returns a process's longest wait and its group, preferring a wait in which a thread is blocked.
std::pair<const View*, const Wait*> main_wait(const Report& report) {
  std::pair<const View*, const Wait*> found{};
  const auto weight = [](const Wait& wait) {
    return std::pair(wait.thread != 0, wait.milliseconds);
  };
  for (const View& view : report.views) {
    for (const Wait& wait : view.waits) {
      if (found.second == nullptr || weight(wait) > weight(*found.second)) found = {&view, &wait};
    }
  }
  return found;
}

// Returns true if a process that answered would know if the silent `rank` had gone. Otherwise
// nothing is known of it: its neighbours have gone, and usually so has it.
bool is_in_sight(const Evidence& evidence, int rank) {
  return evidence.any_departure(evidence.roster[rank].process.id) != nullptr ||
         evidence.has_witness(rank);
}

// Returns the view of a group that has failed and is still open, or null.
const View* failed_view(const Report& report) {
  const auto view =
      std::ranges::find_if(report.views, [](const View& one) { return one.failure.has_value(); });
  return view == report.views.end() ? nullptr : &*view;
}

const Record* last_call_in(const CallProgress& progress) {
  for (const std::vector<Record>& records : progress.records) {
    if (!records.empty()) return &records.back();
  }
  return nullptr;
}

struct Row {
  [[nodiscard]] std::string json() const {
    const auto or_null = [](bool is_known, const std::string& text) {
      return is_known ? text : json::kNull;
    };
    const Record shown = call != nullptr ? *call : Record{};
    const Wait waiting = wait != nullptr ? *wait : Wait{};
    return json::object(
        {{"rank", json::number(rank)},
         {"process", json::text(concat(process->id))},
         {"host", printable_json(process->host)},
         {"pid", json::number(process->pid)},
         {"state", printable_json(state)},
         {"group", printable_json(group)},
         {"call", or_null(call != nullptr, printable_json(describe(shown)))},
         {"number", or_null(shown.number != 0, json::number(shown.number))},
         {"milliseconds", or_null(wait != nullptr, json::number(waiting.milliseconds))},
         {"site", or_null(!waiting.site.empty(), printable_json(waiting.site))},
         {"waiting_for", json::numbers(awaited)},
         {"links", json::list(links)},
         {"unlisted_links", json::number(unlisted_links)}});
  }

  int rank;
  const ProcessInfo* process;
  std::string state;
  std::string group;
  const Record* call = nullptr;
  const Wait* wait = nullptr;
  std::vector<int> awaited{};
  std::vector<std::string> links{};  // as JSON
  std::uint32_t unlisted_links = 0;
};

Row row_of(const Evidence& evidence, int rank) {
  const ProcessInfo& process = evidence.roster[rank].process;
  const Departure* departure = evidence.departure(rank);
  Row row{evidence.roster.global(rank), &process, "left", evidence.roster.name};
  if (const CallProgress* progress = evidence.progress(rank)) {
    row.call = last_call_in(*progress);
  } else if (departure != nullptr) {
    for (const std::optional<Record>& heard : departure->last_heard) {
      if (row.call == nullptr && heard) row.call = &*heard;
    }
  }
  const auto report = evidence.reports.find(process.id);
  if (report == evidence.reports.end()) {
    if (departure == nullptr || !departure->farewell) {
      row.state = is_in_sight(evidence, rank) ? name(evidence.why_silent(process.id)) : "unknown";
    }
  } else if (const auto [view, wait] = main_wait(report->second); wait != nullptr) {
    row.state = wait->is_joining ? "joining" : "waiting";
    row.group = view->name;
    row.call = wait->is_joining ? nullptr : &wait->call;
    row.wait = wait;
    for (const Wait::Target& target : wait->targets) row.awaited.push_back(target.global_rank);
  } else if (const View* failed = failed_view(report->second)) {
    row.state = "failed";
    row.group = failed->name;
    row.call = last_call_in(failed->progress);
  } else if (evidence.view(rank) != nullptr) {
    row.state = "running";
  }
  if (report == evidence.reports.end()) return row;
  row.unlisted_links = report->second.tcp.value_or(LinkList{}).unlisted;
  for (const LinkReport& link : report->second.links()) {
    const int peer = evidence.roster.rank_of(link.peer);
    if (peer >= 0) row.links.push_back(link.json(evidence.roster.global(peer)));
  }
  return row;
}

// The verdict explains the job's longest wait, or else a failure.
Health health_of(const Watch::Groups& groups, const Evidence& world) {
  std::uint64_t longest = kSlowMilliseconds;
  std::optional<Health> held_up;
  for (const auto& [group_handle, group] : groups) {
    if (!group.state.is_joined) continue;
    const Evidence evidence(group.roster, world.reports);
    const Wait* slowest = nullptr;
    int waiter = 0;
    for (int rank = 0; rank < evidence.roster.size(); ++rank) {
      const View* view = evidence.view(rank);
      if (view == nullptr) continue;
      for (const Wait& wait : view->waits) {
        if (wait.milliseconds <= longest || (wait.thread == 0 && wait.call.number == 0)) continue;
        longest = wait.milliseconds;
        slowest = &wait;
        waiter = rank;
      }
    }
    if (slowest == nullptr) continue;
    const Blame blame = find_blame(evidence, waiter, *slowest, group.roster.name);
    held_up = {
        false,
        concat(blame.summary, ": waiting for ", seconds_text(std::chrono::milliseconds(longest)),
               " in ", describe(*slowest, group.roster.name)),
        blame.ranks};
  }
  if (held_up) return *held_up;
  for (const auto& [process, report] : world.reports) {
    for (const View& view : report.views) {
      if (view.failure)
        return {false, view.failure->message.substr(0, view.failure->message.find('\n')),
                view.failure->ranks};
    }
  }
  for (const auto& [process, report] : world.reports) {
    const std::span links = report.links();
    const auto down = std::ranges::find(links, true, &LinkReport::is_down);
    if (down == links.end() || !world.has_answered(down->peer)) continue;
    const std::array ends{world.roster.rank_of(process), world.roster.rank_of(down->peer)};
    if (std::ranges::min(ends) < 0) continue;
    return {false, concat("no path works between ", world.roster.introduce(ends[0]), " and ",
                          world.roster.introduce(ends[1]))};
  }
  // Last, look for silent ranks, and for slow waits in groups that this process is not in.
  for (int rank = 0; rank < world.roster.size(); ++rank) {
    const auto report = world.reports.find(world.roster[rank].process.id);
    if (report == world.reports.end()) {
      const Departure* departure = world.departure(rank);
      if (departure != nullptr && departure->farewell) continue;
      if (!is_in_sight(world, rank)) continue;
      return {false,
              concat(world.roster.introduce(rank), " is ",
                     name(world.why_silent(world.roster[rank].process.id))),
              {world.roster.global(rank)}};
    }
    const auto [view, wait] = main_wait(report->second);
    if (wait != nullptr && wait->thread != 0 && wait->milliseconds > kSlowMilliseconds) {
      Wait direct = *wait;
      direct.call.number = 0;
      const Blame blame = find_blame(world, rank, direct, view->name);
      return {false, concat(blame.summary, ": waiting in ", describe(*wait, view->name)),
              blame.ranks};
    }
  }
  return {true, "no call has been waiting for long"};
}

const WatchedGroup* largest(const Watch::Groups& groups) {
  const WatchedGroup* found = nullptr;
  for (const auto& [group_handle, group] : groups) {
    if (group.state.is_joined && (found == nullptr || group.roster.size() > found->roster.size())) {
      found = &group;
    }
  }
  return found;
}

std::string describe_joining(const Watch::Groups& groups, const ProcessInfo& self) {
  const WatchedGroup* group = groups.empty() ? nullptr : &groups.begin()->second;
  if (group == nullptr || !group->joining) {
    return job_json(json::kNull, {true, "no group is open"}, {});
  }
  const Roster& roster = group->roster;
  const Wait wait = WatchedGroup::wait_of(*group->joining, Clock::now());
  const Row row{roster.global(roster.rank),
                &self,
                "joining",
                roster.name,
                nullptr,
                &wait,
                roster.global(group->joining->meeting->awaited())};
  const std::string text =
      concat("waiting for all ", roster.size(), " ranks to join group ", in_quotes(roster.name));
  return job_json(json::kNull, {false, text}, std::array{row.json()});
}

std::string describe_job(const Watch& watch, const Reports& reports) {
  const WatchedGroup* world = largest(watch.groups());
  if (world == nullptr) return describe_joining(watch.groups(), watch.connections().self());
  const Evidence evidence(world->roster, reports);
  std::vector<std::string> rows;
  rows.reserve(world->roster.members().size());
  for (int rank = 0; rank < world->roster.size(); ++rank)
    rows.push_back(row_of(evidence, rank).json());
  Health health = health_of(watch.groups(), evidence);
  const Slowness slowness = find_slowness(evidence);
  if (health.is_healthy && !slowness.text.empty()) health.verdict = slowness.text;
  return job_json(json::text(concat(world->roster.id())), health, rows, slowness);
}

}  // namespace

struct StatusServer::Visitor {
  Descriptor socket;
  std::string output;
  std::optional<EventLoop::Subscription> subscription;  // set once `output` holds the answer
};

StatusServer::StatusServer(EventLoop& loop, Watch& watch)
    : loop_(loop),
      watch_(watch),
      listener_(loop,
                listen_on_abstract(concat("sennit-status-", geteuid(), '-', getpid(), '-',
                                          watch.connections().self().id)),
                watch.settings().log, [this](Descriptor socket) { admit(std::move(socket)); }) {}

StatusServer::~StatusServer() = default;

void StatusServer::admit(Descriptor socket) {
  if (!is_same_user(socket)) return;
  if (visitors_.size() >= kMostVisitors) visitors_.pop_front();
  visitors_.emplace_back().socket = std::move(socket);
  watch_.ask_for_reports([this](const Reports& reports) { answer(reports); });
}

void StatusServer::answer(const Reports& reports) {
  const std::string text = describe_job(watch_, reports);
  for (Visitor& visitor : visitors_) {
    if (visitor.subscription) continue;
    visitor.output = text;
    visitor.subscription.emplace(loop_, visitor.socket, [this, &visitor] { write(visitor); })
        .watch_for_room(true);
  }
}

void StatusServer::write(Visitor& visitor) {
  const ssize_t sent =
      send(visitor.socket.get(), visitor.output.data(), visitor.output.size(), MSG_NOSIGNAL);
  if (sent > 0) visitor.output.erase(0, static_cast<std::size_t>(sent));
  // If the socket had no room, the event was for input, which no visitor should send. Such a
  // visitor is dropped, as is one that has its whole answer.
  if (sent <= 0 || visitor.output.empty()) {
    visitors_.remove_if([&visitor](const Visitor& other) { return &other == &visitor; });
  }
}

}  // namespace sennit
