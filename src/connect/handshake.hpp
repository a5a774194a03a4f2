// The handshake on a new socket, by which each end identifies the other and tests the path.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "connect/hello.hpp"
#include "connect/process_info.hpp"
#include "links/network/socket_connection.hpp"
#include "links/shm/shm_link.hpp"

namespace sennit {

// With SENNIT_SECRET, a TCP socket starts TLS first. Then the two ends take turns:
//
//   dialler                      acceptor
//   Hello                  ->
//                          <-    Hello, proof
//   proof, test pattern    ->
//                          <-    test pattern
//
// For a data link over a Unix socket, each pattern carries the descriptors of the sender's shared
// memory. Both ends may dial at once, by several addresses, so the end with the lower identity
// decides which connections stay. The other sends its Terms on each that it has checked, and the
// decider either answers with its own or closes the socket.
class Handshake {
 public:
  enum class State : std::uint8_t {
    under_way,
    awaiting_decision,  // this end decides: call keep(), or destroy it
    kept,
    failed,
  };

  struct Self {
    const ProcessInfo& process;
    const Descriptor& arena;
    const Descriptor& doorbell;
    std::string_view secret;
    const TlsContext* tls;  // null if there is no secret
    std::function<Terms(ProcessId, Purpose)> terms;
  };

  // For a socket that was accepted.
  Handshake(Self self, Descriptor socket, bool is_local);
  // For a socket that is connecting to `peer`.
  Handshake(Self self, Descriptor socket, bool is_local, const ProcessInfo& peer, Purpose purpose);

  Handshake(Handshake&&) = default;
  Handshake& operator=(Handshake&&) = delete;
  // A socket that the other end may be using is reset, since closing it would look like a death.
  ~Handshake() {
    if (stream.socket() && may_be_in_use()) stream.reset_on_close();
  }

  // Reads and writes as much of the handshake as it can without blocking.
  State advance();
  State keep(const Terms& own);
  State fail(const std::exception& error);

  [[nodiscard]] bool needs_room() const { return stream.needs_room(!output_.empty()); }
  // Whether the socket connected, whether the right process then answered on it, and whether its
  // test pattern came through.
  [[nodiscard]] bool has_connected() const { return is_local || path.remote != Ip{}; }
  [[nodiscard]] bool is_identified() const { return awaited_ >= Awaited::pattern; }
  [[nodiscard]] bool is_verified() const { return awaited_ == Awaited::terms; }
  // Once this end has sent its Terms, the other may start to use the socket.
  [[nodiscard]] bool may_be_in_use() const { return is_verified() && !decides(); }
  [[nodiscard]] bool decides() const { return self_.process.id < peer; }
  // It is the same at both ends.
  [[nodiscard]] std::uint64_t connection_id() const { return (dialled ? own_ : theirs_).nonce; }

  Stream stream;
  bool is_local;
  bool dialled;
  ProcessId peer = 0;  // zero until an accepted socket's proof has been checked
  Purpose purpose = Purpose::watch;
  std::optional<OwnRing> own_ring;
  std::optional<PeerMemory> peer_memory;
  network::Path path;  // set once the socket has connected
  // The other end's, once a decision is awaited. Once it is made, `session` is the decider's.
  Terms terms;

  // These are set when the state is `failed`.
  std::string problem;
  bool was_refused = false;         // nothing listens at the peer's address
  bool was_own_fault = false;       // the system refused this process something
  bool secret_differs = false;      // it seems so, though an altered byte looks the same
  std::uint32_t other_version = 0;  // the peer's protocol version, if it differs

 private:
  enum class Awaited : std::uint8_t { first_byte, hello, proof, pattern, terms };

  [[nodiscard]] bool shares_memory() const { return is_local && purpose == Purpose::data; }
  void write();
  std::optional<std::string> read(std::size_t size);
  bool take_first_byte();
  void take_hello(const Hello& hello);
  void take_proof(std::string_view proof);
  void take_pattern(std::string_view pattern);
  void queue_pattern();
  [[noreturn]] void fail_on_version();
  [[noreturn]] void fail_on_secret();
  [[noreturn]] void fail_on_errno(int error);

  Self self_;
  Token token_;  // the acceptor's
  Hello own_;
  Hello theirs_;
  Awaited awaited_;
  std::string input_;
  std::string output_;
  bool descriptors_due_ = false;
  std::vector<Descriptor> descriptors_;
};

}  // namespace sennit
