// How the members of a group agree on who is left, while more of them may die.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "connect/rendezvous.hpp"

namespace sennit {

// A member's whole state, so that no message depends on an earlier one.
struct SurvivorMessage {
  static auto fields(auto& self) {
    return std::tie(self.id, self.excluded, self.is_decided, self.reach, self.wants_reply,
                    self.failed_tries, self.has_expired, self.failure);
  }

  std::uint64_t id = 0;                // of the agreement
  std::vector<std::int32_t> excluded;  // ranks of the group, in order
  bool is_decided = false;
  // How many survivors, counting back from the sender, it knows to have had this very list.
  std::int32_t reach = 0;
  bool wants_reply = false;
  // The next two fields concern only the try that follows this many failed ones.
  std::uint32_t failed_tries = 0;
  bool has_expired = false;
  std::optional<RendezvousMessage::Failed> failure{};
};

class SurvivorAgreement;

// Hands the connections' events to the agreements under way, and answers for those that have ended.
class AgreementDispatcher final : public Connections::Client {
 public:
  AgreementDispatcher(Engine& engine, Connections& connections, const Settings& settings);

  void on_message(ProcessId from, std::string_view bytes) override;
  void on_connected(ProcessId peer) override;
  void on_lost(ProcessId peer) override;
  [[nodiscard]] const ProcessInfo* find_process(ProcessId id) const override;

 private:
  friend class SurvivorAgreement;

  struct Ended {
    SurvivorMessage state;
    bool was_left_out = false;  // so that it will not try again
  };

  // Returns how the last try at an agreement ended, or null.
  [[nodiscard]] const Ended* last_try(std::uint64_t id) const;

  Engine& engine_;
  Connections& connections_;
  const Settings& settings_;
  std::map<std::uint64_t, SurvivorAgreement*> agreeing_;
  std::deque<Ended> ended_;  // newest first
};

// Each member has a list of excluded ranks, which only grows: by ranks that it finds dead, and by
// its neighbours' lists. The ranks that a list leaves run a dissemination barrier, and start again
// whenever it grows. A member that passes the barrier decides on its list, and tells every member
// that it is connected to, which decide the same and pass that on.
//
// Two members that are in each other's results have the same result. A barrier needs every rank
// that its list leaves, and a member that has decided enters no other. So if a member has decided
// on a short list, no longer one that leaves it in can be passed. A decision is never taken from an
// excluded rank, since the barrier without that rank may have been passed already.
//
// Each list costs a member two or three messages to each of its 2 log2(size) neighbours.
class SurvivorAgreement {
 public:
  // All members give the same `id`. A try that has thrown may be followed by another with that id,
  // which goes on from its list. Every function needs the engine's lock.
  SurvivorAgreement(AgreementDispatcher& dispatcher, const Roster& roster, std::uint64_t id);
  SurvivorAgreement(const SurvivorAgreement&) = delete;
  SurvivorAgreement& operator=(const SurvivorAgreement&) = delete;
  ~SurvivorAgreement();

  // Returns the survivors in order. The lock is released while waiting.
  std::vector<int> reach(std::span<const int> excluded, Duration timeout,
                         void (*check_interrupt)());

 private:
  friend class AgreementDispatcher;

  // This member's state for one neighbour among the survivors.
  struct Edge {
    int ahead = 0;  // its distance, if that is a power of two
    int told = 0;   // the reach that it was last sent, or zero if it is owed a message
    bool has_answered = false;
  };

  [[nodiscard]] bool is_excluded(int rank) const;
  [[nodiscard]] std::vector<int> survivors() const;
  void exclude(std::span<const int> ranks);
  void restart();
  void receive(ProcessId from, const SurvivorMessage& message);
  void advance();
  void announce();
  bool send(int rank, bool wants_reply);
  void decide();
  void tell_all();

  void exclude_the_dead();
  [[nodiscard]] bool is_dead(int rank);
  void check_time(Duration timeout);
  void warn_if_due();
  [[nodiscard]] std::string time_spent() const;
  void expire();
  void fail(const Error& error);

  AgreementDispatcher& dispatcher_;
  Connections& connections_;
  const Roster& roster_;
  SurvivorMessage state_;
  std::vector<int> behind_;  // the survivors 1, 2, 4 and so on places behind this one
  std::map<int, int> reaches_;
  std::map<int, Edge> edges_;
  int size_ = 0;  // the number of survivors
  std::set<int> were_connected_;
  std::map<int, Instant> unconnected_since_;
  Instant began_{};
  Instant next_repeat_{};
  Duration next_warning_{};
  bool has_asked_ = false;  // whether the next rank is there, for that warning
  std::optional<Instant> expired_at_;
  std::optional<Error> error_;
  Condition changed_;
};

}  // namespace sennit
