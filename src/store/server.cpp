#include "store/server.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <vector>

#include "base/hash.hpp"
#include "runtime/thread.hpp"

namespace sennit::store {
namespace {

constexpr Duration kProofPatience = 10s;
// The bytes charged for an entry beyond its own, which bounds the number of tiny entries.
constexpr std::size_t kEntryOverhead = 128;

}  // namespace

Server::Server(const StoreAddress& address, StoreOptions options)
    : options_(std::move(options)),
      wakeup_(Descriptor::open("open an eventfd",
                               [] { return eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC); })),
      listener_(listen_at(address, options_)) {
  thread_ = start_thread("sennit-store", [this] {
    try {
      serve();
    } catch (const std::exception&) {
      const std::scoped_lock lock(mutex_);
      failure_ = std::current_exception();
      changed_.notify_all();
    }
  });
}

Server::~Server() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake();
  thread_.join();
  listener_.close();  // before the sessions, so that no disconnected client can connect again
}

void Server::set(const std::string& key, const std::string& value) {
  check_entry(key, value);
  const std::scoped_lock lock(mutex_);
  if (!try_set(key, value)) throw_full();
  wake();
}

std::optional<std::string> Server::get(const std::string& key, std::chrono::milliseconds patience) {
  check_entry(key);
  const Instant deadline = Clock::now() + bounded(patience);
  while (true) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait_until(lock, std::min(deadline, Clock::now() + kWaitSlice),
                          [&] { return failure_ || entries_.contains(key); });
      if (failure_) std::rethrow_exception(failure_);
      if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
    }
    if (Clock::now() >= deadline) return std::nullopt;
    options_.check_interrupt();
  }
}

bool Server::try_set(const std::string& key, const std::string& value) {
  const auto old = entries_.find(key);
  const std::size_t used =
      value.size() +
      (old == entries_.end() ? used_ + kEntryOverhead + key.size() : used_ - old->second.size());
  if (used > kCapacity) return false;
  used_ = used;
  entries_.insert_or_assign(key, std::string(value));
  changed_.notify_all();
  return true;
}

void Server::wake() const { eventfd_write(wakeup_.get(), 1); }

void Server::serve() {
  std::vector<pollfd> interests;
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    interests.assign({{wakeup_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}});
    Instant deadline = Clock::now() + kForever;
    for (const Session& session : sessions_) {
      interests.push_back(session.connection.interest());
      if (!session.is_authenticated || session.awaited_key)
        deadline = std::min(deadline, session.deadline);
    }
    lock.unlock();
    wait_for_any(interests, deadline - Clock::now());
    lock.lock();

    eventfd_t ignored = 0;
    eventfd_read(wakeup_.get(), &ignored);
    auto interest = interests.begin() + 2;
    for (Session& session : sessions_) {
      if ((interest++)->revents != 0) serve_session(session);
    }
    for (Session& session : sessions_) answer_if_due(session);
    if (interests[1].revents != 0) accept_clients();
    sessions_.remove_if([](const Session& session) { return !session.connection.is_open(); });
  }
}

void Server::accept_clients() {
  // Accepts a few at a time, so that earlier clients can authenticate before a flood evicts them.
  for (std::size_t i = 0; listener_ && i < kSpareClients / 4; ++i) {
    Descriptor socket = try_accept(listener_);
    if (!socket) {
      if (errno != EMFILE && errno != ENFILE) return;
      if (count_sessions(false) == 0) throw_system_error("accept a rank's connection to the store");
      drop_oldest_unauthenticated();
      return;
    }
    Connection connection(std::move(socket));
    if (connection.is_other_local_user()) continue;
    if (count_sessions(false) >= options_.ranks + kSpareClients) drop_oldest_unauthenticated();
    Session& session = sessions_.emplace_back(
        Session{std::move(connection), random_word(), Clock::now() + kProofPatience});
    // A new socket has room for all of this.
    session.connection.send(Challenge{.magic = options_.tls != nullptr ? kTlsMagic : kMagic,
                                      .name_hash = mix(0, options_.name),
                                      .nonce = session.nonce});
    if (options_.tls != nullptr) session.connection.start_tls(*options_.tls, TlsRole::server);
  }
}

std::size_t Server::count_sessions(bool authenticated) const {
  return static_cast<std::size_t>(
      std::ranges::count(sessions_, authenticated, &Session::is_authenticated));
}

void Server::drop_oldest_unauthenticated() {
  sessions_.erase(std::ranges::find(sessions_, false, &Session::is_authenticated));
}

void Server::serve_session(Session& session) {
  if (session.connection.is_sending()) {
    session.connection.flush();
  } else if (!session.is_authenticated) {
    authenticate(session);
  } else if (const auto request = session.connection.receive<Request>(kLongestMessage)) {
    answer(session, *request);
  }
}

void Server::authenticate(Session& session) {
  const auto client = session.connection.receive<ClientProof>(kLongestHandshake);
  if (session.connection.why_closed() == Connection::kOtherKey) warn_of_refusal("SENNIT_SECRET");
  if (!client) return;
  if (client->magic == kTlsMagic) warn_of_refusal("SENNIT_SECRET");
  const auto proof = [&](Prover prover) {
    return proof_of(options_.secret, prover, session.nonce, client->nonce);
  };
  if (client->magic != kMagic || !listener_ ||
      count_sessions(true) >= options_.ranks + kSpareClients) {
    session.connection.close("it is not wanted");
  } else if (client->proof != proof(Prover::client)) {
    session.connection.send(ServerProof{});
    session.connection.close("it does not know the secret");
    warn_of_refusal("SENNIT_STORE_SECRET");
  } else {
    session.connection.send(ServerProof{proof(Prover::server)});
    session.is_authenticated = true;
  }
}

void Server::warn_of_refusal(const char* variable) {
  if (!refusal_.empty()) return;
  refusal_ = concat("process was not let into the group: its ", variable, " differs.");
  options_.log.warn("a ", refusal_);
}

std::string Server::describe_refusal() {
  const std::scoped_lock lock(mutex_);
  return refusal_.empty() ? "" : "\nA " + refusal_;
}

void Server::answer(Session& session, const Request& request) {
  if (session.awaited_key || request.key.size() > kLongestKey ||
      request.value.size() > kLongestValue) {
    session.connection.close("it broke the protocol");
    return;
  }
  switch (request.kind) {
    case Request::Kind::set:
      session.connection.send(Reply{.is_full = !try_set(request.key, request.value)});
      break;
    case Request::Kind::get:
      session.awaited_key = request.key;
      session.deadline = Clock::now() + std::chrono::milliseconds(request.patience_ms);
      break;
    case Request::Kind::stop_accepting:
      listener_.close();
      session.connection.send(Reply{});
      break;
  }
}

void Server::answer_if_due(Session& session) {
  const bool is_late = Clock::now() >= session.deadline;
  if (!session.is_authenticated && is_late) session.connection.close("it never said hello");
  if (!session.awaited_key) return;
  const auto found = entries_.find(*session.awaited_key);
  if (found == entries_.end() && !is_late) return;
  session.connection.send(found == entries_.end() ? Reply{} : Reply{.value = found->second});
  session.awaited_key.reset();
}

}  // namespace sennit::store
