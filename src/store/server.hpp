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
#include "store/address.hpp"
#include "store/connection.hpp"
#include "store/options.hpp"
#include "store/protocol.hpp"

namespace sennit::store {

// One thread serves every client and blocks on none, so a slow or foreign client delays no other.
class Server final : public Store {
 public:
  static constexpr std::size_t kCapacity = 64 << 20;  // of all keys and values, in bytes
  // Room for this many clients beyond the ranks, and for as many again that have not yet
  // authenticated.
  static constexpr std::size_t kSpareClients = 64;

  Server(const StoreAddress& address, StoreOptions options);
  ~Server() override;

  void set(const std::string& key, const std::string& value) override;
  std::optional<std::string> get(const std::string& key,
                                 std::chrono::milliseconds patience) override;
  // Returns a line for an error, after a newline, if a client has had a wrong secret.
  std::string describe_refusal();

 private:
  // One client's connection.
  struct Session {
    Connection connection;
    std::uint64_t nonce = 0;
    Instant deadline;  // for its ClientProof, or for the key that it awaits
    bool is_authenticated = false;
    std::optional<std::string> awaited_key{};
  };

  void serve();
  void accept_clients();
  void drop_oldest_unauthenticated();
  void serve_session(Session& session);
  void authenticate(Session& session);
  void warn_of_refusal(const char* variable);
  void answer(Session& session, const Request& request);
  void answer_if_due(Session& session);
  [[nodiscard]] std::size_t count_sessions(bool authenticated) const;
  [[nodiscard]] bool try_set(const std::string& key, const std::string& value);
  void wake() const;

  const StoreOptions options_;
  const Descriptor wakeup_;

  // Only the serving thread uses these two.
  Descriptor listener_;
  std::list<Session> sessions_;  // oldest first

  std::mutex mutex_;  // guards the rest; the serving thread holds it except while it sleeps
  std::condition_variable changed_;
  std::map<std::string, std::string> entries_;
  std::size_t used_ = 0;
  std::exception_ptr failure_;  // what ended the serving thread
  bool stopping_ = false;
  std::string refusal_;  // about the first client that had a wrong secret

  std::thread thread_;
};

}  // namespace sennit::store
