// How a group's members find each other, and learn every member's MemberInfo.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <variant>

#include "base/hash.hpp"
#include "connect/connections.hpp"
#include "connect/roster.hpp"
#include "runtime/engine.hpp"
#include "sennit/store.hpp"

namespace sennit {

// A group's global ranks, in order. They are part of its identity, since different groups may have
// one name and one store.
struct MemberList {
  static MemberList of(const Roster& roster);
  // For members that have no global ranks. Their nonces are their aliases.
  static MemberList of(std::span<const MemberInfo> members);
  static auto fields(auto& self) { return std::tie(self.hash, self.text); }

  std::uint64_t hash = 0;  // zero if it is just 0, 1, 2 and so on, however many
  std::string text;        // for messages, and shortened if it is long
};

struct RendezvousMessage {
  // "I am this rank, now." It counts because it is addressed to the receiver's current nonce.
  struct Join {
    static auto fields(auto& self) { return std::tie(self.size, self.member); }
    std::int32_t size;
    MemberInfo member;
  };
  // The MemberInfo of the sender and of the ranks before it, for one round of the gathering.
  struct Members {
    static auto fields(auto& self) { return std::tie(self.members); }
    std::vector<MemberInfo> members;
  };
  // "Are you there? This is my nonce." It may be addressed to an alias, and proves nothing.
  struct Ping {
    static auto fields(auto& /*self*/) { return std::tie(); }
  };
  // "My time is up. Are you still there?", and the answer to both.
  struct Expired {
    static auto fields(auto& /*self*/) { return std::tie(); }
  };
  struct Present {
    static auto fields(auto& /*self*/) { return std::tie(); }
  };
  // Why the sender has given up. It takes the place of a Join for neighbours that come later.
  struct Failed {
    static auto fields(auto& self) {
      return std::tie(self.cause, self.message, self.ranks, self.id);
    }
    Cause cause = Cause::system;
    std::string message;
    std::vector<std::int32_t> ranks;
    std::uint64_t id = 0;  // the same wherever this failure is passed on
  };
  using Body = std::variant<Join, Members, Expired, Present, Failed, Ping>;

  static auto fields(auto& self) {
    return std::tie(self.to_nonce, self.from_nonce, self.rank, self.body, self.global_rank,
                    self.list);
  }

  std::uint64_t to_nonce = 0;
  std::uint64_t from_nonce = 0;
  std::int32_t rank = 0;  // the sender's
  Body body;
  std::int32_t global_rank = 0;  // the sender's
  MemberList list{};
};

// The error of a rank to which the system has refused what it needs in order to join a group.
Error cannot_join(int global_rank, const std::string& host_and_pid, const std::string& group,
                  const std::string& reason);

// Further lines for a message, which show two ranks' lists.
std::string both_lists(int rank, const MemberList& own, int other_rank, const MemberList& theirs);
// The error for a message that has another list than the one given by global rank `rank`.
Error lists_differ(const std::string& group, int rank, const MemberList& own,
                   const RendezvousMessage& message);

class Rendezvous;

// Hands the connections' events to the rendezvous that they concern.
class JoinDispatcher final : public Connections::Client {
 public:
  JoinDispatcher(Engine& engine, Connections& connections, const Settings& settings);

  void on_message(ProcessId from, std::string_view bytes) override;
  void on_connected(ProcessId peer) override;
  void on_lost(ProcessId peer) override;
  [[nodiscard]] const ProcessInfo* find_process(ProcessId id) const override;

 private:
  friend class Rendezvous;

  // A meeting that happens only once, and has ended.
  struct Ended {
    RendezvousMessage answer;  // a Failed or a Present, whose `to_nonce` is this member's alias
    std::string name;
  };

  void answer_for_ended(ProcessId from, const RendezvousMessage& ping);
  // Fails the join of a process that has listed this one, which has `own` for its list.
  void turn_away(ProcessId from, const RendezvousMessage& message, const std::string& group,
                 int rank, const MemberList& own);

  Engine& engine_;
  Connections& connections_;
  const Settings& settings_;
  std::map<std::uint64_t, Rendezvous*> joining_;  // by nonce, and by alias
  std::deque<Ended> ended_;                       // the latest, newest first
};

// Each member writes the key of its global rank and reads those of the ranks 2^k away on either
// side. Any key may be left from an earlier attempt, so an edge counts only once a Join has come
// over it. When all of a member's edges count, every MemberInfo is gathered over them in
// log2(size) rounds.
class Rendezvous {
 public:
  // `roster` has this member's MemberInfo, and receives the others. Every function needs the
  // engine's lock.
  Rendezvous(JoinDispatcher& dispatcher, Roster& roster, void (*check_interrupt)());
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;
  ~Rendezvous();

  // Returns when the roster is complete. The lock is released while waiting.
  void join(Store& store);
  // Joins with no store, when each member's ProcessInfo is known. The nonces in `known` are
  // aliases, the same in every attempt, at which the members are asked for their real nonces.
  void join(std::span<const MemberInfo> known);
  // The same, for aliases that are never used again. So a member that comes after a failure, or
  // with another list, can be told.
  void join_once(std::span<const MemberInfo> known);

  // The watch, which enforces timeouts, uses the remaining functions.

  // Makes join() throw `error`, here and on the members that are still joining.
  void abandon(const Error& error, std::uint64_t id = random_word());
  // Starts the failure for a timeout. The neighbours of a missing rank name it, and tell the rest.
  void expire();
  // Fails the join if a known member's sockets refuse connections, since that member has died.
  void check_refusals();
  // The members that this one waits for directly.
  [[nodiscard]] std::vector<int> awaited() const;
  // Further lines for a message, if a missing member has given another list of members; else empty.
  [[nodiscard]] std::string describe_other_list() const;
  // Empty if the members join through a store.
  [[nodiscard]] std::span<const MemberInfo> known() const { return known_; }
  [[nodiscard]] bool happens_once() const { return happens_once_; }
  [[nodiscard]] const std::optional<Error>& error() const { return error_; }
  // What the other members are told if this one's wait is interrupted.
  [[nodiscard]] Error interruption() const;

 private:
  friend class JoinDispatcher;

  // This member's state for one neighbour.
  struct Edge {
    [[nodiscard]] bool is_settled() const { return confirmed || knows_of_failure; }
    void back_off();

    std::optional<MemberInfo> claimed;  // as last read from the store
    std::int32_t claimed_size = 0;
    std::optional<MemberList> claimed_list;
    std::string shortage;  // the neighbour's own shortage, if that is why it cannot reach us
    Instant next_try{};
    Duration pause = 200ms;
    std::uint64_t announced_to = 0;  // the nonce to which announce() last sent
    bool has_only_alias = false;
    bool cannot_reach_us = false;
    bool confirmed = false;
    bool knows_of_failure = false;
    bool lost = false;
    bool present = false;
  };

  void meet_at_aliases(std::span<const MemberInfo> known);
  void remember_end();
  void run(Store* store);
  void check_interrupt();
  void publish(Store& store);
  void read_keys(Store& store);
  bool read_key(Store& store, int rank, std::chrono::milliseconds patience);
  // Sends the neighbour a Join, a Ping or a Failed, whichever is due, or dials it first.
  void announce(Edge& edge);
  bool send(ProcessId to, std::uint64_t nonce, RendezvousMessage::Body body);
  bool send(const MemberInfo& to, RendezvousMessage::Body body) {
    return send(to.process.id, to.nonce, std::move(body));
  }
  void receive(ProcessId from, RendezvousMessage message);
  [[nodiscard]] bool is_news(std::uint64_t failure_id) const;
  void receive_other_list(ProcessId from, const RendezvousMessage& message);
  void gather();
  void examine(int rank, Edge& edge);
  void warn_if_due();
  void check_time();
  void check_shortage(Store* store);
  [[nodiscard]] RendezvousMessage::Failed failed_message(const Error& error) const;
  [[nodiscard]] const MemberInfo& own() const { return roster_[roster_.rank]; }
  [[nodiscard]] std::vector<int> unconfirmed() const;
  [[nodiscard]] std::string explain(int missing) const;
  void fail(Cause cause, const std::vector<int>& ranks, const std::string& what);

  JoinDispatcher& dispatcher_;
  Connections& connections_;
  Roster& roster_;
  void (*check_interrupt_)();
  MemberList list_;
  std::span<const MemberInfo> known_;
  bool happens_once_ = false;
  std::map<int, Edge> edges_;
  std::vector<std::uint64_t> unreached_;           // nonces, as last published
  std::map<int, std::vector<MemberInfo>> rounds_;  // received, by the sender's distance
  int gathered_ = 1;                               // members known, counting back from this rank
  int sent_up_to_ = 0;
  Instant began_ = Clock::now();
  Duration next_warning_;
  std::string shortage_;                // set if this member gave up for lack of resources
  std::optional<Instant> short_since_;  // when this process first ran short of resources
  std::optional<Instant> expired_at_;
  std::optional<Instant> pinged_at_;
  std::optional<Error> error_;
  std::uint64_t error_id_ = 0;
  Instant linger_until_{};
  Condition changed_;
};

}  // namespace sennit
