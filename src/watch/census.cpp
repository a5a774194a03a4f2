#include "watch/census.hpp"

#include "base/codec.hpp"

namespace sennit {
namespace {

constexpr std::size_t kSerialsRemembered = 4096;
constexpr std::size_t kLongestPath = 64;

// Completeness is judged once for a batch of answers, since judging takes time in their number.
constexpr Duration kBatchTime = 2ms;

}  // namespace

void send_notice(Connector& connector, ProcessId peer, const Notice& notice) {
  connector.send(peer, Topic::watch, encode(notice));
}

struct Census::Round {
  Question question;
  Instant deadline;
  IsComplete is_complete;
  OnDone on_done;
  Reports reports;
  std::optional<EventLoop::Timer> timer;
};

Census::Census(EventLoop& loop, Connector& connector, Reporter reporter)
    : loop_(loop), connector_(connector), reporter_(std::move(reporter)) {}

Census::~Census() = default;

bool Census::flood(std::uint64_t serial, ProcessId from, const Notice& notice) {
  if (!seen_.insert(serial).second) return false;
  seen_order_.push(serial);
  if (seen_order_.size() > kSerialsRemembered) seen_.erase(seen_order_.pop());
  const std::string bytes = encode(notice);
  for (const ProcessId peer : connector_.wired_peers()) {
    if (peer != from) connector_.send(peer, Topic::watch, bytes);
  }
  return true;
}

void Census::start(const Question& question, Duration limit, IsComplete is_complete,
                   OnDone on_done) {
  const std::uint64_t serial = random_word();
  Round& round = *(rounds_[serial] = std::make_unique<Round>());
  round.question = question;
  round.deadline = Clock::now() + limit;
  round.is_complete = std::move(is_complete);
  round.on_done = std::move(on_done);
  round.timer.emplace(loop_, [this, serial] { check(serial); }).fire_within(kBatchTime);
  flood(serial, 0, notice::Ask{serial, question, {connector_.self().id}});
}

void Census::receive(ProcessId from, notice::Ask ask) {
  if (ask.path.empty() || ask.path.size() > kLongestPath) return;
  notice::Answer answer{ask.serial, ask.path, {}};
  ask.path.push_back(connector_.self().id);
  if (!flood(ask.serial, from, ask)) return;
  recent_questions_ = recent_questions() + 1;
  if (recent_questions_ == 1) counting_since_ = Clock::now();
  answer.report = reporter_(ask.question);
  receive(std::move(answer));
}

void Census::receive(notice::Answer answer) {
  if (!answer.path.empty()) {
    const ProcessId next = answer.path.back();
    answer.path.pop_back();
    return send_notice(connector_, next, std::move(answer));
  }
  if (const auto entry = rounds_.find(answer.serial); entry != rounds_.end()) {
    Round& round = *entry->second;
    round.reports[answer.report.process] = std::move(answer.report);
    if (round.timer) round.timer->fire_within(kBatchTime);
  }
}

void Census::check(std::uint64_t serial) {
  Round& round = *rounds_.at(serial);
  round.reports[connector_.self().id] = reporter_(round.question);
  const Duration left = round.deadline - Clock::now();
  if (left > 0s && !round.is_complete(round.reports) && round.timer) {
    return round.timer->fire_within(std::min<Duration>(left, 50ms));
  }
  const auto ended = std::move(rounds_.extract(serial).mapped());
  ended->on_done(ended->reports);
}

int Census::recent_questions() const {
  return Clock::now() - counting_since_ < 1s ? recent_questions_ : 0;
}

}  // namespace sennit
