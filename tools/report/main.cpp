// sennit-report FOLDER [calls]: the part of `sennit report` that reads and judges the records.
//
// It prints lines of JSON: {"done", "all"} after each file, and at last {"jobs", "notes"} or
// {"error"}. With `calls`, each rank has a list of its calls.
#include <malloc.h>

#include <algorithm>
#include <iostream>

#include "base/json.hpp"
#include "record/post_mortem.hpp"

namespace sennit::record {
namespace {

constexpr int kNanoseconds = 9;
constexpr int kMilliseconds = 3;

// Each line of a message is made printable by itself.
std::string text_json(std::string_view text) {
  std::vector<std::string> lines;
  for (std::size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find('\n', at), text.size());
    lines.push_back(printable(text.substr(at, end - at)));
  }
  return json::text(join(lines, "\n"));
}

std::string name_json(const TimedCall& call) {
  return json::text(describe({.signature = call.signature(), .shape = {}}));
}

std::string group_json(const Recording& recording, const TimedCall& call) {
  const GroupNote* group = recording.group_of(call);
  return group != nullptr ? json::text(printable(group->name)) : json::kNull;
}

std::string number_json(const TimedCall& call) {
  return call.number != 0 ? json::number(call.number) : json::kNull;
}

// In the order of the fields of sennit.report.records.Call.
std::string call_json(const Recording& recording, const TimedCall& call) {
  const double began = recording.at(call.began);
  const char* outcome = call.is_pending()                      ? "unfinished"
                        : call.state == TimedCall::State::done ? "done"
                                                               : "failed";
  return json::list(std::array{
      name_json(call), group_json(recording, call), number_json(call),
      json::number(began + (call.on_device ? call.arrived : 0), kNanoseconds),
      json::number(began + call.arrived, kNanoseconds),
      json::number(began + call.heard, kNanoseconds),
      json::number(began + call.ended, kNanoseconds),
      call.awaited >= 0 ? json::number(call.awaited) : json::kNull, json::text(outcome)});
}

std::string row_json(int rank, const Recording* recording, bool with_calls) {
  if (recording == nullptr)
    return json::object({{"rank", json::number(rank)}, {"state", json::text("no record")}});
  const bool has_call = !recording->calls.empty();
  const TimedCall last = has_call ? recording->calls.back() : TimedCall();
  const auto is_failed = [recording](const GroupNote& group) {
    return group.failure && !recording->has_regrouped_since(group.failure->time);
  };
  const char* state = recording->is_running                                     ? "running"
                      : std::ranges::any_of(recording->notes.groups, is_failed) ? "failed"
                      : recording->has_left()                                   ? "left"
                                                                                : "died";
  std::vector<std::string> calls;
  for (std::size_t i = 0; with_calls && i < recording->calls.size(); ++i)
    calls.push_back(call_json(*recording, recording->calls[i]));
  return json::object(
      {{"rank", json::number(rank)},
       {"state", json::text(state)},
       {"host", json::text(printable(recording->notes.host))},
       {"pid", json::number(recording->notes.pid)},
       {"last_call", has_call ? name_json(last) : json::kNull},
       {"group", has_call ? group_json(*recording, last) : json::kNull},
       {"number", number_json(last)},
       {"finished", has_call ? json::boolean(last.state == TimedCall::State::done) : json::kNull},
       {"waited_seconds", json::number(recording->seconds_waited, kMilliseconds)},
       {"last_seen_seconds", json::number(recording->at(recording->last_sign), kMilliseconds)},
       {"calls", json::list(calls)}});
}

std::string job_json(const Job& job, bool with_calls, std::vector<std::string>& notes) {
  const PostMortem found = examine(job);
  const std::uint64_t id =
      job.world().id != 0 ? job.world().id : job.recordings.front().notes.process;
  const std::vector<int> unrecorded = job.unrecorded();
  if (!unrecorded.empty())
    notes.push_back(concat("Job ", id, " has no record of ", rank_list(unrecorded), '.'));
  std::multimap<int, const Recording*> by_rank;
  for (const Recording& recording : job.recordings)
    by_rank.emplace(job.rank_of(recording), &recording);
  for (const int rank : unrecorded) by_rank.emplace(rank, nullptr);
  std::vector<std::string> rows;
  rows.reserve(by_rank.size());
  for (const auto& [rank, recording] : by_rank)
    rows.push_back(row_json(rank, recording, with_calls));
  return json::object({{"job", json::text(concat(id))},
                       {"started", json::number(job.started_utc, kMilliseconds)},
                       {"cause", found.cause ? json::text(name(*found.cause)) : json::kNull},
                       {"blamed", json::numbers(found.blamed)},
                       {"straggler", found.slowness.straggler_json()},
                       {"slow_link", found.slowness.link_json()},
                       {"verdict", text_json(found.verdict)},
                       {"details", text_json(found.details)},
                       {"ranks", json::list(rows)}});
}

std::string report_json(const char* path, bool with_calls) {
  Folder folder = read_folder(path, [](std::size_t done, std::size_t all) {
    std::cout << json::object({{"done", json::number(done)}, {"all", json::number(all)}}) << '\n'
              << std::flush;
  });
  std::vector<std::string> jobs;
  for (const Job& job : sort_into_jobs(std::move(folder.recordings)))
    jobs.push_back(job_json(job, with_calls, folder.notes));
  for (std::string& note : folder.notes) note = text_json(note);
  return json::object({{"jobs", json::list(jobs)}, {"notes", json::list(folder.notes)}});
}

}  // namespace
}  // namespace sennit::record

int main(int count, char** words) try {
  // Each file needs a few megabytes for a moment. Giving them back each time would double the work.
  for (const int option : {M_MMAP_THRESHOLD, M_TRIM_THRESHOLD}) {
    mallopt(option, 32 << 20);  // NOLINT(concurrency-mt-unsafe): there is one thread
  }
  if (count < 2) sennit::refuse("this program is part of `sennit report`");
  std::cout << sennit::record::report_json(words[1], count > 2) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cout << sennit::json::object(
                   {{"error", sennit::record::text_json(sennit::message_of(error))}})
            << '\n';
  return 2;
}
