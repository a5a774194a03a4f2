#include "connect/link_report.hpp"

#include "base/json.hpp"

namespace sennit {

// The texts may come from another process, and end up on a terminal.
std::string LinkReport::json(int rank) const {
  std::vector<std::string> items;
  items.reserve(paths.size());
  for (const PathReport& path : paths) {
    items.push_back(json::object({{"interface", json::text(printable(path.interface))},
                                  {"remote", json::text(printable(path.remote))},
                                  {"connections", json::number(int{path.connections})},
                                  {"bytes_sent", json::number(path.bytes_sent)},
                                  {"fault", json::text(printable(path.fault))},
                                  {"rdma", json::boolean(path.is_rdma)}}));
  }
  return json::object({{"peer", json::number(rank)},
                       {"paths", json::list(items)},
                       {"reconnections", json::number(reconnections)},
                       {"checksum_failures", json::number(checksum_failures)},
                       {"encrypted", json::boolean(is_encrypted)},
                       {"down", json::boolean(is_down)}});
}

}  // namespace sennit
