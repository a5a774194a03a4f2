#include "connect/rendezvous.hpp"

#include <algorithm>

#include "base/codec.hpp"

namespace sennit {
namespace {

using Message = RendezvousMessage;

constexpr std::chrono::milliseconds kPollTime = 50ms;
constexpr Duration kLongestReadInterval = 1s;

// After a failure, neighbours that are about to arrive get this long, so that they hear the cause.
constexpr Duration kLingerTime = 500ms;
// After the timeout, neighbours get this long to show that they are not the ones holding it up.
constexpr Duration kAnswerTime = 1s;

// A key's value starts with these two in every version, and goes on with the rest of an Entry.
struct Heading {
  static auto fields(auto& self) { return std::tie(self.contact, self.nonce); }
  Contact contact;
  std::uint64_t nonce = 0;
};

struct Entry {
  static auto fields(auto& self) { return std::tie(self.heading, self.unreached); }
  Heading heading;
  // The nonces of neighbours that the writer has failed to dial. Finding its own here tells a
  // member that the key is current, and that neither end can reach the other.
  std::vector<std::uint64_t> unreached;
};

std::string key_of(int rank) { return concat("sennit/", rank); }

}  // namespace

Lobby::Lobby(Engine& engine, Connector& connector, const Settings& settings)
    : engine_(engine), connector_(connector), settings_(settings) {
  connector.serve(Topic::rendezvous, *this);
}

void Lobby::on_message(ProcessId from, std::string_view bytes) {
  auto message = decode<Message>(bytes);
  if (!message) throw_malformed("a malformed message");
  if (const auto* expired = std::get_if<Message::Expired>(&message->body)) {
    connector_.send(from, Topic::rendezvous,
                    encode(Message{expired->reply_to, 0, Message::Present{}}));
  }
  if (const auto entry = joining_.find(message->to_nonce); entry != joining_.end()) {
    entry->second->receive(from, std::move(*message));
    entry->second->changed_.notify_all();
  }
}

void Lobby::on_wire(ProcessId peer) {
  for (const auto& [nonce, rendezvous] : joining_) {
    for (auto& [rank, edge] : rendezvous->edges_) {
      if (edge.claimed && edge.claimed->contact.id == peer) rendezvous->greet(rank, edge);
    }
  }
}

void Lobby::on_lost(ProcessId peer) {
  for (const auto& [nonce, rendezvous] : joining_) {
    for (auto& [rank, edge] : rendezvous->edges_) {
      edge.lost |= edge.confirmed && rendezvous->roster_[rank].contact.id == peer;
    }
    rendezvous->changed_.notify_all();
  }
}

Rendezvous::Rendezvous(Lobby& lobby, Roster& roster, Options options)
    : lobby_(lobby),
      connector_(lobby.connector_),
      roster_(roster),
      options_(options),
      next_warning_(lobby.settings_.warn_after) {
  for (int distance = 1; distance < roster.size(); distance *= 2) {
    edges_[roster.ahead(distance)];
    edges_[roster.ahead(-distance)];
  }
  lobby.joining_[roster[roster.rank].nonce] = this;
}

Rendezvous::~Rendezvous() { lobby_.joining_.erase(roster_[roster_.rank].nonce); }

void Rendezvous::join(Store& store) {
  if (!edges_.empty()) publish(store);
  run(&store);
}

void Rendezvous::join(const std::vector<Card>& known) {
  cards_are_current_ = true;
  for (auto& [rank, edge] : edges_) {
    edge.claimed = known[static_cast<std::size_t>(rank)];
    greet(rank, edge);
  }
  run(nullptr);
}

void Rendezvous::run(Store* store) {
  TurnLock& lock = lobby_.engine_.lock();
  Instant next_interrupt_check = began_ + kPollTime;
  while (gathered_ < roster_.size()) {
    if (store != nullptr) read_keys(*store);
    for (auto& [rank, edge] : edges_) examine(rank, edge);
    if (gathered_ == roster_.size()) return;
    check_time();
    if (error_ && (unconfirmed().empty() || Clock::now() - failed_at_ > kLingerTime)) {
      throw Error(*error_);
    }
    // Waiting for a key to appear has taken its time in the store already.
    const bool awaits_key = store != nullptr && std::ranges::any_of(edges_, [](const auto& entry) {
                              return !entry.second.claimed && !entry.second.confirmed;
                            });
    changed_.wait(lock, awaits_key ? 1ms : kPollTime);
    if (options_.check_interrupt != nullptr && Clock::now() > next_interrupt_check) {
      const Unlocked unlocked(lock);
      options_.check_interrupt();
      next_interrupt_check = Clock::now() + kPollTime;
    }
  }
}

void Rendezvous::publish(Store& store) {
  const Card& own = roster_[roster_.rank];
  const std::string value = encode(Entry{{own.contact, own.nonce}, unreached_});
  const Unlocked unlocked(lobby_.engine_.lock());
  store.set(key_of(roster_.rank), value);
}

void Rendezvous::read_keys(Store& store) try {
  std::vector<std::uint64_t> unreached;
  auto patience = kPollTime;
  for (auto& [rank, edge] : edges_) {
    if (!edge.confirmed && Clock::now() >= edge.next_read) {
      std::optional<std::string> value;
      {
        const Unlocked unlocked(lobby_.engine_.lock());
        value = store.get(key_of(rank), patience);
      }
      // One wait a pass is enough. The other missing keys are looked at now and then, since their
      // writers, coming later, will read this member's key and dial.
      const auto heading = value ? decode<Heading>(*value) : std::nullopt;
      if (heading || patience == 0ms) {
        edge.next_read = Clock::now() + edge.read_interval;
        edge.read_interval = std::min(2 * edge.read_interval, kLongestReadInterval);
      }
      if (!heading) {
        patience = 0ms;
        continue;
      }
      const auto entry = decode<Entry>(*value);
      edge.cannot_reach_us =
          entry && std::ranges::count(entry->unreached, roster_[roster_.rank].nonce) > 0;
      edge.claimed = Card{heading->contact, heading->nonce, 0, {}};
      greet(rank, edge);
    }
    if (!edge.confirmed && edge.claimed &&
        connector_.failure(edge.claimed->contact.id, Purpose::watch) != nullptr) {
      unreached.push_back(edge.claimed->nonce);
    }
  }
  if (!unreached.empty() && unreached != unreached_) {
    unreached_ = std::move(unreached);
    publish(store);
  }
} catch (const std::exception&) {
  // The store may go with a rank that has finished joining, by when it is no longer needed.
  if (!unconfirmed().empty() && !error_) throw;
}

void Rendezvous::greet(int rank, Edge& edge) {
  if (!edge.claimed || edge.greeted == edge.claimed->nonce) return;
  const Card& peer = *edge.claimed;
  if (edge.confirmed && peer.nonce != roster_[rank].nonce) return;
  const Message join{peer.nonce, roster_.rank,
                     Message::Join{roster_.size(), roster_[roster_.rank]}};
  if (connector_.send(peer.contact.id, Topic::rendezvous, encode(join))) {
    edge.greeted = peer.nonce;
  } else {
    connector_.dial(peer.contact, Purpose::watch);
  }
}

void Rendezvous::send(int rank, decltype(Message::body) body) {
  const Card& peer = roster_[rank];
  connector_.send(peer.contact.id, Topic::rendezvous,
                  encode(Message{peer.nonce, roster_.rank, std::move(body)}));
}

void Rendezvous::receive(ProcessId from, Message message) {
  if (std::holds_alternative<Message::Present>(message.body)) {
    for (auto& [rank, edge] : edges_) edge.present |= roster_[rank].contact.id == from;
    return;
  }
  auto* join = std::get_if<Message::Join>(&message.body);
  const auto entry = edges_.find(message.rank);
  const bool is_confirmed = entry != edges_.end() && entry->second.confirmed;
  if (join != nullptr && join->size != roster_.size() && !is_confirmed) {
    // Answered, so that it finds out too.
    const Card& own = roster_[roster_.rank];
    connector_.send(from, Topic::rendezvous,
                    encode(Message{join->card.nonce, roster_.rank,
                                   Message::Join{error_ ? join->size : roster_.size(), own}}));
    return abandon(Error(
        Cause::disagreement,
        concat("ranks disagree about the size of group ", in_quotes(roster_.name), "\n  rank ",
               roster_.rank, ": ", roster_.size(), "\n  rank ", message.rank, ": ", join->size,
               "     ", join->card.contact.whereabouts(), "\nEvery rank must give the same size."),
        {roster_.rank, message.rank}));
  }
  if (entry == edges_.end()) return;
  if (join != nullptr) {
    // A second Join is from a member that has finished, and has begun its next group.
    if (!is_confirmed) confirm(message.rank, entry->second, std::move(*join));
  } else if (auto* cards = std::get_if<Message::Cards>(&message.body); cards && is_confirmed) {
    const int distance = (roster_.rank - message.rank + roster_.size()) % roster_.size();
    rounds_[distance] = std::move(cards->cards);
    gather();
  } else if (is_confirmed) {
    expire();
  }
}

void Rendezvous::confirm(int rank, Edge& edge, Message::Join join) {
  edge.confirmed = true;
  edge.claimed = roster_.cards[static_cast<std::size_t>(rank)] = std::move(join.card);
  // An earlier Join of ours may have come before the peer was there to hear it.
  edge.greeted = 0;
  greet(rank, edge);
  gather();
}

void Rendezvous::gather() {
  if (error_ || !unconfirmed().empty()) return;
  while (gathered_ < roster_.size()) {
    const int distance = gathered_;
    const int count = std::min(distance, roster_.size() - distance);
    if (std::exchange(sent_up_to_, distance) < distance) {
      Message::Cards own;
      for (int back = 0; back < count; ++back) own.cards.push_back(roster_[roster_.ahead(-back)]);
      send(roster_.ahead(distance), std::move(own));
    }
    const auto round = rounds_.find(distance);
    if (round == rounds_.end()) return;
    if (std::ssize(round->second) != count) throw_malformed("the wrong number of cards");
    for (Card& card : round->second) {
      roster_.cards[static_cast<std::size_t>(roster_.ahead(-gathered_++))] = std::move(card);
    }
  }
}

void Rendezvous::examine(int rank, Edge& edge) {
  if (!edge.claimed) return;
  const Contact& peer = edge.claimed->contact;
  const std::string of_group = concat(" group ", in_quotes(roster_.name));
  const DialFailure* failure =
      edge.confirmed ? nullptr : connector_.failure(peer.id, Purpose::watch);
  // A member that has finished joining has sent all its rounds, and may go.
  const int distance = (roster_.rank - rank + roster_.size()) % roster_.size();
  const bool owes_cards =
      std::has_single_bit(static_cast<unsigned>(distance)) && !rounds_.contains(distance);
  if ((edge.lost && owes_cards) || (cards_are_current_ && failure && failure->process_gone)) {
    fail(Cause::dead, {rank}, "",
         concat(" (", peer.whereabouts(), ") died while joining", of_group));
  } else if (failure != nullptr && failure->other_version != 0) {
    fail(Cause::incompatible, {rank}, "",
         concat(" (", peer.whereabouts(), ") speaks version ", failure->other_version,
                " of Sennit's protocol, and this process version ", kProtocolVersion,
                ". Install the same release of Sennit on every host."));
  } else if (failure != nullptr && edge.cannot_reach_us &&
             std::ranges::count(unreached_, edge.claimed->nonce) > 0) {
    fail(Cause::unreachable, {rank}, "cannot reach ",
         concat(" (", peer.whereabouts(), ") to form", of_group, failure->report));
  } else if (cards_are_current_ && Clock::now() >= edge.next_read) {
    edge.next_read = Clock::now() + edge.read_interval;
    if (connector_.wire(peer.id) == nullptr) edge.greeted = 0;
    if (!edge.confirmed) greet(rank, edge);
  }
}

std::vector<int> Rendezvous::unconfirmed() const {
  std::vector<int> ranks;
  for (const auto& [rank, edge] : edges_) {
    if (!edge.confirmed) ranks.push_back(rank);
  }
  return ranks;
}

std::string Rendezvous::explain(const std::vector<int>& missing) const {
  const Edge& edge = edges_.at(missing.front());
  if (!edge.claimed) {
    return "\nNothing from it is in the store. Check that it was started, with the same address "
           "and group size, and that no two processes claim one rank.";
  }
  const Contact& peer = edge.claimed->contact;
  const std::string source =
      concat("\nThe last that was heard of it, perhaps in an earlier run, is ", peer.whereabouts());
  const auto failure = connector_.failure_so_far(peer.id, Purpose::watch);
  return failure ? concat(source, ", which cannot be reached:", failure->report)
                 : concat(source, ", which is running but has not joined this group.");
}

void Rendezvous::check_time() {
  const Instant now = Clock::now();
  const std::vector<int> missing = unconfirmed();
  if (now - began_ >= next_warning_) {
    next_warning_ *= 2;
    // Only the rank just before a missing one speaks.
    if (const int next = roster_.ahead(1); std::ranges::count(missing, next) > 0) {
      lobby_.settings_.log.warn("still waiting after ", seconds_text(now - began_), " for rank ",
                                roster_.global(next), " to join group ", in_quotes(roster_.name),
                                explain({next}));
    }
  }
  if (now - began_ >= options_.timeout) expire();
  if (!expired_at_ || now - *expired_at_ < kAnswerTime) return;
  std::vector<int> silent;
  for (const auto& [rank, edge] : edges_) {
    if (!edge.present && !edge.lost) silent.push_back(rank);
  }
  const std::string waiting = concat("joining group ", in_quotes(roster_.name), " timed out after ",
                                     seconds_text(*expired_at_ - began_));
  if (!silent.empty()) fail(Cause::frozen, silent, concat(waiting, ": "), " stopped answering");
  if (now - *expired_at_ > 2 * kAnswerTime) {
    abandon(Error(Cause::late, concat(waiting, ", though this member's neighbours are there")));
  }
}

// Some member's time is up. Those next to the cause name it, and the rest hear from them.
void Rendezvous::expire() {
  if (expired_at_) return;
  expired_at_ = Clock::now();
  if (const std::vector<int> missing = unconfirmed(); !missing.empty()) {
    const Edge& first = edges_.at(missing.front());
    const auto failure = first.claimed
                             ? connector_.failure_so_far(first.claimed->contact.id, Purpose::watch)
                             : std::nullopt;
    const bool is_cut_off = failure && !failure->process_gone && !failure->host_answered;
    fail(is_cut_off ? Cause::unreachable : Cause::late, missing, "",
         concat(" did not join group ", in_quotes(roster_.name), " before the timeout, ",
                seconds_text(*expired_at_ - began_), explain(missing)));
    failed_at_ = {};
    return;
  }
  for (const auto& [rank, edge] : edges_) send(rank, Message::Expired{roster_[roster_.rank].nonce});
}

void Rendezvous::fail(Cause cause, const std::vector<int>& ranks, const std::string& before,
                      const std::string& after) {
  std::vector<int> named;
  named.reserve(ranks.size());
  for (const int rank : ranks) named.push_back(roster_.global(rank));
  abandon(Error(cause, concat(before, rank_list(named), after), named));
}

void Rendezvous::abandon(const Error& error) {
  if (error_) return;
  error_ = error;
  failed_at_ = Clock::now();
  changed_.notify_all();
}

}  // namespace sennit
