// The store of every rank but 0: a connection to rank 0's server.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sennit/store.hpp"
#include "store/address.hpp"
#include "store/connection.hpp"
#include "store/options.hpp"
#include "store/protocol.hpp"

namespace sennit::store {

// If the server goes away, the client connects to the next one at the same address, and sets its
// own keys again there.
class Client final : public Store {
 public:
  // Waits for the server to appear, for at most `options.timeout`.
  Client(const StoreAddress& address, StoreOptions options);

  void set(const std::string& key, const std::string& value) override;
  std::optional<std::string> get(const std::string& key,
                                 std::chrono::milliseconds patience) override;

  // Tells the server that every rank has joined, so it can stop listening. The next group that
  // this process makes at the same address then cannot mistake that server for its own.
  void stop_accepting();

 private:
  // All endpoints are tried at once, so that a silent one delays no other.
  struct Attempt {
    SocketAddress endpoint;
    Connection connection{};
    Instant next_dial{};  // when to dial again, after a failure or no answer
    Duration pause = 1ms;
    std::optional<std::uint64_t> expected_proof{};  // set once the ClientProof is sent
    std::string last_outcome = "no answer";
    int rejections = 0;  // of the TLS key
  };

  void connect_or_throw();
  bool connect(Instant deadline);
  bool advance(Attempt& attempt);
  bool authenticate(Attempt& attempt) const;
  bool set_own_keys();
  // Sends a request and waits for its reply. Returns nothing if the connection is lost.
  std::optional<Reply> ask(const Request& request);
  [[nodiscard]] std::string describe_attempts() const;

  StoreOptions options_;
  std::vector<Attempt> attempts_;
  Connection server_;
  std::map<std::string, std::string> own_entries_;
};

}  // namespace sennit::store
