#include "watch/job_query.hpp"

#include <algorithm>
#include <cmath>

#include "links/link.hpp"

namespace sennit {
namespace {

struct Cadence {
  // The root stops waiting for a wave once no answer has come for this long. It then sends a second
  // wave, since a process may have frozen with others' reports.
  Duration patience;
  // The random delay doubles the processes that would have started in each such slot. So if a wave
  // crosses the job within a few slots, only a few start.
  Duration slot;
  // The pause after a query, and what each process of the job adds to it. Whoever gets the reports
  // spends a few microseconds on each.
  Duration pause;
  Duration pause_per_process;
};

constexpr Cadence pace_of(Urgency urgency) {
  return urgency == Urgency::urgent ? Cadence{200ms, 3ms, 40ms, 20us}
                                    : Cadence{500ms, 10ms, 200ms, 250us};
}

// A wave ends after this many times its patience, even if answers still come.
constexpr int kLongestWave = 8;
// While a wave lasts, its root repeats the Ask down the tree, with gaps of at most 1.5 times its
// patience. Other processes take a silence of this many times to mean that the root has frozen.
constexpr int kLongestSilence = 2;

// A process that still awaits some neighbour holds what it has for this long, to send it together.
constexpr Duration kHoldTime = 20ms;

// An overloaded job doubles its patience up to this many times, and starts afresh after a calm.
constexpr int kMostDoublings = 5;
constexpr Duration kSlownessMemory = 2min;

constexpr std::size_t kMostOvertaken = 4;

// Judging a concern takes time for each process of the job. To bound that work, only so many of a
// process's concerns take part in a query, and the rest wait for the next.
std::size_t most_concerns(int job_size) {
  return static_cast<std::size_t>(std::clamp(32768 / job_size, 4, 256));
}

}  // namespace

JobQuery::JobQuery(Timers& timers, Connections& connections, Client& client, Urgency urgency)
    : connections_(connections),
      client_(client),
      urgency_(urgency),
      start_timer_(timers,
                   [this] {
                     if (!part_ && has_due_concern()) start(false, {});
                   }),
      answer_timer_(timers,
                    [this] {
                      if (part_) answer(*part_);
                    }),
      deadline_(timers, [this] { on_deadline(); }) {}

bool JobQuery::has_due_concern() const {
  return std::ranges::any_of(client_.concerns(urgency_), &Concern::is_due);
}

// A higher draw starts earlier, and wins.
std::uint64_t JobQuery::draw() const { return mix(connections_.self().id, latest_epoch_); }

void JobQuery::consider() {
  if (Clock::now() - last_join_ > kSlownessMemory) slowness_ = 0;
  if (part_ || start_timer_.is_set() || !has_due_concern()) return;
  const Cadence cadence = pace_of(urgency_);
  const int size = client_.job_size();
  const Duration pause =
      pause_from_ ? *pause_from_ + cadence.pause + size * cadence.pause_per_process - Clock::now()
                  : 0s;
  const double slots = std::log2(1 + (std::ldexp(static_cast<double>(~draw()), -64) * size));
  start_timer_.fire_within(std::max<Duration>(pause, 0s) +
                           std::chrono::duration_cast<Duration>(slots * cadence.slot));
}

// Leaves any earlier wave without a word, since the new wave will reach its other processes too.
JobQuery::Part& JobQuery::join(const notice::Ask& ask, ProcessId parent) {
  const Wave wave = ask.wave;
  Part joined;
  joined.parent = parent;
  joined.ask = ask;
  last_join_ = joined.began = joined.last_answer = joined.last_ask = Clock::now();
  joined.concerns = client_.concerns(urgency_);
  std::ranges::stable_sort(joined.concerns, std::greater(), &Concern::is_due);
  joined.concerns.resize(std::min(joined.concerns.size(), most_concerns(client_.job_size())));
  for (const Concern& concern : joined.concerns) {
    add_claim(joined, {concern.key, concern.rank, connections_.self().id});
  }
  joined.reports.add(client_.report(urgency_));
  for (const ProcessId peer : connections_.connected_peers()) {
    if (peer != parent) joined.asked.insert(peer);
  }
  joined.awaited = joined.asked;

  for (Timer* timer : {&start_timer_, &answer_timer_}) timer->cancel();
  if (part_ && wave_.epoch < wave.epoch) {
    if (!ask.is_repeat) ++slowness_;
    set_aside();
  }
  set_deadline(joined);
  wave_ = wave;
  latest_epoch_ = std::max(latest_epoch_, wave.epoch);
  Part& part = part_.emplace(std::move(joined));
  for (const ProcessId peer : part.asked) send_notice(connections_, peer, ask);
  return part;
}

Duration JobQuery::patience(int doublings) const {
  return pace_of(urgency_).patience * (1 << std::clamp(doublings, 0, kMostDoublings));
}

void JobQuery::set_deadline(const Part& part) {
  deadline_.cancel();
  deadline_.fire_within(
      part.parent == 0 ? patience(part.ask.doublings)
                       : kLongestSilence * patience(std::max<int>(part.ask.doublings, slowness_)));
}

void JobQuery::set_aside() {
  if (part_ && part_->parent != 0) overtaken_.push_back(std::move(*part_));
  if (overtaken_.size() > kMostOvertaken) overtaken_.pop_front();
  part_.reset();
}

void JobQuery::start(bool is_repeat, ReportSet earlier) {
  // One query that came to nothing is more often a frozen root than a slow job.
  const auto doublings = static_cast<std::uint8_t>(std::clamp(slowness_ - 1, 0, kMostDoublings));
  Part& part = join({urgency_, {latest_epoch_ + 1, draw()}, doublings, is_repeat}, 0);
  earlier.add(std::move(part.reports));
  part.reports = std::move(earlier);
  advance(part);
}

void JobQuery::add_claim(Part& part, const Claim& claim) {
  Claim& best = part.claims.try_emplace(claim.key, claim).first->second;
  if (claim.rank < best.rank) best = claim;
}

void JobQuery::receive(ProcessId from, const notice::Ask& ask) {
  if (ask.wave > wave_) return advance(join(ask, from));
  // A process that this one has asked learns from that whether its own wave goes on.
  if (!part_ || (!part_->asked.contains(from) && from != part_->parent))
    return refuse(from, ask.wave);
  if (ask.wave != wave_) return;
  Part& part = *part_;
  if (from != part.parent) return settle(part, from);
  set_deadline(part);
  ask_again(part);
}

void JobQuery::ask_again(Part& part) {
  part.last_ask = Clock::now();
  for (const auto& [child, keys] : part.children) send_notice(connections_, child, part.ask);
}

void JobQuery::receive(ProcessId from, notice::Answer answer) {
  latest_epoch_ = std::max(latest_epoch_, answer.latest_epoch);
  if (!part_ || answer.wave != wave_) {
    if (!part_ || !part_->asked.contains(from)) refuse(from, answer.wave);
    return;
  }
  Part& part = *part_;
  part.reports.add(std::move(answer.reports));
  std::set<std::uint64_t>& keys = part.children[from];
  part.last_answer = Clock::now();
  for (const Claim& claim : answer.claims) {
    add_claim(part, claim);
    keys.insert(claim.key);
    part.child_toward[claim.process] = from;
  }
  part.has_gap |= answer.has_gap;
  if (answer.is_last) part.awaited.erase(from);
  const Duration limit = patience(part.ask.doublings);
  if (part.parent == 0 && Clock::now() < part.began + (kLongestWave - 1) * limit) {
    set_deadline(part);
    if (!part.awaited.empty() && Clock::now() - part.last_ask >= limit / 2) ask_again(part);
  }
  advance(part);
}

void JobQuery::receive(ProcessId from, const notice::Outcome& outcome) {
  latest_epoch_ = std::max(latest_epoch_, outcome.latest_epoch);
  const auto earlier =
      std::ranges::find(overtaken_, outcome.wave, [](const Part& part) { return part.ask.wave; });
  if (earlier != overtaken_.end() && from == earlier->parent) {
    const Part part = std::move(*earlier);
    overtaken_.erase(earlier);
    return deliver(part, outcome);
  }
  if (!part_ || outcome.wave != wave_) return;
  if (from == part_->parent) return finish(outcome);
  part_->has_gap |= part_->awaited.contains(from);
  settle(*part_, from);
}

void JobQuery::on_lost(ProcessId peer) { receive(peer, notice::Outcome{urgency_, wave_}); }

void JobQuery::refuse(ProcessId peer, Wave wave) {
  send_notice(connections_, peer, notice::Outcome{urgency_, wave, latest_epoch_});
}

void JobQuery::settle(Part& part, ProcessId peer) {
  if (part.awaited.erase(peer) > 0) advance(part);
}

void JobQuery::advance(Part& part) {
  if (part.awaited.empty()) return part.parent == 0 ? decide(part, !part.has_gap) : answer(part);
  if (part.parent != 0 && !part.reports.empty()) answer_timer_.fire_within(kHoldTime);
}

void JobQuery::answer(Part& part) {
  answer_timer_.cancel();
  notice::Answer answer{
      urgency_,     wave_,        std::exchange(part.reports, {}), {}, part.awaited.empty(),
      part.has_gap, latest_epoch_};
  for (const auto& [key, claim] : std::exchange(part.claims, {})) answer.claims.push_back(claim);
  send_notice(connections_, part.parent, std::move(answer));
}

void JobQuery::on_deadline() {
  if (part_ && part_->parent == 0) return decide(*part_, false);
  ++slowness_;
  set_aside();
  consider();
}

void JobQuery::decide(Part& part, bool is_complete) {
  if (!is_complete && !part.ask.is_repeat) return start(true, std::move(part.reports));
  if (latest_epoch_ > wave_.epoch)
    return finish({urgency_, wave_});  // some processes took it for out of date
  notice::Outcome outcome{urgency_, wave_};
  outcome.is_decided = true;
  outcome.milliseconds = static_cast<std::uint32_t>((part.last_answer - part.began) / 1ms);
  for (const auto& [key, claim] : part.claims) outcome.claims.push_back(claim);
  outcome.reports = encode(part.reports);
  finish(outcome);
}

void JobQuery::finish(const notice::Outcome& outcome) {
  const std::optional<Part> part = std::exchange(part_, std::nullopt);
  answer_timer_.cancel();
  deadline_.cancel();
  pause_from_ = Clock::now() + std::chrono::milliseconds(outcome.milliseconds);
  slowness_ = outcome.is_decided ? 0 : slowness_ + 1;
  while (slowness_ < kMostDoublings &&
         patience(slowness_) < std::chrono::milliseconds(outcome.milliseconds))
    ++slowness_;
  if (part) deliver(*part, outcome);
  consider();
}

// The children are told first, since a conclusion may end this process.
void JobQuery::deliver(const Part& part, const notice::Outcome& outcome) {
  std::set<ProcessId> toward_judges;
  std::map<std::uint64_t, ProcessId> judges;
  for (const Claim& claim : outcome.claims) {
    judges[claim.key] = claim.process;
    const auto child = part.child_toward.find(claim.process);
    if (child != part.child_toward.end()) toward_judges.insert(child->second);
  }
  for (const auto& [child, keys] : part.children) {
    notice::Outcome share{urgency_, part.ask.wave, latest_epoch_, outcome.is_decided,
                          outcome.milliseconds};
    for (const Claim& claim : outcome.claims) {
      if (keys.contains(claim.key)) share.claims.push_back(claim);
    }
    if (toward_judges.contains(child)) share.reports = outcome.reports;
    send_notice(connections_, child, std::move(share));
  }

  std::optional<Reports> unpacked;
  for (const Concern& concern : part.concerns) {
    const auto judge = judges.find(concern.key);
    if (judge == judges.end()) continue;
    const bool is_own = judge->second == connections_.self().id;
    if (is_own && !unpacked) {
      const auto set = decode<ReportSet>(outcome.reports);
      if (!set) throw_malformed("malformed reports");
      unpacked = set->unpack();
      (*unpacked)[connections_.self().id] = client_.report(urgency_);
    }
    concern.conclude(is_own && unpacked ? &*unpacked : nullptr);
  }
}

}  // namespace sennit
