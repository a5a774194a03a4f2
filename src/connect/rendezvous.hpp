// How a group's members find each other, and learn every member's card.
#pragma once

#include <map>
#include <optional>
#include <variant>

#include "connect/connector.hpp"
#include "connect/roster.hpp"
#include "sennit/store.hpp"

namespace sennit {

struct RendezvousMessage {
  // "I am this rank, now." It counts because it is addressed to the receiver's current nonce.
  struct Join {
    static auto fields(auto& self) { return std::tie(self.size, self.card); }
    std::int32_t size;
    Card card;
  };
  // The cards of the sender and of the ranks before it, for one round of the gathering.
  struct Cards {
    static auto fields(auto& self) { return std::tie(self.cards); }
    std::vector<Card> cards;
  };
  // "My time is up. Are you still there?", and the answer.
  struct Expired {
    static auto fields(auto& self) { return std::tie(self.reply_to); }
    std::uint64_t reply_to = 0;
  };
  struct Present {
    static auto fields(auto& /*self*/) { return std::tie(); }
  };

  static auto fields(auto& self) { return std::tie(self.to_nonce, self.rank, self.body); }

  std::uint64_t to_nonce = 0;
  std::int32_t rank = 0;  // the sender's
  std::variant<Join, Cards, Expired, Present> body;
};

class Rendezvous;

// Hands the connector's events to the rendezvous that they concern.
class Lobby final : public Connector::Client {
 public:
  Lobby(Engine& engine, Connector& connector, const Settings& settings);

  void on_message(ProcessId from, std::string_view bytes) override;
  void on_wire(ProcessId peer) override;
  void on_lost(ProcessId peer) override;

 private:
  friend class Rendezvous;

  Engine& engine_;
  Connector& connector_;
  const Settings& settings_;
  std::map<std::uint64_t, Rendezvous*> joining_;  // by nonce
};

// Each member writes its own key and reads those of the ranks 2^k away on either side. Any key may
// be left from an earlier attempt, so an edge counts only once a Join has come over it. When all of
// a member's edges count, the cards are gathered over them in log2(size) rounds.
class Rendezvous {
 public:
  struct Options {
    Duration timeout;
    void (*check_interrupt)();
  };

  // `roster` has this member's card, and gets the others. All of this class needs the lock.
  Rendezvous(Lobby& lobby, Roster& roster, Options options);
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;
  ~Rendezvous();

  // Returns when the roster is complete. The lock is released while waiting.
  void join(Store& store);
  // For members whose contacts and nonces are known, so that one that is not there has died.
  void join(const std::vector<Card>& known);
  // Makes join() throw `error`.
  void abandon(const Error& error);

 private:
  friend class Lobby;

  struct Edge {
    std::optional<Card> claimed;  // as last read from the store
    Instant next_read{};
    Duration read_interval = 200ms;
    std::uint64_t greeted = 0;  // the nonce to which a Join has gone
    bool cannot_reach_us = false;
    bool confirmed = false;
    bool lost = false;
    bool present = false;
  };

  void run(Store* store);
  void publish(Store& store);
  void read_keys(Store& store);
  void greet(int rank, Edge& edge);
  void send(int rank, decltype(RendezvousMessage::body) body);
  void receive(ProcessId from, RendezvousMessage message);
  void confirm(int rank, Edge& edge, RendezvousMessage::Join join);
  void gather();
  void examine(int rank, Edge& edge);
  void expire();
  void check_time();
  [[nodiscard]] std::vector<int> unconfirmed() const;
  [[nodiscard]] std::string explain(const std::vector<int>& missing) const;
  void fail(Cause cause, const std::vector<int>& ranks, const std::string& before,
            const std::string& after);

  Lobby& lobby_;
  Connector& connector_;
  Roster& roster_;
  Options options_;
  bool cards_are_current_ = false;
  std::map<int, Edge> edges_;
  std::vector<std::uint64_t> unreached_;     // nonces, as last published
  std::map<int, std::vector<Card>> rounds_;  // received, by the sender's distance
  int gathered_ = 1;                         // cards held, counting back from this rank
  int sent_up_to_ = 0;
  Instant began_ = Clock::now();
  Duration next_warning_;
  std::optional<Instant> expired_at_;
  std::optional<Error> error_;
  Instant failed_at_{};
  Condition changed_;
};

}  // namespace sennit
