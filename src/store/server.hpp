// The store that rank 0 keeps, and serves to the other ranks while they join.
#pragma once

#include <condition_variable>
#include <exception>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "sennit/store.hpp"
#include "store/connection.hpp"
#include "store/meeting.hpp"
#include "store/place.hpp"
#include "store/protocol.hpp"

namespace sennit::store {

// One thread serves everyone and never waits for anyone, so a stranger holds nobody up.
class Server final : public Store {
 public:
  static constexpr std::size_t kCapacity = 64 << 20;  // of all keys and values, in bytes
  // Room for this many clients beyond the ranks, and for as many again that have not yet said
  // hello.
  static constexpr std::size_t kSpareClients = 64;

  Server(const Place& place, Meeting meeting);
  ~Server() override;

  void set(const std::string& key, const std::string& value) override;
  std::optional<std::string> get(const std::string& key,
                                 std::chrono::milliseconds patience) override;

 private:
  struct Visitor {
    Connection connection;
    std::uint64_t nonce = 0;
    Instant deadline;  // for its hello, or for the key that it awaits
    bool is_admitted = false;
    std::optional<std::string> awaited_key{};
  };

  void serve();
  void accept_visitors();
  void drop_oldest_stranger();
  void attend(Visitor& visitor);
  void admit(Visitor& visitor);
  void answer(Visitor& visitor, const Request& request);
  void answer_if_due(Visitor& visitor);
  [[nodiscard]] std::size_t count_visitors(bool admitted) const;
  [[nodiscard]] bool try_set(const std::string& key, const std::string& value);
  void wake() const;

  const Meeting meeting_;
  const Descriptor wakeup_;

  // The serving thread's own.
  Descriptor listener_;
  std::list<Visitor> visitors_;  // oldest first

  std::mutex mutex_;  // guards the rest; the serving thread holds it except while it sleeps
  std::condition_variable changed_;
  std::map<std::string, std::string> entries_;
  std::size_t used_ = 0;
  std::exception_ptr failure_;  // what ended the serving thread
  bool stopping_ = false;

  bool has_refused_ = false;  // only the thread uses it
  std::thread thread_;
};

}  // namespace sennit::store
