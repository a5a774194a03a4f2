#include "connect/survivors.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "links/link.hpp"

namespace sennit {
namespace {

constexpr std::size_t kAgreementsRemembered = 64;
// No event says that a dial has failed, so a member looks: often at first, and then less often.
constexpr Duration kShortestLookPause = 1ms;
constexpr Duration kLongestLookPause = 50ms;
// A neighbour drops what comes before it has begun, and then greets only the neighbours that its
// own list gives it. So greetings are repeated.
constexpr Duration kGreetingPause = 100ms;
// After the timeout, how long a neighbour gets to show that it is not the one holding things up.
constexpr Duration kReplyTime = 1s;

}  // namespace

AgreementDispatcher::AgreementDispatcher(Engine& engine, Connections& connections,
                                         const Settings& settings)
    : engine_(engine), connections_(connections), settings_(settings) {
  connections.serve(Topic::survivors, *this);
}

const AgreementDispatcher::Ended* AgreementDispatcher::last_try(std::uint64_t id) const {
  const auto entry = std::ranges::find(ended_, id, [](const Ended& one) { return one.state.id; });
  return entry != ended_.end() ? &*entry : nullptr;
}

void AgreementDispatcher::on_message(ProcessId from, std::string_view bytes) {
  const auto message = decode<SurvivorMessage>(bytes);
  if (!message) throw_malformed("a malformed message");
  const auto entry = agreeing_.find(message->id);
  if (entry != agreeing_.end() && !entry->second->state_.is_decided) {
    return entry->second->receive(from, *message);
  }
  const Ended* ended = last_try(message->id);
  if (message->is_decided || (entry == agreeing_.end() && ended == nullptr)) return;
  SurvivorMessage own = entry != agreeing_.end() ? entry->second->state_ : ended->state;
  own.wants_reply = false;
  if (own.is_decided || (ended->was_left_out && message->wants_reply)) {
    connections_.send(from, Topic::survivors, encode(own));
  }
}

void AgreementDispatcher::on_connected(ProcessId /*peer*/) {
  for (const auto& [id, agreement] : agreeing_) agreement->changed_.notify_all();
}

void AgreementDispatcher::on_lost(ProcessId peer) { on_connected(peer); }

const ProcessInfo* AgreementDispatcher::find_process(ProcessId id) const {
  for (const auto& entry : agreeing_) {
    const Roster& roster = entry.second->roster_;
    if (const int rank = roster.rank_of(id); rank >= 0) return &roster[rank].process;
  }
  return nullptr;
}

SurvivorAgreement::SurvivorAgreement(AgreementDispatcher& dispatcher, const Roster& roster,
                                     std::uint64_t id)
    : dispatcher_(dispatcher),
      connections_(dispatcher.connections_),
      roster_(roster),
      were_connected_(roster.neighbours_of(roster.rank)) {
  const AgreementDispatcher::Ended* earlier = dispatcher.last_try(id);
  state_ = earlier != nullptr ? earlier->state : SurvivorMessage{.id = id, .excluded = {}};
  state_.failure.reset();
  if (!dispatcher.agreeing_.emplace(id, this).second) {
    refuse("another thread is shrinking group ", in_quotes(roster.name));
  }
}

SurvivorAgreement::~SurvivorAgreement() {
  dispatcher_.agreeing_.erase(state_.id);
  ++state_.failed_tries;
  run_handler([this] { dispatcher_.ended_.push_front({state_, is_excluded(roster_.rank)}); });
  if (dispatcher_.ended_.size() > kAgreementsRemembered) dispatcher_.ended_.pop_back();
}

std::vector<int> SurvivorAgreement::reach(std::span<const int> excluded, Duration timeout,
                                          void (*check_interrupt)()) {
  if (!state_.is_decided) {
    exclude(excluded);
    restart();
  }
  for (Instant checked = Clock::now(); !state_.is_decided && !is_excluded(roster_.rank);) {
    if (error_) throw Error(*error_);
    exclude_the_dead();
    check_time(timeout);
    advance();
    if (state_.is_decided || error_) continue;
    TicketLock& lock = dispatcher_.engine_.lock();
    changed_.wait(lock, std::clamp(Clock::now() - began_, kShortestLookPause, kLongestLookPause));
    if (check_interrupt == nullptr || Clock::now() - checked < kLongestLookPause) continue;
    const Unlocked unlocked(lock);
    check_interrupt();
    checked = Clock::now();
  }
  if (!is_excluded(roster_.rank)) return survivors();
  tell_all();  // whoever excluded this member may die before others have heard
  throw Error(Cause::disagreement,
              concat(roster_.introduce(roster_.rank), " has been left out of group ",
                     in_quotes(roster_.name),
                     " as it shrank\nAnother member excluded it, or could not reach it."),
              {roster_.global(roster_.rank)});
}

bool SurvivorAgreement::is_excluded(int rank) const {
  return std::ranges::binary_search(state_.excluded, rank);
}

std::vector<int> SurvivorAgreement::survivors() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < roster_.size(); ++rank) {
    if (!is_excluded(rank)) ranks.push_back(rank);
  }
  return ranks;
}

void SurvivorAgreement::exclude(std::span<const int> ranks) {
  std::set<int> all(ranks.begin(), ranks.end());
  all.insert(state_.excluded.begin(), state_.excluded.end());
  if (all.size() == state_.excluded.size()) return;
  state_.excluded.assign(all.begin(), all.end());
  restart();
}

void SurvivorAgreement::restart() {
  edges_.clear();
  behind_.clear();
  reaches_.clear();
  state_.reach = 1;
  state_.has_expired = false;
  expired_at_.reset();
  began_ = Clock::now();
  next_repeat_ = began_ + kGreetingPause;
  next_warning_ = dispatcher_.settings_.warn_after;
  has_asked_ = false;
  changed_.notify_all();
  if (is_excluded(roster_.rank)) return;
  const std::vector<int> ranks = survivors();
  size_ = static_cast<int>(ranks.size());
  const auto own = std::ranges::find(ranks, roster_.rank) - ranks.begin();
  const auto ahead = [&](int distance) { return *(ranks.begin() + (own + distance) % size_); };
  for (int distance = 1; distance < size_; distance *= 2) {
    edges_[ahead(distance)].ahead = distance;
    edges_[behind_.emplace_back(ahead(size_ - distance))];
  }
}

void SurvivorAgreement::receive(ProcessId from, const SurvivorMessage& message) {
  const int rank = roster_.rank_of(from);
  const auto is_rank = [this](int other) { return roster_.has(other); };
  if (!std::ranges::all_of(message.excluded, is_rank) || !std::ranges::is_sorted(message.excluded))
    throw_malformed("a malformed list of ranks");
  if (rank < 0 || error_ || is_excluded(roster_.rank)) return;
  if (!is_excluded(rank)) {
    if (message.is_decided) {
      state_.excluded = message.excluded;
      return decide();
    }
    if (message.failed_tries > state_.failed_tries) {
      state_.failed_tries = message.failed_tries;
      restart();
    }
    exclude(message.excluded);
    if (is_excluded(roster_.rank)) return;
  }
  const auto edge = edges_.find(rank);
  if (edge == edges_.end() || message.excluded != state_.excluded) {
    if (message.wants_reply) send(rank, false);
  } else {
    edge->second.has_answered = true;
    if (message.wants_reply) edge->second.told = 0;
    reaches_[rank] = std::max(reaches_[rank], message.reach);
  }
  if (!is_excluded(rank) && message.failed_tries == state_.failed_tries) {
    if (const auto& failure = message.failure) {
      return fail(Error(failure->cause, failure->message, failure->ranks));
    }
    if (message.has_expired) expire();
  }
  advance();
}

void SurvivorAgreement::advance() {
  if (error_ || is_excluded(roster_.rank)) return;
  state_.reach = 1;
  for (const int rank : behind_) {
    if (reaches_[rank] < state_.reach) break;
    state_.reach *= 2;
  }
  state_.reach >= size_ ? decide() : announce();
}

void SurvivorAgreement::announce() {
  for (auto& [rank, edge] : edges_) {
    const bool has_news = edge.told < edge.ahead && edge.ahead <= state_.reach;
    if ((edge.told == 0 || has_news) && send(rank, !edge.has_answered)) edge.told = state_.reach;
  }
}

bool SurvivorAgreement::send(int rank, bool wants_reply) {
  state_.wants_reply = wants_reply;
  return connections_.send(roster_[rank].process.id, Topic::survivors, encode(state_));
}

// All that are connected are told, so that none takes this process's exit for a death.
void SurvivorAgreement::decide() {
  state_.is_decided = true;
  changed_.notify_all();
  tell_all();
}

void SurvivorAgreement::tell_all() {
  for (const ProcessId peer : connections_.connected_peers()) {
    if (const int rank = roster_.rank_of(peer); rank >= 0) send(rank, false);
  }
}

// The neighbours in the whole group are looked at too, since their connections give the best
// evidence.
void SurvivorAgreement::exclude_the_dead() {
  std::set<int> watched = were_connected_;
  for (const auto& [rank, edge] : edges_) watched.insert(rank);
  std::vector<int> dead;
  for (const int rank : watched) {
    if (!is_excluded(rank) && is_dead(rank)) dead.push_back(rank);
  }
  exclude(dead);
}

// A refusal at an address that has never worked may come from a firewall, so it counts only as a
// path that does not work. This also dials the rank if that is needed.
bool SurvivorAgreement::is_dead(int rank) {
  const ProcessInfo& peer = roster_[rank].process;
  const Duration limit = dispatcher_.settings_.unreachable_after;
  if (connections_.is_connected(peer.id)) {
    were_connected_.insert(rank);
    unconnected_since_.erase(rank);
    const std::optional<Outage> outage = connections_.outage(peer.id);
    return outage && outage->length >= limit;
  }
  connections_.dial(peer, Purpose::watch);
  const Instant since = unconnected_since_.try_emplace(rank, Clock::now()).first->second;
  const auto failure = connections_.failure_so_far(peer.id, Purpose::watch, limit);
  if (!failure || failure->is_local_error || failure->host_answered) return false;
  const bool is_telling = failure->refusal_is_telling || were_connected_.contains(rank);
  return (failure->process_gone && is_telling) || Clock::now() - since >= limit;
}

void SurvivorAgreement::check_time(Duration timeout) {
  const Instant now = Clock::now();
  const bool repeats = now >= next_repeat_;
  if (repeats) next_repeat_ = now + std::clamp(now - began_, kGreetingPause, kReplyTime);
  std::vector<int> silent;
  for (auto& [rank, edge] : edges_) {
    if (edge.has_answered) continue;
    silent.push_back(rank);
    if (repeats) edge.told = 0;
  }
  warn_if_due();
  if (!expired_at_ && now - began_ >= timeout) return expire();
  if (!expired_at_ || now - *expired_at_ < kReplyTime) return;
  if (!silent.empty()) {
    const ProcessId process = roster_[silent.front()].process.id;
    const auto failure = connections_.failure_so_far(process, Purpose::watch, 0s);
    const bool is_cut_off = connections_.outage(process) || (failure && !failure->host_answered);
    fail(Error(is_cut_off ? Cause::unreachable : Cause::late,
               concat(roster_.introduce(silent.front()),
                      is_cut_off ? " cannot be reached" : " has not made the call, or is stopped",
                      ": timeout after ", time_spent(),
                      "\nTo go on without it, shrink the group again and exclude it too.",
                      failure ? failure->report : ""),
               {roster_.global(silent.front())}));
  } else if (now - *expired_at_ > 3 * kReplyTime) {
    fail(Error(Cause::late, concat("timeout after ", time_spent(),
                                   ", though this member's neighbours are there")));
  }
}

std::string SurvivorAgreement::time_spent() const {
  return concat(seconds_text(expired_at_.value_or(Clock::now()) - began_), " in shrinking group ",
                in_quotes(roster_.name));
}

// Only the rank just before a missing one warns, so that the job logs one warning for it. A rank
// may have stopped since it answered, so it is asked afresh.
void SurvivorAgreement::warn_if_due() {
  const Duration waited = Clock::now() - began_;
  const auto next = std::ranges::find(edges_, 1, [](const auto& one) { return one.second.ahead; });
  if (waited < next_warning_ || next == edges_.end()) return;
  if (next->second.has_answered && !std::exchange(has_asked_, true)) {
    next->second = {.ahead = 1};
    next_warning_ = waited + kReplyTime;
    return;
  }
  has_asked_ = false;
  next_warning_ = 2 * waited;
  if (next->second.has_answered) return;
  dispatcher_.settings_.log.warn(roster_.introduce(next->first),
                                 " has not come, or is stopped: still waiting after ",
                                 time_spent());
}

// Every member asks its neighbours to answer afresh, and those of a missing rank name it.
void SurvivorAgreement::expire() {
  if (expired_at_) return;
  expired_at_ = Clock::now();
  state_.has_expired = true;
  for (auto& [rank, edge] : edges_) edge = {.ahead = edge.ahead};
}

void SurvivorAgreement::fail(const Error& error) {
  error_ = error;
  state_.failure = {error.cause(), message_of(error), error.ranks()};
  for (const auto& [rank, edge] : edges_) send(rank, false);
  changed_.notify_all();
}

}  // namespace sennit
