#include "watch/link_check.hpp"

#include "watch/drained_ranks.hpp"
#include "watch/evidence.hpp"

namespace sennit {
namespace {

// How long a closed link goes unreported. It usually means that the peer has died, which is the
// better explanation if it is confirmed in this time.
constexpr Duration kBrokenLinkGrace = 2s;

}  // namespace

std::optional<Failure> check_link(const Watch& watch, WatchedGroup& group, const PendingCall& call,
                                  int rank) {
  const Connections& connections = watch.connections();
  const ProcessInfo& peer = group.roster[rank].process;
  const Duration limit = watch.settings().unreachable_after;
  const Instant now = Clock::now();
  const Duration stuck = call.notes ? now - call.notes->since : 0s;
  const auto unreachable = [&](const std::string& how, const std::string& details) {
    return Failure{Cause::unreachable,
                   concat("rank ", group.roster.global(rank), " (", peer.host_and_pid(), ") ", how,
                          ", in ", describe(call.record, call.lane, group.roster.name), details),
                   {group.roster.global(rank)}};
  };

  const bool is_connected = connections.is_connected(peer.id);
  if (stuck > std::min<Duration>(limit, 2s)) {
    if (const auto outage = connections.outage(peer.id); outage && outage->length > limit) {
      return unreachable(concat("has been unreachable for ", seconds_text(outage->length)),
                         outage->details + "\nTo wait longer, raise SENNIT_UNREACHABLE_SECONDS.");
    }
  }
  const GroupChannels::PeerChannels* other = group.state.channels.find(rank);
  if (other != nullptr && other->peer->closed && is_connected &&
      now - group.broken_links.try_emplace(rank, now).first->second > kBrokenLinkGrace) {
    return unreachable(
        concat("is running, but the link to it broke (", other->peer->why_closed, ')'),
        "\nLook for an error in its output. A new group will make a new link.");
  }
  const DialFailure* dial = connections.failure(peer.id, Purpose::data);
  std::optional<std::string> lack;
  if (dial != nullptr && dial->is_local_error) {
    lack = dial->report;
  } else if (takes_any(call) || !group.state.channels.router().reaches(peer.id)) {
    lack = connections.why_not_accepting(kLocalErrorGrace);
    if (lack) lack = concat("\nIt cannot accept connections: ", *lack);
  }
  if (lack && stuck > kLocalErrorGrace) {
    const int own = group.roster.global(group.roster.rank);
    return Failure{
        Cause::system,
        concat("rank ", own, " (", connections.self().host_and_pid(), ") cannot open a link, in ",
               describe(call.record, call.lane, group.roster.name), *lack),
        {own}};
  }
  if (stuck < limit) return std::nullopt;
  for (const Purpose purpose : {Purpose::data, Purpose::watch}) {
    const auto failure = connections.failure_so_far(peer.id, purpose, limit);
    // A refused dial with no control connection may mean a death, so it is left to the job query.
    if (failure && !failure->host_answered && (!failure->process_gone || is_connected)) {
      return unreachable("cannot be reached", failure->report);
    }
  }
  return std::nullopt;
}

}  // namespace sennit
