#include "connect/dial.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "net/socket.hpp"

namespace sennit {

std::vector<Attempt> plan_attempts(const ProcessInfo& peer, const ProcessInfo& self, bool strict) {
  std::vector<Attempt> attempts;
  if (peer.shm_domain == self.shm_domain) attempts.emplace_back();
  if (peer.port == 0 || self.port == 0) return attempts;
  for (Route& route : routes_to(peer, self, strict)) {
    std::string obstacle = route.obstacle;
    attempts.push_back({std::move(route), std::move(obstacle)});
  }
  return attempts;
}

std::string describe_attempts(const ProcessInfo& peer, const std::vector<Attempt>& attempts) {
  std::string text;
  for (const Attempt& attempt : attempts) {
    const std::string way = attempt.route ? concat(attempt.route->to.ip.text(peer.port), " (",
                                                   printable(attempt.route->to.interface), ')')
                                          : "shared memory";
    const char* pending = !attempt.started    ? "not tried"
                          : attempt.connected ? "connected, but no greeting came back"
                                              : "no answer";
    text += concat("\n  ", way, ": ", attempt.outcome.empty() ? pending : attempt.outcome);
  }
  return text;
}

DialFailure DialFailure::of(const ProcessInfo& peer, const ProcessInfo& self,
                            const std::vector<Attempt>& attempts) {
  DialFailure failure;
  failure.attempts = attempts;
  failure.secret_differs = std::ranges::any_of(attempts, &Attempt::secret_differs);
  const auto was_tried = [](const Attempt& attempt) { return attempt.started; };
  const auto got_no_hello = [](const Attempt& attempt) {
    return attempt.connected && attempt.outcome.empty();
  };
  const auto was_closed_early = [](const Attempt& attempt) {
    return !attempt.is_local() && attempt.outcome == kClosedEarly;
  };
  failure.host_answered = std::ranges::any_of(attempts, got_no_hello);
  failure.process_gone = std::ranges::any_of(attempts, &Attempt::refused) && !failure.host_answered;
  failure.is_local_error = std::ranges::any_of(attempts, &Attempt::was_own_fault) ||
                           (!open_socket(AF_INET) && is_shortage(errno));

  const char* advice =
      "If a firewall is in the way, open a range of ports and name it in SENNIT_PORTS, such as "
      "40000-40100. SENNIT_INTERFACES chooses the interfaces.";
  if (failure.is_local_error) {
    advice = "This process is short of descriptors or memory. Check `ulimit -n` and `ulimit -v`.";
  } else if (failure.secret_differs) {
    advice = "Give SENNIT_SECRET the same value on every rank, or set it on none.";
  } else if (peer.port == 0 || self.port == 0) {
    advice = "SENNIT_LINKS rules out TCP, or no interface is up, and the two share no memory.";
  } else if (std::ranges::none_of(attempts, was_tried)) {
    advice = "The two hosts need a network in common, and SENNIT_INTERFACES must allow it.";
  } else if (failure.host_answered) {
    advice =
        "Its process may be stopped. Otherwise the network loses large packets: check that the "
        "MTUs agree, or choose another interface with SENNIT_INTERFACES.";
  } else if (std::ranges::any_of(attempts, was_closed_early)) {
    advice =
        "Its process may have ended, or a proxy or firewall may be in the way. It also closes a "
        "connection whose greeting is lost, as large packets are if the MTUs disagree.";
  }
  failure.report = concat(describe_attempts(peer, attempts), '\n', advice);
  failure.has_lost_greeting =
      failure.host_answered || std::ranges::any_of(attempts, was_closed_early);
  if (std::ranges::any_of(attempts, &Attempt::was_accepted)) failure.note_lost_greeting();
  return failure;
}

bool DialFailure::is_surely_gone() const {
  return process_gone && attempts.front().is_local() && attempts.front().refused;
}

void DialFailure::note_lost_greeting() {
  if (std::exchange(has_lost_greeting, true) || !process_gone) return;
  report +=
      "\nEarlier it accepted a connection, but no greeting came back. Check that the MTUs agree.";
}

}  // namespace sennit
