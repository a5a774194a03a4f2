#include "store/client.hpp"

#include <algorithm>

#include "base/hash.hpp"

namespace sennit::store {
namespace {

constexpr Duration kHandshakePatience = 10s;
constexpr Duration kLongestPause = 250ms;

constexpr int kMostRejections = 3;

using Kind = Request::Kind;

[[noreturn]] void refuse_secret(const SocketAddress& endpoint, const char* variable) {
  refuse("the store at ", endpoint.text(), " has a different secret. Give ", variable,
         " the same value on every rank.");
}

}  // namespace

Client::Client(const StoreAddress& address, StoreOptions options) : options_(std::move(options)) {
  for (const SocketAddress& endpoint : endpoints_of(address, options_))
    attempts_.push_back({endpoint});
  connect_or_throw();
}

void Client::set(const std::string& key, const std::string& value) {
  check_entry(key, value);
  const std::optional<Reply> reply = ask({Kind::set, key, value});
  own_entries_[key] = value;
  if (!reply) connect_or_throw();
}

std::optional<std::string> Client::get(const std::string& key, std::chrono::milliseconds patience) {
  check_entry(key);
  const Instant deadline = Clock::now() + bounded(patience);
  do {
    if (!server_.is_open() && !connect(deadline)) break;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(
        std::clamp<Duration>(deadline - Clock::now(), 0s, 1h));
    std::optional<Reply> reply = ask(
        {.kind = Kind::get, .key = key, .patience_ms = static_cast<std::uint32_t>(left.count())});
    if (reply && reply->value) return std::move(reply->value);
  } while (Clock::now() < deadline);
  return std::nullopt;
}

void Client::stop_accepting() { ask({Kind::stop_accepting}); }

void Client::connect_or_throw() {
  const Instant start = Clock::now();
  for (Duration wait = options_.warn_after; wait < options_.timeout; wait *= 2) {
    if (connect(start + wait)) return;
    options_.log.warn("still waiting for rank 0 after ", seconds_text(wait),
                      ". Tried:", describe_attempts());
  }
  if (connect(start + options_.timeout)) return;
  throw Error(Cause::unreachable,
              concat("rank 0 was not reached within ", seconds_text(options_.timeout),
                     ". Tried:", describe_attempts(),
                     "\nCheck that rank 0 has started, that every rank has the same address and "
                     "group name, and that no firewall is in the way."),
              {0});
}

bool Client::connect(Instant deadline) {
  while (true) {
    Instant wake = std::min(deadline, Clock::now() + kWaitSlice);
    std::vector<pollfd> interests;
    for (Attempt& attempt : attempts_) {
      if (advance(attempt) && set_own_keys()) return true;
      interests.push_back(attempt.connection.interest());
      wake = std::min(wake, attempt.next_dial);
    }
    if (Clock::now() >= deadline) return false;
    options_.check_interrupt();
    wait_for_any(interests, wake - Clock::now());
  }
}

// Returns whether the attempt has become the connection to the server.
bool Client::advance(Attempt& attempt) {
  if (Clock::now() >= attempt.next_dial) {
    attempt.connection = Connection::dial(attempt.endpoint);
    attempt.expected_proof.reset();
    attempt.next_dial = Clock::now() + kHandshakePatience;
  } else if (!attempt.connection.is_open()) {
    return false;
  }
  if (authenticate(attempt)) {
    server_ = std::move(attempt.connection);
    for (Attempt& other : attempts_) {
      other.connection = {};
      other.next_dial = Clock::now() + other.pause;
    }
    return true;
  }
  if (!attempt.connection.is_open()) {
    attempt.last_outcome = attempt.connection.why_closed();
    attempt.next_dial = Clock::now() + attempt.pause;
    attempt.pause = std::min(attempt.pause * 3 / 2, kLongestPause);
  }
  return false;
}

bool Client::authenticate(Attempt& attempt) const {
  Connection& connection = attempt.connection;
  connection.flush();
  if (!attempt.expected_proof) {
    const auto challenge = connection.receive<Challenge>(kLongestHandshake);
    if (!challenge) return false;
    if (challenge->magic != kMagic && challenge->magic != kTlsMagic) {
      connection.close(Connection::kForeign);
    } else if (challenge->name_hash != mix(0, options_.name) || connection.is_other_local_user()) {
      connection.close("another job or group is meeting there");
    } else if ((challenge->magic == kTlsMagic) != (options_.tls != nullptr)) {
      connection.send(ClientProof{.magic = kTlsMagic});  // so that rank 0 can say why too
      refuse("the store at ", attempt.endpoint.text(), " has ",
             options_.tls != nullptr ? "no secret, and this rank has one"
                                     : "a secret, and this rank has none",
             ". Give SENNIT_SECRET the same value on every rank.");
    } else {
      if (options_.tls != nullptr) connection.start_tls(*options_.tls, TlsRole::client);
      const std::uint64_t nonce = random_word();
      connection.send(
          ClientProof{.nonce = nonce,
                      .proof = proof_of(options_.secret, Prover::client, challenge->nonce, nonce)});
      attempt.expected_proof = proof_of(options_.secret, Prover::server, challenge->nonce, nonce);
    }
  }
  const auto server = connection.receive<ServerProof>(kLongestHandshake);
  connection.flush();  // reading may have ended the TLS handshake, for which the proof waits
  // An altered byte also fails a TLS handshake, so one failure proves nothing.
  if (connection.why_closed() == Connection::kOtherKey && ++attempt.rejections >= kMostRejections) {
    refuse_secret(attempt.endpoint, "SENNIT_SECRET");
  }
  if (server && server->proof != attempt.expected_proof) {
    refuse_secret(attempt.endpoint, "SENNIT_STORE_SECRET");
  }
  return server.has_value();
}

bool Client::set_own_keys() {
  return std::ranges::all_of(own_entries_, [this](const auto& entry) {
    return ask({Kind::set, entry.first, entry.second}).has_value();
  });
}

std::optional<Reply> Client::ask(const Request& request) {
  // The connection is moved out of `server_`, so that an exception closes it. Otherwise the next
  // request would read this one's reply.
  Connection connection = std::exchange(server_, {});
  const Instant deadline =
      Clock::now() + std::chrono::milliseconds(request.patience_ms) + options_.timeout;
  connection.send(request);
  while (connection.is_open()) {
    pollfd interest = connection.interest();
    wait_for_any({&interest, 1}, kWaitSlice);
    connection.flush();
    if (std::optional<Reply> reply = connection.receive<Reply>(kLongestMessage)) {
      server_ = std::move(connection);
      if (reply->is_full) throw_full();
      return reply;
    }
    if (Clock::now() >= deadline) {
      throw Error(Cause::frozen,
                  concat("rank 0's store has not answered for ", seconds_text(options_.timeout),
                         ". Check whether that process is stopped."),
                  {0});
    }
    options_.check_interrupt();
  }
  return std::nullopt;
}

std::string Client::describe_attempts() const {
  std::string text;
  for (const Attempt& attempt : attempts_)
    text += concat("\n  ", attempt.endpoint.text(), ": ", attempt.last_outcome);
  return text;
}

}  // namespace sennit::store
