#include "connect/rendezvous.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

#include "base/codec.hpp"
#include "base/per_process.hpp"
#include "links/link.hpp"

namespace sennit {
namespace {

using Message = RendezvousMessage;

constexpr std::chrono::milliseconds kPollTime = 50ms;
constexpr Duration kLongestPause = 1s;
// Only for this long does a member wait in the store for a missing key. A thousand members that
// kept polling would slow down the start of the others.
constexpr Duration kEagerTime = 100ms;

// After a failure, neighbours that are about to arrive get this long, so that they hear the cause.
constexpr Duration kLingerTime = 500ms;
// A store usually breaks because its rank has finished joining, or has failed. This is time to
// finish without it, or to hear the real cause.
constexpr Duration kBrokenStoreGrace = 1s;

constexpr std::size_t kMeetingsRemembered = 64;

// A key's value starts with these two in every version, and goes on with the rest of an Entry.
struct EntryHeader {
  static auto fields(auto& self) { return std::tie(self.process, self.nonce); }
  ProcessInfo process;
  std::uint64_t nonce = 0;
};

struct Entry {
  static auto fields(auto& self) {
    return std::tie(self.header, self.size, self.unreached, self.list, self.shortage);
  }
  EntryHeader header;
  std::int32_t size = 0;
  // The nonces of neighbours that the writer has failed to dial. Finding its own here tells a
  // member that the key is current, and that neither end can reach the other.
  std::vector<std::uint64_t> unreached;
  MemberList list;
  std::string shortage;  // what the writer is short of, if it has given up for that reason
};

// Keys go by global rank, so that groups of different members do not use each other's keys.
std::string key_of(const Roster& roster, int member) {
  const int global = roster.global(member);
  // Nothing forbids giving several members one global rank.
  const std::span given(roster.global_ranks);
  const auto earlier =
      std::ranges::count(given.first(given.empty() ? 0 : std::size_t(member)), global);
  return earlier == 0 ? concat("sennit/", global) : concat("sennit/", global, '/', earlier);
}

// The failures that this process's members have already received. A member that lingers after a
// failure sends it to every attempt that contacts it, and it must not fail a new attempt.
class PastFailures {
 public:
  // Returns whether it is new.
  bool add(std::uint64_t id, int rank) {
    const std::scoped_lock lock(mutex_);
    const std::pair entry(id, rank);
    if (std::ranges::count(entries_, entry) > 0) return false;
    if (entries_.size() == kRemembered) entries_.pop_front();
    entries_.push_back(entry);
    return true;
  }

 private:
  static constexpr std::size_t kRemembered = 1024;

  std::mutex mutex_;
  std::deque<std::pair<std::uint64_t, int>> entries_;
};

// Returns "[a, b, c]", without the middle of a long list.
std::string list_text(int size, const std::function<std::string(int)>& text_of) {
  constexpr int kShownAtEachEnd = 16;
  std::vector<std::string> shown;
  for (int member = 0; member < size; ++member) {
    if (member < kShownAtEachEnd || member >= size - kShownAtEachEnd) {
      shown.push_back(text_of(member));
    } else if (member == kShownAtEachEnd) {
      shown.push_back(concat("... ", size - 2 * kShownAtEachEnd, " more"));
    }
  }
  return concat('[', join(shown, ", "), ']');
}

}  // namespace

MemberList MemberList::of(const Roster& roster) {
  std::uint64_t hash = 0;
  bool is_plain = true;
  for (int member = 0; member < roster.size(); ++member) {
    is_plain = is_plain && roster.global(member) == member;
    hash = mix(hash, static_cast<std::uint64_t>(roster.global(member)));
  }
  return {is_plain ? 0 : hash | 1,
          list_text(roster.size(), [&](int member) { return concat(roster.global(member)); })};
}

MemberList MemberList::of(std::span<const MemberInfo> members) {
  std::uint64_t hash = 0;
  for (const MemberInfo& member : members) hash = mix(hash, member.nonce);
  return {hash | 1, list_text(static_cast<int>(members.size()), [&](int member) {
            const ProcessInfo& process = members[static_cast<std::size_t>(member)].process;
            return concat("pid ", process.pid, " on ", printable(process.host));
          })};
}

Rendezvous::Rendezvous(JoinDispatcher& dispatcher, Roster& roster, void (*check_interrupt)())
    : dispatcher_(dispatcher),
      connections_(dispatcher.connections_),
      roster_(roster),
      check_interrupt_(check_interrupt),
      list_(MemberList::of(roster)),
      next_warning_(dispatcher.settings_.warn_after) {
  for (const int rank : roster.neighbours_of(roster.rank)) edges_[rank];
  dispatcher.joining_[own().nonce] = this;
}

Rendezvous::~Rendezvous() {
  std::erase_if(dispatcher_.joining_, [this](const auto& entry) { return entry.second == this; });
  if (happens_once_) run_handler([this] { remember_end(); });
}

void Rendezvous::remember_end() {
  Message answer{known_[static_cast<std::size_t>(roster_.rank)].nonce,
                 own().nonce,
                 roster_.rank,
                 Message::Present{},
                 roster_.global(roster_.rank),
                 list_};
  if (error_) answer.body = failed_message(*error_);
  dispatcher_.ended_.push_front({std::move(answer), roster_.name});
  if (dispatcher_.ended_.size() > kMeetingsRemembered) dispatcher_.ended_.pop_back();
}

void Rendezvous::join(Store& store) try {
  if (!edges_.empty()) publish(store);
  run(&store);
} catch (const Error& error) {
  // A system error from one of Sennit's own stores names no rank, so this rank's is added here.
  if (error.cause() != Cause::system || !error.ranks().empty()) throw;
  throw cannot_join(roster_.global(roster_.rank), own().process.host_and_pid(), roster_.name,
                    message_of(error));
}

void Rendezvous::join(std::span<const MemberInfo> known) {
  list_.hash = 0;  // the aliases stand for the list
  meet_at_aliases(known);
}

void Rendezvous::join_once(std::span<const MemberInfo> known) {
  list_ = MemberList::of(known);
  known_ = known;
  happens_once_ = true;
  meet_at_aliases(known);
}

void Rendezvous::meet_at_aliases(std::span<const MemberInfo> known) {
  if (!dispatcher_.joining_.emplace(known[static_cast<std::size_t>(roster_.rank)].nonce, this)
           .second) {
    refuse("another thread is making a group of the same ranks, and with the same name ",
           in_quotes(roster_.name));
  }
  known_ = known;
  for (auto& [rank, edge] : edges_) {
    edge.claimed = known[static_cast<std::size_t>(rank)];
    edge.has_only_alias = true;
  }
  run(nullptr);
}

void Rendezvous::run(Store* store) {
  const auto is_settled = [](const auto& entry) { return entry.second.is_settled(); };
  const auto lacks_key = [](const auto& entry) {
    return !entry.second.claimed && !entry.second.is_settled();
  };
  std::exception_ptr store_error;
  Instant give_up_at = began_ + kForever;
  Instant next_interrupt_check = began_ + kPollTime;
  while (true) {
    try {
      if (store != nullptr) read_keys(*store);
    } catch (const std::exception&) {
      store = nullptr;
      store_error = std::current_exception();
      give_up_at = Clock::now() + kBrokenStoreGrace;
    }
    if (gathered_ == roster_.size()) return;
    for (auto& [rank, edge] : edges_) examine(rank, edge);
    if (happens_once_) check_refusals();
    check_time();
    check_shortage(store);
    const bool has_all_edges = std::ranges::all_of(edges_, is_settled);
    if (error_ && (has_all_edges || Clock::now() >= linger_until_)) throw Error(*error_);
    if (!error_ && !has_all_edges && Clock::now() >= give_up_at)
      std::rethrow_exception(store_error);
    // If read_keys() has just waited for a key, this wait is short.
    const bool awaits_key = store != nullptr && Clock::now() - began_ < kEagerTime &&
                            std::ranges::any_of(edges_, lacks_key);
    changed_.wait(dispatcher_.engine_.lock(), awaits_key ? 1ms : kPollTime);
    if (check_interrupt_ != nullptr && Clock::now() > next_interrupt_check) {
      check_interrupt();
      next_interrupt_check = Clock::now() + kPollTime;
    }
  }
}

void Rendezvous::check_interrupt() try {
  const Unlocked unlocked(dispatcher_.engine_.lock());
  check_interrupt_();
} catch (...) {
  abandon(interruption());
  throw;
}

Error Rendezvous::interruption() const {
  const int rank = roster_.global(roster_.rank);
  return {Cause::interrupted,
          concat("rank ", rank, " (", own().process.host_and_pid(),
                 ") was interrupted while joining group ", in_quotes(roster_.name)),
          {rank}};
}

void Rendezvous::publish(Store& store) {
  const std::string value =
      encode(Entry{{own().process, own().nonce}, roster_.size(), unreached_, list_, shortage_});
  const Unlocked unlocked(dispatcher_.engine_.lock());
  store.set(key_of(roster_, roster_.rank), value);
}

void Rendezvous::read_keys(Store& store) {
  std::vector<std::uint64_t> unreached;
  auto patience = Clock::now() - began_ < kEagerTime ? kPollTime : 0ms;
  for (auto& [rank, edge] : edges_) {
    // One wait a pass is enough. The other missing keys are looked at now and then, since their
    // writers, coming later, will read this member's key and dial.
    const bool is_due = !edge.is_settled() && Clock::now() >= edge.next_try;
    if (is_due && (read_key(store, rank, patience) || std::exchange(patience, 0ms) == 0ms)) {
      edge.back_off();
    }
    if (edge.confirmed || !edge.claimed) continue;
    const DialFailure* failure = connections_.failure(edge.claimed->process.id, Purpose::watch);
    if (failure != nullptr && !failure->is_local_error) unreached.push_back(edge.claimed->nonce);
  }
  if (!error_ && !unreached.empty() && unreached != unreached_) {
    unreached_ = std::move(unreached);
    publish(store);
  }
}

// Returns whether the key was there.
bool Rendezvous::read_key(Store& store, int rank, std::chrono::milliseconds patience) {
  std::optional<std::string> value;
  {
    const Unlocked unlocked(dispatcher_.engine_.lock());
    value = store.get(key_of(roster_, rank), patience);
  }
  const auto header = value ? decode<EntryHeader>(*value) : std::nullopt;
  Edge& edge = edges_[rank];
  // The neighbour's Join may have come meanwhile, and is the better source.
  if (!value || !header || edge.is_settled()) return header.has_value();
  const Entry entry = decode<Entry>(*value).value_or(Entry{});
  edge.cannot_reach_us = std::ranges::count(entry.unreached, own().nonce) > 0;
  edge.shortage = edge.cannot_reach_us ? entry.shortage : "";
  edge.claimed_size = entry.size;
  edge.claimed_list = entry.list;
  edge.claimed = MemberInfo{header->process, header->nonce};
  announce(edge);
  return true;
}

void Rendezvous::Edge::back_off() {
  next_try = Clock::now() + pause;
  pause = std::min(2 * pause, kLongestPause);
}

void Rendezvous::announce(Edge& edge) {
  if (!edge.claimed || edge.announced_to == edge.claimed->nonce || edge.knows_of_failure) return;
  const MemberInfo& peer = *edge.claimed;
  Message::Body body = Message::Join{roster_.size(), own()};
  if (edge.has_only_alias) body = Message::Ping{};
  if (error_) body = failed_message(*error_);
  if (send(peer, std::move(body))) {
    edge.announced_to = peer.nonce;
  } else if (!edge.lost) {
    connections_.dial(peer.process, Purpose::watch);
  }
}

bool Rendezvous::send(ProcessId to, std::uint64_t nonce, Message::Body body) {
  return connections_.send(to, Topic::rendezvous,
                           encode(Message{nonce, own().nonce, roster_.rank, std::move(body),
                                          roster_.global(roster_.rank), list_}));
}

// Whatever comes to an alias that is used once belongs to this attempt.
bool Rendezvous::is_news(std::uint64_t failure_id) const {
  return per_process<PastFailures>().add(failure_id, roster_.rank) || happens_once_;
}

void Rendezvous::receive(ProcessId from, Message message) {
  if (std::holds_alternative<Message::Present>(message.body)) {
    for (auto& [rank, edge] : edges_) edge.present |= roster_[rank].process.id == from;
    return;
  }
  if (message.list.hash != list_.hash) return receive_other_list(from, message);
  // A sender that takes the group to have another size may be no neighbour of this member.
  Edge outsider;
  Edge& edge = edges_.contains(message.rank) ? edges_[message.rank] : outsider;
  // A different nonce means that the sender is done with this attempt, and has begun its next.
  if (edge.knows_of_failure ||
      (edge.confirmed && message.from_nonce != roster_[message.rank].nonce))
    return;
  auto* join = std::get_if<Message::Join>(&message.body);
  const auto* failed = std::get_if<Message::Failed>(&message.body);
  const bool had_failed = error_.has_value();
  if (failed != nullptr) {
    if (!is_news(failed->id) && !had_failed) return;
    abandon(Error(failed->cause, failed->message, failed->ranks), failed->id);
  }
  if (join != nullptr && join->size != roster_.size()) {
    abandon(
        Error(Cause::disagreement,
              concat("ranks disagree about the size of group ", in_quotes(roster_.name),
                     "\n  rank ", roster_.rank, ": ", roster_.size(), "     ",
                     own().process.host_and_pid(), "\n  rank ", message.rank, ": ", join->size,
                     "     ", join->member.process.host_and_pid(),
                     roster_.global_ranks.empty() ? "\nEvery rank must give the same size."
                                                  : both_lists(roster_.global(roster_.rank), list_,
                                                               message.global_rank, message.list)),
              {std::min(roster_.rank, message.rank), std::max(roster_.rank, message.rank)}));
  }
  if (error_) {
    edge.knows_of_failure = true;
    if (failed == nullptr || !had_failed) send(from, message.from_nonce, failed_message(*error_));
  } else if (join != nullptr) {
    if (&edge == &outsider || std::exchange(edge.confirmed, true)) return;
    edge.claimed = join->member;
    roster_.table->set(message.rank, std::move(join->member));
    // An earlier Join of ours may have come before the peer had begun to join.
    edge.announced_to = 0;
    edge.has_only_alias = false;
    announce(edge);
    gather();
  } else if (std::holds_alternative<Message::Ping>(message.body)) {
    if (edge.confirmed || !edge.claimed || edge.claimed->process.id != from) return;
    edge.claimed->nonce = message.from_nonce;
    edge.has_only_alias = false;
    announce(edge);
  } else if (auto* members = std::get_if<Message::Members>(&message.body);
             members != nullptr && edge.confirmed) {
    rounds_[roster_.distance(message.rank, roster_.rank)] = std::move(members->members);
    gather();
  } else if (edge.confirmed) {
    expire();
  }
}

// The sender is joining a group with another list of members, which includes this process. If the
// sender is not in this group, that group may simply be made next. If it is, each would wait for
// the other for ever, so both fail.
void Rendezvous::receive_other_list(ProcessId from, const Message& message) {
  const auto is_sender = [&](int rank) {
    return happens_once_ ? known_[static_cast<std::size_t>(rank)].process.id == from
                         : roster_.global(rank) == message.global_rank;
  };
  int rank = 0;
  while (roster_.has(rank) && !is_sender(rank)) ++rank;
  if (!roster_.has(rank) && happens_once_) {
    return dispatcher_.turn_away(from, message, roster_.name, roster_.global(roster_.rank), list_);
  }
  const auto edge = edges_.find(rank);
  if (!roster_.has(rank) || (edge != edges_.end() && edge->second.is_settled())) return;
  const bool had_failed = error_.has_value();
  const auto* failed = std::get_if<Message::Failed>(&message.body);
  if (failed != nullptr) {
    if (!is_news(failed->id) && !had_failed) return;
    abandon(Error(failed->cause, failed->message, failed->ranks), failed->id);
  } else {
    abandon(lists_differ(roster_.name, roster_.global(roster_.rank), list_, message));
  }
  if (edge != edges_.end()) edge->second.knows_of_failure = true;
  if (failed == nullptr && error_) send(from, message.from_nonce, failed_message(*error_));
}

void Rendezvous::gather() {
  if (!unconfirmed().empty()) return;
  while (gathered_ < roster_.size()) {
    const int distance = gathered_;
    const int count = std::min(distance, roster_.size() - distance);
    if (std::exchange(sent_up_to_, distance) < distance) {
      Message::Members held;
      for (int back = 0; back < count; ++back)
        held.members.push_back(roster_[roster_.ahead(-back)]);
      send(roster_[roster_.ahead(distance)], std::move(held));
    }
    const auto round = rounds_.find(distance);
    if (round == rounds_.end()) return;
    if (std::ssize(round->second) != count) throw_malformed("the wrong number of members");
    for (MemberInfo& member : round->second) {
      roster_.table->set(roster_.ahead(-gathered_++), std::move(member));
    }
  }
}

void Rendezvous::examine(int rank, Edge& edge) {
  if (!edge.claimed) return;
  const ProcessInfo& peer = edge.claimed->process;
  const DialFailure* failure =
      edge.confirmed ? nullptr : connections_.failure(peer.id, Purpose::watch);
  // A member that has finished joining has sent and received all its rounds, and may go.
  const int behind = roster_.distance(rank, roster_.rank);
  const int ahead = roster_.distance(roster_.rank, rank);
  const bool cannot_have_finished =
      (std::has_single_bit(static_cast<unsigned>(behind)) && !rounds_.contains(behind)) ||
      (std::has_single_bit(static_cast<unsigned>(ahead)) && sent_up_to_ < ahead);
  if (edge.lost && cannot_have_finished) {
    fail(Cause::dead, {rank}, concat("died while joining group ", in_quotes(roster_.name)));
  } else if (!edge.shortage.empty()) {
    abandon(cannot_join(roster_.global(rank), peer.host_and_pid(), roster_.name, edge.shortage));
  } else if (failure != nullptr && failure->other_version != 0) {
    fail(Cause::incompatible, {rank},
         concat("speaks version ", failure->other_version,
                " of Sennit's protocol, and its neighbour version ", kProtocolVersion,
                "\nInstall the same release of Sennit on every host."));
  } else if (failure != nullptr &&
             ((happens_once_ && failure->secret_differs) ||
              (edge.cannot_reach_us && std::ranges::count(unreached_, edge.claimed->nonce) > 0))) {
    const std::string what = failure->secret_differs
                                 ? "has a different SENNIT_SECRET from its neighbour's, in group "
                                 : concat("cannot be reached from host ",
                                          printable(own().process.host), ", to form group ");
    fail(failure->secret_differs ? Cause::incompatible : Cause::unreachable, {rank},
         concat(what, in_quotes(roster_.name), failure->report));
  } else if (!known_.empty() && !edge.is_settled() && Clock::now() >= edge.next_try) {
    edge.back_off();
    announce(edge);
  }
}

std::vector<int> Rendezvous::unconfirmed() const {
  std::vector<int> ranks;
  for (const auto& [rank, edge] : edges_) {
    if (!edge.confirmed) ranks.push_back(rank);
  }
  return ranks;
}

std::vector<int> Rendezvous::awaited() const {
  std::vector<int> ranks = unconfirmed();
  if (ranks.empty() && gathered_ < roster_.size()) ranks.push_back(roster_.ahead(-gathered_));
  return ranks;
}

Message::Failed Rendezvous::failed_message(const Error& error) const {
  return {error.cause(), message_of(error), error.ranks(), error_id_};
}

void Rendezvous::abandon(const Error& error, std::uint64_t id) {
  if (error_) return;
  error_ = error;
  error_id_ = id;
  per_process<PastFailures>().add(id, roster_.rank);
  linger_until_ = Clock::now() + kLingerTime;
  for (auto& [rank, edge] : edges_) {
    edge.announced_to = 0;
    announce(edge);
  }
  changed_.notify_all();
}

}  // namespace sennit
