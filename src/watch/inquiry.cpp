#include "watch/inquiry.hpp"

#include <algorithm>

#include "watch/blame.hpp"
#include "watch/disagreement.hpp"
#include "watch/watch.hpp"

namespace sennit {
namespace {

constexpr Duration kFirstProbe = 40ms;  // after the tick that first saw the call
constexpr Duration kLongestProbeInterval = 2s;
constexpr std::size_t kMostProbed = 16;

// The first census of a call that is merely slow, which looks for a cycle. Higher ranks start
// later, so that in a large group most see others' censuses pass, and hold back.
constexpr Duration kFirstCensus = 2s;
constexpr Duration kCensusStagger = 500ms;
constexpr Duration kLongestCensusInterval = 60s;
constexpr int kMostQuestionsPerSecond = 8;

// How long answers are waited for: when the error is certain already, and when silence is taken to
// mean that a process is frozen.
constexpr Duration kShortCensus = 400ms;
constexpr Duration kLongCensus = 1s;

// Time for other ranks to reach a disputed call and to note where they made it, and for a departed
// rank's last words to reach those who can pass them on.
constexpr Duration kSettleTime = 90ms;
// A link that closes usually means a death, which is the better explanation if it is confirmed.
constexpr Duration kBrokenLinkGrace = 2s;

constexpr std::uint32_t kShortHistory = 4;
constexpr std::uint32_t kLongHistory = 64;

Duration waited_for(const Pending& call, const Pending::Notes& notes, Instant now) {
  return now - (call.envelope != nullptr ? notes.waited_since : notes.since);
}

// A send's or a receive's time runs only while someone waits for it.
bool has_timed_out(const Pending& call, const Pending::Notes& notes, Instant now) {
  const bool runs = call.envelope == nullptr || call.waiting_thread != 0;
  return runs && waited_for(call, notes, now) >= call.timeout;
}

bool is_due_a_warning(const Pending& call, const Pending::Notes& notes, Instant now) {
  const bool matters = call.envelope == nullptr || call.waiting_thread != 0 || call.has_callback;
  return matters && now - notes.since >= notes.next_warning;
}

// Of the ranks that wait in one collective, only the lowest warns.
bool speaks_for_all(const Evidence& evidence, const Wait& own) {
  for (int rank = 0; rank < evidence.roster.rank && own.call.number != 0; ++rank) {
    const View* view = evidence.view(rank);
    const auto is_same = [&](const Wait& wait) {
      return wait.lane == own.lane && wait.call.number != 0;
    };
    if (view != nullptr && std::ranges::any_of(view->waits, is_same)) return false;
  }
  return true;
}

}  // namespace

void Inquiry::examine(Subject& subject) {
  const Instant now = Clock::now();
  if (const auto& doubt = subject.suspicion;
      doubt && !subject.census_open && now - doubt->since >= kSettleTime) {
    open_census(subject, {subject.roster.id(), doubt->lane, doubt->number, kLongHistory},
                kShortCensus, 0);
  }
  for (Pending& call : subject.pending) {
    if (auto failure = examine(subject, call, now))
      return watch_.fail(subject, std::move(*failure));
  }
}

void Inquiry::take_notes(const Subject& subject, Pending& call, Instant now) {
  if (!call.notes || call.notes->moves != call.transfers.moves) {
    const Duration stagger = kCensusStagger * subject.roster.rank / subject.roster.size();
    call.notes = {.serial = ++last_serial_,
                  .moves = call.transfers.moves,
                  .since = now,
                  .waited_since = now,
                  .next_probe = now + kFirstProbe,
                  .next_census = now + kFirstCensus + stagger,
                  .next_warning = watch_.settings().warn_after};
  }
  if (call.waiting_thread == 0) call.notes->waited_since = now;
}

std::optional<Failure> Inquiry::examine(Subject& subject, Pending& call, Instant now) {
  take_notes(subject, call, now);
  Pending::Notes& notes = *call.notes;
  const Duration stuck = now - notes.since;
  if (stuck < kFirstProbe) return std::nullopt;

  const std::vector<int> awaited = subject.awaited(call);
  const bool takes_any = call.envelope != nullptr && call.envelope->rank < 0;
  const bool probe_is_due = now >= notes.next_probe;
  if (probe_is_due) notes.next_probe = now + std::min(stuck, kLongestProbeInterval);
  std::size_t probed = 0;
  for (const int rank : awaited) {
    if (rank == subject.roster.rank || subject.has_gone(rank)) continue;
    // A receive from anyone asks only until it finds someone who may yet send.
    if (++probed > (takes_any ? 1 : kMostProbed)) break;
    if (auto failure = check_link(subject, call, rank)) return failure;
    if (!probe_is_due) continue;
    watch_.probe(subject, rank, call.lane);
    const Contact& peer = subject.roster[rank].contact;
    if (!takes_any && stuck > 2 * kSettleTime && !subject.has_gone(rank) &&
        subject.mailbox.board().link_to(peer.id) == nullptr) {
      watch_.call_for_link(peer);
    }
  }

  if (subject.census_open || subject.suspicion) return std::nullopt;
  const bool someone_has_gone = !subject.farewells.empty() || !subject.lost.empty();
  const bool may_be_deserted =
      stuck >= kSettleTime && someone_has_gone &&
      ((call.record.number != 0 && probe_is_due) || !spent_among(subject, call, awaited).empty());
  const bool may_be_in_cycle = now >= notes.next_census &&
                               (call.waiting_thread != 0 || call.record.number != 0) &&
                               watch_.census().recent_questions() < kMostQuestionsPerSecond;
  const bool must_know = has_timed_out(call, notes, now) || is_due_a_warning(call, notes, now);
  if (!may_be_deserted && !may_be_in_cycle && !must_know) return std::nullopt;
  if (now >= notes.next_census) notes.next_census = now + std::min(stuck, kLongestCensusInterval);
  open_census(subject, {subject.roster.id(), call.lane, call.record.number, kShortHistory},
              must_know || may_be_in_cycle ? kLongCensus : kShortCensus, notes.serial);
  return std::nullopt;
}

std::optional<Failure> Inquiry::check_link(Subject& subject, const Pending& call, int rank) {
  const Connector& connector = watch_.connector();
  const Contact& peer = subject.roster[rank].contact;
  const Duration limit = watch_.settings().unreachable_after;
  const Instant now = Clock::now();
  const Duration stuck = call.notes ? now - call.notes->since : 0s;
  const auto unreachable = [&](const std::string& how, const std::string& details) {
    return Failure{Cause::unreachable,
                   concat("rank ", subject.roster.global(rank), " (", peer.whereabouts(), ") ", how,
                          ", in ", describe(call.record, call.lane, subject.roster.name), details),
                   {subject.roster.global(rank)}};
  };

  const Wire* wire = connector.wire(peer.id);
  const DialFailure* no_wire = connector.failure(peer.id, Purpose::watch);
  if (no_wire != nullptr && no_wire->process_gone) {
    subject.lost.insert(peer.id);
    return std::nullopt;
  }
  if (wire != nullptr && wire->silence() > limit && stuck > std::min<Duration>(limit, 2s)) {
    return unreachable(
        concat("has been unreachable for ", seconds_text(wire->silence())),
        "\nIts host acknowledges nothing: it is down, or the network to it is. To wait longer, "
        "raise SENNIT_UNREACHABLE_SECONDS.");
  }
  const Mailbox::Correspondent* other = subject.mailbox.find(rank);
  if (other != nullptr && other->peer->closed && wire != nullptr && stuck > kBrokenLinkGrace) {
    return unreachable(
        concat("is running, but the link to it broke (", other->peer->why_closed, ')'),
        "\nCheck the network between the two hosts. A new group will make a new link.");
  }
  if (stuck < limit) return std::nullopt;
  for (const Purpose purpose : {Purpose::data, Purpose::watch}) {
    const auto failure = connector.failure_so_far(peer.id, purpose);
    if (failure && !failure->host_answered)
      return unreachable("cannot be reached", failure->report);
  }
  return std::nullopt;
}

std::vector<int> Inquiry::spent_among(const Subject& subject, const Pending& call,
                                      const std::vector<int>& awaited) {
  std::vector<int> spent = awaited;
  std::erase_if(spent, [&](int rank) { return !subject.is_spent(rank); });
  const bool takes_any = call.envelope != nullptr && call.envelope->rank < 0;
  if (takes_any && spent.size() < awaited.size()) spent.clear();
  return spent;
}

void Inquiry::open_census(Subject& subject, const Question& question, Duration limit,
                          std::uint64_t serial) {
  subject.census_open = true;
  // The group may be closed meanwhile, so it is looked up again by its route.
  const std::uint32_t route = subject.mailbox.route();
  watch_.census().start(
      question, limit,
      [this, route](const Reports& reports) {
        const Subject* still = watch_.find(route);
        return still == nullptr || Evidence(still->roster, reports).is_complete();
      },
      [this, route, serial](const Reports& reports) {
        if (Subject* still = watch_.find(route)) conclude(*still, reports, serial);
      });
}

// `serial` is that of the notes on the call that was asked about, or zero for a suspicion.
void Inquiry::conclude(Subject& subject, const Reports& reports, std::uint64_t serial) {
  subject.census_open = false;
  const Evidence evidence(subject.roster, reports);
  for (int rank = 0; rank < subject.roster.size(); ++rank) {
    if (const View* view = evidence.view(rank); view != nullptr && view->failure) {
      watch_.accept(subject, *view->failure);
    }
    // Others' word is as good as a closing wire, except that a farewell also counts frames.
    const Departure* departure = evidence.departure(rank);
    if (departure != nullptr && !departure->farewell &&
        watch_.connector().wire(subject.roster[rank].contact.id) == nullptr) {
      subject.lost.insert(subject.roster[rank].contact.id);
    }
  }
  for (const Lane lane : {Lane::cpu, Lane::cuda}) {
    if (auto failure = find_disagreement(evidence, lane)) watch_.fail(subject, std::move(*failure));
  }
  if (serial == 0) {
    const auto doubt = std::exchange(subject.suspicion, std::nullopt);
    if (doubt && !subject.dooms(doubt->lane, doubt->number)) {
      watch_.fail(subject, unexplained_disagreement(subject, doubt->lane, doubt->number));
    }
    return;
  }
  subject.mailbox.board().engine().catch_up();
  for (Pending& call : subject.pending) {
    if (!call.notes || call.notes->serial != serial) continue;
    if (call.notes->moves != call.transfers.moves || call.transfers.mismatch) return;
    if (auto failure = judge(subject, call, evidence)) watch_.fail(subject, std::move(*failure));
    return;
  }
}

std::optional<Failure> Inquiry::judge(Subject& subject, Pending& call, const Evidence& evidence) {
  if (!call.notes) return std::nullopt;
  Pending::Notes& notes = *call.notes;
  const Instant now = Clock::now();
  const Roster& roster = subject.roster;
  const Wait wait = subject.wait_of(call, now);
  if (auto failure =
          find_deserter(evidence, wait, spent_among(subject, call, subject.awaited(call)))) {
    return failure;
  }

  const Blame blame = find_blame(evidence, roster.rank, wait);
  const std::string what = concat(describe(call.record, call.lane, roster.name),
                                  call.site.empty() ? "" : concat(", at ", printable(call.site)));
  if (has_timed_out(call, notes, now)) {
    // The word "timeout", between spaces, is what PyTorch's own tests look for.
    return Failure{blame.cause,
                   concat(blame.summary, ": timeout after ", seconds_text(call.timeout), " in ",
                          what, blame.details),
                   blame.ranks};
  }
  const int own = roster.global(roster.rank);
  bool warns = is_due_a_warning(call, notes, now) && speaks_for_all(evidence, wait);
  if (is_due_a_warning(call, notes, now)) notes.next_warning = 2 * (now - notes.since);
  if (blame.cause == Cause::deadlock && now - notes.since >= kFirstCensus) {
    const bool is_new = !std::exchange(notes.warned_of_cycle, true);
    warns = (warns || is_new) && blame.ranks.front() == own;
  }
  if (warns) {
    watch_.settings().log.warn(blame.summary, ": still waiting after ",
                               seconds_text(now - notes.since), " in ", what, blame.details);
  }
  return std::nullopt;
}

}  // namespace sennit
