// Looks at a rank's connections, and breaks them.
#pragma once

#include "group/member.hpp"
#include "support/expectations.hpp"
#include "support/socket_faults.hpp"

namespace sennit::test {

inline LinkReport link_report(const Group& group, int rank) {
  const Member& member = Member::of(group);
  const Engine::Guard guard(member.engine());
  for (const LinkReport& report : member.process().connector().link_reports()) {
    if (report.peer == member.state.roster[rank].process.id) return report;
  }
  return {};
}

// Returns an empty report if the link has had no such path.
inline PathReport path_report(const Group& group, int rank, const std::string& interface) {
  for (const PathReport& path : link_report(group, rank).paths) {
    if (path.interface == interface) return path;
  }
  return {};
}

// Applies `fault` to each socket of the control connection, or of the link, to `rank`. The rank
// sends and reads nothing meanwhile.
inline void break_sockets(const Group& group, int rank, Purpose purpose,
                          const std::function<void(int)>& fault) {
  const Member& member = Member::of(group);
  const Engine::Guard guard(member.engine());
  const network::Session* session =
      member.process().connector().session({member.state.roster[rank].process.id, purpose});
  require(session != nullptr, "there is a session");
  for (const auto& connection : session->sockets()) fault(connection->descriptor());
}

// Sums until `holds` is true on every rank.
inline void sum_until(Group& group, std::size_t count, const std::function<bool()>& holds) {
  for (std::array all{false}; !all[0]; group.all_reduce(std::span(all), Op::min)) {
    check_sum(group, count);
    std::this_thread::sleep_for(10ms);
    all[0] = holds();
  }
}

}  // namespace sennit::test
