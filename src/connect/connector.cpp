#include "connect/connector.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>

#include "base/limits.hpp"

namespace sennit {
namespace {

// How long an address has to connect before the next best is tried beside it. One that has
// connected, or that the user named, gets longer, so that a busy peer keeps its best route.
constexpr Duration kHeadStart = 100ms;
constexpr Duration kLongHeadStart = 1500ms;

// Calls may be waiting for a connection that is being mended, and its addresses have worked.
constexpr Duration kMendingHeadStart = 25ms;

// The time allowed for a round of attempts, and for an accepted socket's handshake. A round that
// mends a connection gets as long as the outage has lasted, between the two limits.
constexpr Duration kHandshakeTime = 10s;
constexpr Duration kLeastMendingTime = 3s;
// A handshake that breaks off may have met a passing fault, and is tried this often in a round.
constexpr int kTriesPerAttempt = 4;
constexpr Duration kRetryPause = 5ms;
constexpr std::ptrdiff_t kMostUnidentified = 256;

constexpr Duration kSweepPeriod = 1s;
constexpr Duration kFailureMemory = 60s;
// Refusals further apart than this are unrelated, since a peer that needs a link dials more often.
constexpr Duration kRefusalMemory = 5s;

}  // namespace

struct Connector::Dial {
  Dial(Connector& owner, const ProcessInfo& peer, Purpose purpose, std::vector<Attempt> attempts)
      : peer(peer),
        key(peer.id, purpose),
        attempts(std::move(attempts)),
        timer(owner.loop_, [&owner, this] { owner.continue_dial(*this); }) {}

  ProcessInfo peer;
  Key key;
  std::vector<Attempt> attempts;
  Instant began = Clock::now();
  Instant last_start{};
  Duration patience = kHandshakeTime;
  bool is_mending = false;
  Timer timer;
};

// A socket in the middle of its handshake.
struct Connector::PendingSocket {
  PendingSocket(Connector& owner, Handshake started, Dial* dial, std::size_t attempt)
      : handshake(std::move(started)), dial(dial), attempt(attempt) {
    subscription.emplace(owner.loop_, handshake.stream.socket(),
                         [&owner, this] { owner.advance(*this); });
    subscription->watch_for_room(handshake.dialled);
  }

  Handshake handshake;
  Dial* dial;  // null if it was accepted, or its round has ended
  std::size_t attempt;
  Instant began = Clock::now();
  std::optional<EventLoop::Subscription> subscription;
};

Connector::Connector(EventLoop& loop, Router& router, const Settings& settings,
                     const TlsContext* tls, ProcessInfo self)
    : loop_(loop),
      router_(router),
      settings_(settings),
      tls_(tls),
      self_(std::move(self)),
      sweep_timer_(loop, [this] { sweep(); }),
      healer_(loop, *this, router, settings) {
  if (router.arena().segment()) {
    local_listener_.emplace(loop, listen_on_abstract(self_.socket_name()), settings.log,
                            [this](Descriptor socket) { accept(std::move(socket), true); });
  }
  // A sandbox may forbid TCP, which the ranks of one host can do without.
  if (local_listener_ && !open_socket(AF_INET) && !is_shortage(errno) && !open_socket(AF_INET6)) {
    self_.addresses.clear();
  }
  // With nothing but loopback, one of its addresses is enough, and nothing else is listened on.
  if (!self_.addresses.empty() &&
      std::ranges::all_of(self_.addresses, &Ip::is_loopback, &Address::ip)) {
    self_.addresses.resize(1);
  }
  if (!self_.addresses.empty()) {
    Descriptor socket = listen_on_tcp(self_.addresses, settings);
    self_.port = SocketAddress::local_end(socket.get()).port();
    tcp_listener_.emplace(loop, std::move(socket), settings.log,
                          [this](Descriptor socket) { accept(std::move(socket), false); });
  }
}

Connector::~Connector() = default;

Handshake::Self Connector::own_side() const {
  return {self_,
          router_.arena().segment(),
          router_.engine().doorbell(),
          settings_.secret,
          tls_,
          [this](ProcessId peer, Purpose purpose) { return terms_for({peer, purpose}); }};
}

const DialFailure* Connector::failure(ProcessId peer, Purpose purpose) const {
  const auto entry = failures_.find({peer, purpose});
  if (entry == failures_.end()) return nullptr;
  const DialFailure& failure = entry->second.first;
  const network::Session* known = session({peer, purpose});
  const bool is_given_up = known == nullptr || (known->is_abandoned && purpose == Purpose::watch);
  return failure.is_local_error || is_given_up ? &failure : nullptr;
}

std::optional<DialFailure> Connector::failure_so_far(ProcessId peer, Purpose purpose,
                                                     Duration at_least) const {
  if (const DialFailure* known = failure(peer, purpose)) return *known;
  const auto entry = dials_.find({peer, purpose});
  if (entry == dials_.end()) return std::nullopt;
  const Dial& dial = *entry->second;
  if (dial.is_mending || Clock::now() - dial.began < at_least) return std::nullopt;
  return DialFailure::of(dial.peer, self_, dial.attempts);
}

std::optional<Connector::Round> Connector::round(Key key) const {
  if (const auto entry = dials_.find(key); entry != dials_.end()) {
    const Dial& dial = *entry->second;
    return Round{dial.attempts, std::max(dial.began, dial.last_start)};
  }
  const auto entry = failures_.find(key);
  if (entry == failures_.end()) return std::nullopt;
  return Round{entry->second.first.attempts, std::nullopt};
}

std::optional<std::string> Connector::why_not_accepting(Duration at_least) const {
  const Instant now = Clock::now();
  for (const std::optional<Listener>* listener : {&local_listener_, &tcp_listener_}) {
    const auto shortage = *listener ? (*listener)->shortage() : std::nullopt;
    if (shortage && now - shortage->since >= at_least) return errno_text(shortage->error);
  }
  const bool goes_on = refusals_ && now - refusals_->last < kRefusalMemory;
  if (goes_on && refusals_->last - refusals_->first >= at_least) return refusals_->problem;
  return std::nullopt;
}

void Connector::note_refusal(std::string problem) {
  const Instant now = Clock::now();
  const bool goes_on = refusals_ && now - refusals_->last < kRefusalMemory;
  refusals_ = {std::move(problem), goes_on ? refusals_->first : now, now};
}

void Connector::accept(Descriptor socket, bool is_local) {
  if (!is_local && settings_.interfaces_are_strict()) {
    const Ip own = SocketAddress::local_end(socket.get()).ip();
    if (std::ranges::count(self_.addresses, own, &Address::ip) == 0) return;
  }
  const auto is_unidentified = [](const PendingSocket& pending) {
    return pending.handshake.peer == 0;
  };
  if (std::ranges::count_if(pending_, is_unidentified) >= kMostUnidentified) {
    drop(*std::ranges::find_if(pending_, is_unidentified));
  }
  adopt({own_side(), std::move(socket), is_local}, nullptr, 0);
}

void Connector::adopt(Handshake handshake, Dial* dial, std::size_t attempt) {
  if (!handshake.is_local) {
    set_socket_option(handshake.stream.socket(), IPPROTO_TCP, TCP_NODELAY, 1);
  }
  pending_.emplace_back(*this, std::move(handshake), dial, attempt);
  sweep_timer_.fire_within(kSweepPeriod);
}

void Connector::drop(PendingSocket& pending) {
  pending_.remove_if([&pending](const PendingSocket& other) { return &other == &pending; });
}

void Connector::sweep() {
  const Instant now = Clock::now();
  pending_.remove_if([now](const PendingSocket& pending) {
    // A link of shared memory cannot be mended, so its socket stays however late the peer decides.
    const bool must_stay = pending.handshake.is_local && pending.handshake.may_be_in_use();
    return pending.dial == nullptr && !must_stay && now - pending.began > kHandshakeTime;
  });
  std::erase_if(failures_,
                [now](const auto& entry) { return now - entry.second.second > kFailureMemory; });
  if (!pending_.empty()) sweep_timer_.fire_within(kSweepPeriod);
  if (!failures_.empty()) sweep_timer_.fire_within(kFailureMemory);
}

void Connector::dial(const ProcessInfo& peer, Purpose purpose) {
  const Key key{peer.id, purpose};
  if (peer.id == self_.id || exists(key) || dials_.contains(key)) return;
  std::vector<Attempt> attempts = plan_attempts(peer, self_, settings_.interfaces_are_strict());
  const auto put_first = [&attempts](const auto& is_better) {
    std::ranges::stable_partition(attempts, [&](const Attempt& attempt) {
      return !attempt.route || is_better(attempt.route->to.ip);
    });
  };
  const network::Session* broken = session(key);
  if (broken == nullptr) {
    // The address of the control connection is known to work, so it is tried first.
    if (const ControlConnection* known = control(peer.id)) {
      put_first([working = known->path().remote](const Ip& ip) { return ip == working; });
    }
    return void(start_dial(peer, purpose, std::move(attempts)));
  }
  // A link that began over TCP cannot go on in shared memory.
  if (broken->current_path().is_tcp()) std::erase_if(attempts, std::mem_fn(&Attempt::is_local));
  put_first([broken](const Ip& ip) { return broken->has_used(ip); });
  if (const auto* failed = broken->last_failed(); failed != nullptr && failed->is_suspect()) {
    put_first([failed](const Ip& ip) { return ip != failed->path.remote; });
  }
  Dial& dial = start_dial(peer, purpose, std::move(attempts));
  dial.is_mending = true;
  dial.patience = std::clamp(healer_.time_broken(key), kLeastMendingTime, kHandshakeTime);
}

void Connector::dial_routes(const ProcessInfo& peer, Purpose purpose,
                            std::span<const Route> routes) {
  std::vector<Attempt> attempts;
  for (const Route& route : routes) attempts.push_back({route, route.obstacle});
  start_dial(peer, purpose, std::move(attempts)).patience = kLeastMendingTime;
}

// The attempts start on the loop's thread, so that no callback runs inside this call.
Connector::Dial& Connector::start_dial(const ProcessInfo& peer, Purpose purpose,
                                       std::vector<Attempt> attempts) {
  auto dial = std::make_unique<Dial>(*this, peer, purpose, std::move(attempts));
  dial->timer.fire_within(0s);
  return *(dials_[{peer.id, purpose}] = std::move(dial));
}

void Connector::continue_dial(Dial& dial) {
  const Instant now = Clock::now();
  Duration head_start = 0s;
  for (std::size_t index = 0; index < dial.attempts.size(); ++index) {
    Attempt& attempt = dial.attempts[index];
    if (!attempt.outcome.empty()) continue;
    if (!attempt.started) {
      if (const Duration wait = dial.last_start + head_start - now; wait > 0s) {
        return dial.timer.fire_within(wait);
      }
      start_attempt(dial, index);
      if (!attempt.outcome.empty()) continue;
      dial.last_start = now;
    }
    // A Unix socket either fails at once or has reached the process, however slow that is.
    if (!attempt.route) return;
    const bool was_named = !settings_.interfaces.empty() && attempt.route->to.preferred &&
                           !settings_.interfaces_are_strict();
    const Duration usual = dial.is_mending ? kMendingHeadStart
                           : was_named     ? kLongHeadStart
                                           : kHeadStart;
    head_start = std::max(head_start, attempt.connected ? kLongHeadStart : usual);
  }
  const Duration left = dial.began + dial.patience - now;
  if (head_start > 0s && left > 0s) return dial.timer.fire_within(left);
  DialFailure failure = DialFailure::of(dial.peer, self_, dial.attempts);
  failure.refusal_is_telling = std::ranges::any_of(dial.attempts, [&](const Attempt& attempt) {
    return attempt.refused && (!attempt.route || dial.peer.network == self_.network ||
                               healer_.has_answered_at(dial.peer, attempt.route->to.ip));
  });
  record_failure(dial.key, std::move(failure));
}

void Connector::start_attempt(Dial& dial, std::size_t index) {
  Attempt& attempt = dial.attempts[index];
  attempt.started = true;
  const SocketAddress address = attempt.route ? SocketAddress(attempt.route->to.ip, dial.peer.port)
                                              : SocketAddress::abstract(dial.peer.socket_name());
  try {
    Descriptor socket = open_socket(address.family());
    if (!start_connecting(socket, address)) {
      attempt.was_own_fault = is_shortage(errno);
      attempt.refused = errno == ECONNREFUSED;
      attempt.outcome = errno_text(errno);
      return;
    }
    adopt({own_side(), std::move(socket), attempt.is_local(), dial.peer, dial.key.second}, &dial,
          index);
  } catch (const std::exception& error) {
    attempt.was_own_fault = true;
    attempt.outcome = message_of(error);
  }
}

Handshake::State Connector::keep_or_refuse(PendingSocket& pending) try {
  if (const std::optional<Terms> own = decide(pending.handshake, pending.began)) {
    return pending.handshake.keep(*own);
  }
  pending.handshake.problem = "it has another connection";
  return Handshake::State::failed;
} catch (const std::exception& error) {
  return pending.handshake.fail(error);
}

void Connector::advance(PendingSocket& pending) {
  Handshake& handshake = pending.handshake;
  Handshake::State state = handshake.advance();
  if (state == Handshake::State::awaiting_decision) state = keep_or_refuse(pending);
  Dial* dial = pending.dial;
  if (dial != nullptr) {
    dial->attempts[pending.attempt].connected = handshake.has_connected();
    dial->attempts[pending.attempt].identified = handshake.is_identified();
  }
  if (state == Handshake::State::under_way) {
    if (pending.subscription) pending.subscription->watch_for_room(handshake.needs_room());
    return;
  }
  pending.subscription.reset();
  Handshake ended = std::move(handshake);
  const std::size_t index = pending.attempt;
  drop(pending);
  if (state == Handshake::State::kept) {
    try {
      // The round's own attempt may have lost to the peer's.
      const auto round = dials_.find({ended.peer, ended.purpose});
      round != dials_.end() ? report_fallback(ended, &round->second->peer, round->second->attempts)
                            : report_fallback(ended, nullptr, {});
      return install(ended);
    } catch (const std::exception& error) {
      // The peer may have begun to send on the socket, so this cannot be retried.
      return router_.on_local_error(ended.peer, message_of(error));
    }
  }
  // The peer may have begun to use the shared memory, and such a link cannot be mended.
  if (ended.was_own_fault && ended.own_ring && ended.may_be_in_use()) {
    router_.on_local_error(ended.peer, ended.problem);
  }
  if (ended.was_own_fault && dial == nullptr) note_refusal(ended.problem);
  if (ended.other_version != 0) {
    DialFailure failure;
    failure.other_version = ended.other_version;
    return record_failure({ended.peer, Purpose::watch}, std::move(failure));
  }
  if (dial != nullptr) end_attempt(*dial, dial->attempts[index], ended);
}

void Connector::end_attempt(Dial& dial, Attempt& attempt, const Handshake& ended) {
  if (exists(dial.key)) return end_dial(dial.key);
  const bool may_pass = dial.key.second != Purpose::probe && !ended.was_refused &&
                        !ended.was_own_fault && !attempt.is_local() &&
                        (ended.has_connected() || ended.problem == errno_text(ECONNRESET));
  if (may_pass && attempt.failures + 1 < kTriesPerAttempt) {
    attempt = {.route = attempt.route,
               .outcome = {},
               .failures = attempt.failures + 1,
               .was_accepted = attempt.was_accepted || (attempt.connected && !ended.is_verified())};
  } else {
    attempt.outcome = ended.problem;
    attempt.refused = ended.was_refused;
    attempt.was_own_fault = ended.was_own_fault;
    attempt.secret_differs = ended.secret_differs;
  }
  // The peer closes a sound connection when it has kept another, on which its Terms are about to
  // arrive. Going on at once could only find a worse link.
  if (ended.is_verified()) dial.timer.cancel();
  dial.timer.fire_within(ended.is_verified() ? kHeadStart : may_pass ? kRetryPause : 0s);
}

void Connector::record_failure(Key key, DialFailure failure) {
  if (const DialFailure* earlier = this->failure(key.first, key.second)) {
    failure.other_version = std::max(failure.other_version, earlier->other_version);
    if (earlier->has_lost_greeting) failure.note_lost_greeting();
  }
  failures_[key] = {std::move(failure), Clock::now()};
  sweep_timer_.fire_within(kFailureMemory);
  end_dial(key);
  healer_.look_soon({key.first, key.second == Purpose::probe ? Purpose::watch : key.second});
}

void Connector::stop_dialling(Key key) {
  end_dial(key);
  failures_.erase(key);
}

void Connector::end_dial(Key key) {
  const auto entry = dials_.find(key);
  if (entry == dials_.end()) return;
  pending_.remove_if([dial = entry->second.get()](PendingSocket& pending) {
    if (pending.dial != dial) return false;
    pending.dial = nullptr;
    return !pending.handshake.may_be_in_use();
  });
  dials_.erase(entry);
}

}  // namespace sennit
