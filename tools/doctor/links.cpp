#include "links.hpp"

#include <algorithm>
#include <array>
#include <thread>

#include "base/json.hpp"
#include "group/member.hpp"
#include "routes.hpp"

namespace sennit::doctor {

template <class Body>
void Links::with(int rank, Body body) {
  Partner& partner = partners_[static_cast<std::size_t>(rank)];
  if (rank == world_.rank() || !partner.error.empty()) return;
  try {
    body(partner);
  } catch (const Error& error) {
    partner.cause = name(error.cause());
    partner.error = message_of(error);
    if (partner.pair) partner.pair->abort();
    partner.pair.reset();
  }
}

Links::Links(Group& world, std::chrono::milliseconds timeout)
    : world_(world),
      long_timeout_{.timeout = 2 * world.size() * timeout},
      partners_(static_cast<std::size_t>(world.size())) {
  // The pairs are joined in parallel, so that an unreachable rank delays no other pair.
  std::vector<std::jthread> joining;
  joining.reserve(partners_.size());
  for (int rank = 0; rank < world.size(); ++rank) {
    joining.emplace_back([this, rank, timeout] {
      const std::array both{std::min(rank, world_.rank()), std::max(rank, world_.rank())};
      with(rank, [&](Partner& partner) {
        partner.pair = world_.subgroup(
            both, {.name = concat("doctor ", both[0], '-', both[1]), .timeout = timeout});
      });
    });
  }
}

void Links::test() {
  try_next_host();
  std::vector<std::uint32_t> memory(kLargestBytes / sizeof(std::uint32_t));
  // Each round tests the pairs whose ranks add up to the round's number, modulo the size.
  for (int round = 0; round < world_.size(); ++round) {
    const int rank = (round + world_.size() - world_.rank()) % world_.size();
    with(rank, [&](Partner& partner) {
      partner.pair->barrier(long_timeout_);
      note_link(rank, partner);
      measure(*partner.pair, memory, partner.measurement);
    });
    note_link(rank, partners_[static_cast<std::size_t>(rank)]);
  }
}

void Links::note_link(int rank, Partner& partner) const {
  const Member& member = Member::of(world_);
  const Engine::Guard guard(member.engine());
  const ProcessId peer = member.state.roster[rank].process.id;
  Link* link = member.process().router().link_to(peer);
  if (link == nullptr) return;
  partner.way = link->describe();
  if (link->session() == nullptr) return;
  const Connector& connector = member.process().connector();
  partner.interface = connector.self().interface_with(link->session()->current_path().own);
  for (const LinkReport& report : connector.link_reports()) {
    if (report.peer == peer) partner.tcp = report.json(rank);
  }
}

// Each host's first rank tries the next host's, so every host's addresses are tried once.
void Links::try_next_host() {
  const Member& member = Member::of(world_);
  const auto network_of = [](const MemberInfo& member) { return member.process.network; };
  const std::vector<MemberInfo>& members = member.state.roster.members();
  const auto is_first = [&](int rank) {
    const auto first =
        std::ranges::find(members, network_of(member.state.roster[rank]), network_of);
    return first - members.begin() == rank;
  };
  if (!is_first(world_.rank())) return;
  int distance = 1;
  while (!is_first(member.state.roster.ahead(distance))) ++distance;
  const int next = member.state.roster.ahead(distance);
  with(next, [&](Partner& partner) {
    partner.routes =
        try_routes(member.state.roster[next].process, member.state.roster[world_.rank()].process,
                   member.process().settings);
  });
}

std::string Links::report(const std::string& findings) const {
  std::vector<std::string> links;
  for (int rank = 0; rank < world_.size(); ++rank) {
    if (rank == world_.rank()) continue;
    const Partner& partner = partners_[static_cast<std::size_t>(rank)];
    const Measurement& measured = partner.measurement;
    links.push_back(json::object({{"peer", json::number(rank)},
                                  {"way", json::text(partner.way)},
                                  {"interface", json::text(partner.interface)},
                                  {"checked_bytes", json::number(measured.checked_bytes)},
                                  {"microseconds", json::number(measured.microseconds, 6)},
                                  {"bandwidth", json::number(measured.bandwidth, 6)},
                                  {"cause", json::text(partner.cause)},
                                  {"error", json::text(partner.error)},
                                  {"routes", partner.routes},
                                  {"tcp", partner.tcp}}));
  }
  return json::object(
      {{"rank", json::number(world_.rank())},
       {"host", json::text(Member::of(world_).state.roster[world_.rank()].process.host)},
       {"findings", findings},
       {"links", json::list(links)}});
}

std::vector<std::string> Links::collect(const std::string& findings) {
  std::vector<std::string> reports;
  std::array<std::uint64_t, 1> length{};
  if (world_.rank() != 0) {
    with(0, [&](Partner& partner) {
      const std::string own = report(findings);
      length[0] = own.size();
      partner.pair->send(std::span(length), 0);
      partner.pair->send(std::span(own), 0, 0, long_timeout_);
    });
    if (partners_.front().pair) return {};
  }
  for (int rank = 1; rank < world_.size() && world_.rank() == 0; ++rank) {
    with(rank, [&](Partner& partner) {
      partner.pair->recv(std::span(length), 1, 0, long_timeout_);
      std::string theirs(length[0], ' ');
      partner.pair->recv(std::span(theirs), 1);
      reports.push_back(std::move(theirs));
    });
  }
  reports.insert(reports.begin(), report(findings));
  return reports;
}

bool Links::share_verdict(bool is_healthy) {
  std::array verdict{is_healthy};
  const int last = world_.rank() == 0 ? world_.size() - 1 : 0;
  for (int rank = 0; rank <= last; ++rank) {
    with(rank,
         [&](Partner& partner) { partner.pair->broadcast(std::span(verdict), 0, long_timeout_); });
  }
  return verdict[0];
}

}  // namespace sennit::doctor
