// Two pretended hosts: network namespaces, joined to each other and to nothing else.
#pragma once

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <stdexcept>

#include "base/text.hpp"

namespace sennit::test {

// The namespaces have no names, and go with the last process that uses them.
class Network {
 public:
  // It takes root's rights and iproute2.
  static bool is_possible() {
    static const bool possible = shell("unshare --net ip link add name x0 type veth 2>/dev/null");
    return possible;
  }
  static bool has_firewall() {
    return is_possible() && shell("unshare --net nft list ruleset 2>/dev/null");
  }

  Network() {
    for (int& space : spaces_) {
      if (unshare(CLONE_NEWNET) != 0) throw std::runtime_error("cannot make a network namespace");
      space = open_current();
      setns(home_, CLONE_NEWNET);
    }
    for (const int host : {0, 1}) ip(host, "link set lo up");
  }
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network() {
    for (const int descriptor : {home_, spaces_[0], spaces_[1]}) close(descriptor);
  }

  // Moves the calling thread, and those that it starts, to a host.
  void enter(int host) const {
    if (setns(spaces_.at(host), CLONE_NEWNET) != 0) throw std::runtime_error("cannot enter a host");
  }

  // Joins the hosts by an interface that has the same name on both.
  void connect(const std::string& name, const std::array<std::string, 2>& addresses) const {
    ip(0, concat("link add name ", name, " type veth peer name ", name, " netns /proc/", getpid(),
                 "/fd/", spaces_[1]));
    for (const int host : {0, 1}) ip(host, bring_up(name, addresses.at(host)));
  }
  void connect() const { connect("net1", {"10.77.0.1/24", "10.77.0.2/24"}); }

  // An interface that is up, and leads nowhere.
  void add_dead_end(int host, const std::string& name, const std::string& address) const {
    ip(host, concat("link add name ", name, " type veth peer name ", name, "x\nlink set ", name,
                    "x up\n", bring_up(name, address)));
  }

  // Replaces a host's rules for incoming packets.
  void firewall(int host, const std::string& rules) const {
    run(host, "nft -f -",
        concat("flush ruleset\ntable inet t { chain c { type filter hook input priority 0\n", rules,
               "\n}\n}"));
  }

  // Limits what a host sends through an interface to a rate such as "4mbit".
  void slow_down(int host, const std::string& name, const std::string& rate) const {
    run(host, "tc -batch -",
        concat("qdisc add dev ", name, " root tbf rate ", rate, " burst 16k latency 300ms"));
  }

  void stop_slowing(int host, const std::string& name) const {
    run(host, "tc -batch -", concat("qdisc del dev ", name, " root"));
  }

  // Makes a host drop the packets of connections that have been idle for `limit`.
  void forget_idle_connections(int host, std::chrono::seconds limit) const {
    firewall(host, "ct state invalid drop");
    run(host, "sh -e",
        concat("cd /proc/sys/net/netfilter\necho 0 > nf_conntrack_tcp_loose\necho ", limit.count(),
               " > nf_conntrack_tcp_timeout_established"));
  }

  // Gives a host an address on an interface that claims a speed. Its packets go by way of net1.
  void route_through_fast_interface(int host, const std::string& name, int megabits) const {
    const std::string own = concat("10.79.0.", host + 1);
    ip(host, concat("tuntap add name ", name, " mode tap\n", bring_up(name, own + "/32"),
                    "\nroute add 10.79.0.", 2 - host, " via 10.77.0.", 2 - host, " src ", own));
    run(host, "sh -e",
        concat("ethtool -s ", name, " speed ", megabits, " duplex full autoneg off"));
  }

  // One command a line.
  void ip(int host, const std::string& commands) const { run(host, "ip -batch -", commands); }

 private:
  static int open_current() { return open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC); }
  static bool shell(const std::string& command) {
    return std::system(command.c_str()) == 0;  // NOLINT(*-command-processor, concurrency-mt-unsafe)
  }
  static std::string bring_up(const std::string& name, const std::string& address) {
    const bool is_v6 = address.find(':') != std::string::npos;
    return concat("address add ", address, " dev ", name, is_v6 ? " nodad" : "", "\nlink set ",
                  name, " up");
  }

  void run(int host, const std::string& program, const std::string& input) const {
    const int current = open_current();
    enter(host);
    const bool succeeded = shell(concat("exec ", program, " <<'END'\n", input, "\nEND"));
    setns(current, CLONE_NEWNET);
    close(current);
    if (!succeeded) throw std::runtime_error(concat(program, " failed on: ", input));
  }

  int home_ = open_current();
  std::array<int, 2> spaces_{-1, -1};
};

}  // namespace sennit::test
