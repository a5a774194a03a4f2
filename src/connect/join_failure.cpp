// A rendezvous's warnings and errors about members that do not join.
#include <algorithm>

#include "connect/rendezvous.hpp"

namespace sennit {
namespace {

// How long a neighbour gets to show that it is not the one holding things up.
constexpr Duration kAnswerTime = 1s;
// A firewall may refuse this end's connections, and allow the neighbour's. So one whose host
// refuses gets this long to dial in.
constexpr Duration kDialInTime = 700ms;

}  // namespace

Error cannot_join(int global_rank, const std::string& host_and_pid, const std::string& group,
                  const std::string& reason) {
  return {Cause::system,
          concat("rank ", global_rank, " (", host_and_pid, ") failed to join group ",
                 in_quotes(group), ": ", reason),
          {global_rank}};
}

std::string both_lists(int rank, const MemberList& own, int other_rank, const MemberList& theirs) {
  return concat("\n  rank ", rank, " lists ", own.text, "\n  rank ", other_rank, " lists ",
                printable(theirs.text),
                "\nEvery member must give the same ranks, in the same order.");
}

Error lists_differ(const std::string& group, int rank, const MemberList& own,
                   const RendezvousMessage& message) {
  const std::set<int> ranks{rank, message.global_rank};
  return {Cause::disagreement,
          concat("ranks disagree about the members of group ", in_quotes(group),
                 both_lists(rank, own, message.global_rank, message.list)),
          {ranks.begin(), ranks.end()}};
}

// A member that can open no connection gives up, and tells its neighbours through the store.
void Rendezvous::check_shortage(Store* store) {
  if (error_) return;
  std::string shortage;
  std::vector<std::uint64_t> unreached;
  for (const auto& [rank, edge] : edges_) {
    if (edge.is_settled() || !edge.claimed) continue;
    unreached.push_back(edge.claimed->nonce);
    const DialFailure* failure = connections_.failure(edge.claimed->process.id, Purpose::watch);
    if (failure != nullptr && failure->is_local_error) shortage = failure->report;
  }
  if (shortage.empty()) return short_since_.reset();
  if (!short_since_) short_since_ = Clock::now();
  if (Clock::now() - *short_since_ < kLocalErrorGrace) return;
  shortage_ = "it cannot open a connection" + shortage;
  unreached_ = std::move(unreached);
  abandon(cannot_join(roster_.global(roster_.rank), own().process.host_and_pid(), roster_.name,
                      shortage_));
  if (store != nullptr) publish(*store);
}

std::string Rendezvous::describe_other_list() const {
  for (const int rank : unconfirmed()) {
    const std::optional<MemberList>& theirs = edges_.at(rank).claimed_list;
    if (!theirs || theirs->text.empty() || roster_.global_ranks.empty()) continue;
    if (theirs->hash == list_.hash && theirs->text == list_.text) continue;
    return concat("\nIts last attempt at a group of this name had other members:",
                  both_lists(roster_.global(roster_.rank), list_, roster_.global(rank), *theirs));
  }
  return {};
}

void Rendezvous::check_refusals() {
  if (known_.empty()) return;
  for (const int rank : unconfirmed()) {
    const ProcessId process = known_[static_cast<std::size_t>(rank)].process.id;
    const DialFailure* failure = connections_.failure(process, Purpose::watch);
    if (failure == nullptr || !failure->process_gone) continue;
    const bool may_dial_in = happens_once_ && !failure->is_surely_gone();
    // A firewall may refuse this end, and let the other dial once it has begun.
    const Duration patience =
        failure->refusal_is_telling ? kDialInTime : dispatcher_.settings_.unreachable_after;
    if (may_dial_in && Clock::now() - began_ < patience) continue;
    edges_.at(rank).knows_of_failure = true;  // so that it is not lingered for
    fail(Cause::dead, {rank},
         concat("has gone, and cannot join group ", in_quotes(roster_.name),
                may_dial_in ? failure->report : ""));
  }
}

std::string Rendezvous::explain(int missing) const {
  const Edge& edge = edges_.at(missing);
  if (!edge.claimed) {
    return "\nNothing from it is in the store. Check that it was started, with the same address "
           "and group size, and that no two processes claim one rank.";
  }
  const ProcessInfo& peer = edge.claimed->process;
  const std::string source =
      concat("\nThe last that was heard of rank ", roster_.global(missing),
             known_.empty() ? ", perhaps in an earlier run," : "", " is ", peer.host_and_pid());
  if (const std::string lists = describe_other_list(); !lists.empty()) return source + '.' + lists;
  if (edge.claimed_size != 0 && edge.claimed_size != roster_.size()) {
    return concat(source, ", which gave the group's size as ", edge.claimed_size, ", not ",
                  roster_.size(), '.');
  }
  const auto failure = connections_.failure_so_far(peer.id, Purpose::watch, 0s);
  if (failure) return concat(source, ", which cannot be reached:", failure->report);
  return concat(source, ", which is running but has not joined this group.",
                happens_once_ ? " All must give the same name and epoch, or in torch the same uuid."
                : known_.empty() ? ""
                                 : " All must give the same name and ranks, in the same order.");
}

// Only the rank just before a missing one warns, so that the job logs one warning for it.
void Rendezvous::warn_if_due() {
  const Instant now = Clock::now();
  const int next = roster_.ahead(1);
  Edge& edge = edges_.at(next);
  const auto warn = [&](const std::string& why) {
    dispatcher_.settings_.log.warn("still waiting after ", seconds_text(now - began_), " for rank ",
                                   roster_.global(next), " to join group ", in_quotes(roster_.name),
                                   why);
  };
  if (pinged_at_ && now - *pinged_at_ >= kAnswerTime) {
    pinged_at_.reset();
    if (!edge.present && !edge.lost) {
      warn(concat(
          "\nIt began to, and then stopped answering: ", roster_[next].process.host_and_pid(),
          " may be stopped, in a debugger, or out of memory."));
    }
  }
  if (now - began_ < next_warning_ || expired_at_) return;
  next_warning_ = 2 * (now - began_);
  if (!edge.confirmed) return warn(explain(next));
  if (pinged_at_) return;
  edge.present = false;
  pinged_at_ = now;
  send(roster_[next], RendezvousMessage::Ping{});
}

void Rendezvous::check_time() {
  warn_if_due();
  const Instant now = Clock::now();
  if (!expired_at_ || now - *expired_at_ < kAnswerTime) return;
  const bool is_overdue = now - *expired_at_ > 3 * kAnswerTime;
  std::vector<int> silent;
  for (const auto& [rank, edge] : edges_) {
    if (!edge.present && !edge.lost) silent.push_back(rank);
  }
  const std::string waiting = concat("timeout after ", seconds_text(*expired_at_ - began_),
                                     " in joining group ", in_quotes(roster_.name));
  if (!silent.empty()) fail(Cause::frozen, silent, concat("stopped answering: ", waiting));
  if (is_overdue) {
    abandon(Error(Cause::late, concat(waiting, ", though this member's neighbours are there")));
  }
}

void Rendezvous::expire() {
  if (expired_at_ || error_) return;
  expired_at_ = Clock::now();
  const std::vector<int> missing = unconfirmed();
  if (missing.empty()) {
    pinged_at_.reset();
    for (auto& [rank, edge] : edges_) {
      edge.present = false;
      send(roster_[rank], RendezvousMessage::Expired{});
    }
    return;
  }
  const std::optional<MemberInfo>& first = edges_.at(missing.front()).claimed;
  const auto failure =
      first ? connections_.failure_so_far(first->process.id, Purpose::watch, 0s) : std::nullopt;
  Cause cause = Cause::late;
  if (failure && !failure->process_gone) {
    cause = failure->host_answered ? Cause::frozen : Cause::unreachable;
  }
  const bool may_be_more = missing.size() > 1 && std::ssize(edges_) + 1 < roster_.size();
  const std::vector<int> ranks = roster_.global(missing);
  abandon(Error(
      cause,
      concat(
          rank_list(ranks), " did not join group ", in_quotes(roster_.name), ": timeout after ",
          seconds_text(*expired_at_ - began_), explain(missing.front()),
          may_be_more ? "\nOnly some ranks were checked from here, so more may be missing." : ""),
      ranks));
  linger_until_ = {};
}

// Blames `ranks`. Their MemberInfo must be from this attempt, since the message gives host and pid.
void Rendezvous::fail(Cause cause, const std::vector<int>& ranks, const std::string& what) {
  const std::vector<int> named = roster_.global(ranks);
  const std::optional<MemberInfo>& member = edges_.at(ranks.front()).claimed;
  const std::string where =
      ranks.size() == 1 && member ? concat(" (", member->process.host_and_pid(), ") ") : " ";
  abandon(Error(cause, concat(rank_list(named), where, what), named));
}

}  // namespace sennit
