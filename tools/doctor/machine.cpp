#include "machine.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <map>

#include "base/hash.hpp"
#include "base/json.hpp"
#include "connect/cores.hpp"
#include "connect/process_info.hpp"
#include "cuda/survey.hpp"
#include "links/segment.hpp"
#include "links/verbs/rdma_connection.hpp"
#include "net/socket.hpp"
#include "net/tls.hpp"

namespace sennit::doctor {
namespace {

std::string finding(std::string_view topic, std::string_view level, std::string_view text) {
  return json::object(
      {{"topic", json::text(topic)}, {"level", json::text(level)}, {"text", json::text(text)}});
}

const char* try_shared_memory(const Settings& settings) try {
  if (!settings.allow_shm) return "not used: SENNIT_LINKS rules it out";
  constexpr std::size_t kBytes = std::size_t{16} << 20;
  const Descriptor segment = create_segment("sennit-doctor");
  grow_segment(segment, kBytes);
  std::memset(map_segment(segment, 0, kBytes).get(), 1, kBytes);
  listen_on_abstract(concat("sennit-doctor-", random_word()));
  return "works, and takes no room in /dev/shm";
} catch (const Error& error) {
  throw Error(error.cause(), concat(message_of(error),
                                    "\nCheck `ulimit -f` and `ulimit -v`, and that a container "
                                    "allows memfd_create. SENNIT_LINKS=tcp does without."));
}

std::string describe_interfaces(const std::vector<Address>& addresses) {
  if (addresses.empty()) refuse("no interface is up. Try `ip link set lo up`.");
  std::vector<std::string> lines;
  for (const Address& address : addresses) {
    lines.push_back(concat(printable(address.interface), ' ', address.ip.text(), '/',
                           address.prefix - (address.ip.is_v4() ? kV4PrefixBits : 0)));
    if (address.megabits != 0) lines.back() += concat(", ", address.megabits, " Mbit/s");
    if (!address.preferred) lines.back() += ", used only if the others fail";
  }
  const auto is_local = [](const Address& address) { return address.ip.is_loopback(); };
  const auto is_local_or_v6 = [&](const Address& one) { return is_local(one) || !one.ip.is_v4(); };
  if (std::ranges::all_of(addresses, is_local)) {
    lines.emplace_back("Loopback only: no other host can be reached.");
  } else if (std::ranges::all_of(addresses, is_local_or_v6)) {
    lines.emplace_back("IPv6 only: the other hosts need IPv6 addresses too.");
  }
  return join(lines, "\n");
}

std::string try_ports(const std::vector<Address>& addresses, const Settings& settings) {
  listen_on_tcp(addresses, settings);
  if (settings.first_port == 0) return "any free one; behind a firewall, set SENNIT_PORTS";
  return concat(settings.first_port, '-', settings.last_port, ", from SENNIT_PORTS");
}

// Opens the port, and makes what a connection needs. Returns nothing if that works.
std::string try_port(const std::shared_ptr<verbs::Fabric>& fabric, const verbs::Port& port) try {
  if (!port.problem.empty()) return port.problem;
  const verbs::RdmaConnection trial(fabric, port, 1);
  return {};
} catch (const Error& error) {
  return message_of(error);
}

// A port that is down is worth no warning beside one that works, since it may have no cable.
std::string examine_rdma(const Settings& settings) {
  Arena arena;
  const auto fabric = std::make_shared<verbs::Fabric>(arena, settings);
  if (fabric->ports().empty()) {
    return finding("RDMA", settings.asks_for_rdma ? "warning" : "ok",
                   "no InfiniBand or RoCE adapter");
  }
  if (!settings.allow_rdma) {
    return finding("RDMA", "ok", "not used: SENNIT_LINKS or NCCL_IB_DISABLE rules it out");
  }
  if (!settings.secret.empty()) {
    return finding("RDMA", "ok", "not used: SENNIT_SECRET is set, and RDMA is not encrypted");
  }
  const std::string obstacle = fabric->obstacle();
  std::vector<std::string> lines;
  bool has_working = false;
  bool has_failed = false;
  for (const verbs::Port& port : fabric->ports()) {
    const std::string problem = !port.is_allowed   ? "NCCL_IB_HCA rules it out"
                                : obstacle.empty() ? try_port(fabric, port)
                                                   : port.problem;
    has_working |= problem.empty() && obstacle.empty();
    has_failed |= !problem.empty() && port.is_usable();
    const std::string kind = port.is_infiniband
                                 ? "InfiniBand"
                                 : concat("RoCE on ", printable(port.interface), ", GID ",
                                          int{port.gid_index}, " (", port.gid.text(), ')');
    lines.push_back(
        concat(port.name(), ": ",
               !problem.empty()
                   ? problem
                   : concat(kind, ", ", port.rate, port.is_near ? "" : ", on another NUMA node")));
  }
  std::ranges::sort(lines);
  if (!has_working)
    lines.push_back(concat("TCP is used instead", obstacle.empty() ? "." : ": ", obstacle));
  return finding("RDMA", has_working && !has_failed ? "ok" : "warning", join(lines, "\n"));
}

std::string describe_cores() {
  const Cores cores = Cores::of_this_process();
  int allowed = 0;
  for (const std::uint8_t byte : cores.mask) allowed += std::popcount(byte);
  return concat(allowed, " usable",
                cores.quotas.empty()
                    ? ""
                    : concat(", with a control group's quota of ", cores.quotas.front().cores));
}

}  // namespace

std::string examine_machine() {
  std::vector<std::string> findings;
  const auto attempt = [&findings](const char* topic, const std::function<std::string()>& body) {
    try {
      findings.push_back(finding(topic, "ok", body()));
    } catch (const Error& error) {
      findings.push_back(finding(topic, "fault", message_of(error)));
    }
  };
  Settings settings;
  attempt("settings", [&] {
    settings = Settings::from(process_environment());
    return "every value is valid";
  });
  attempt("cores", describe_cores);
  attempt("shared memory", [&] { return try_shared_memory(settings); });
  std::vector<Address> addresses;
  attempt("interfaces", [&]() -> std::string {
    if (!settings.allow_tcp) return "not used: SENNIT_LINKS rules out TCP, and so other hosts";
    addresses = select_addresses(host_addresses(), settings);
    return describe_interfaces(addresses);
  });
  if (!addresses.empty()) attempt("ports", [&] { return try_ports(addresses, settings); });
  findings.push_back(examine_rdma(settings));
  if (!settings.secret.empty()) {
    attempt("encryption", [&] {
      TlsContext::for_secret(settings.secret);
      return "TLS 1.3, for all that Sennit sends over TCP. NCCL's own traffic is not encrypted.";
    });
  }
  return json::list(findings);
}

std::string examine_gpus() {
  const cuda::Survey survey = cuda::survey(Settings::from(process_environment()));
  if (survey.gpus.empty()) {
    if (access("/dev/nvidiactl", F_OK) != 0) {
      return json::list({{finding("GPUs", "ok", concat("none: ", survey.driver))}});
    }
    const char* advice =
        "\nThis host has NVIDIA's devices: check CUDA_VISIBLE_DEVICES and `nvidia-smi`.";
    return json::list({{finding("GPUs", "warning", survey.driver + advice)}});
  }
  std::vector<std::string> lines{concat(survey.driver, "; ", survey.nccl)};
  for (const std::string& gpu : survey.gpus) lines.push_back(concat(lines.size() - 1, ": ", gpu));
  std::vector<std::string> findings{finding("GPUs", "ok", join(lines, "\n"))};

  std::map<std::pair<bool, std::string>, std::vector<std::string>> pairs_by_verdict;
  for (const cuda::Survey::Link& link : survey.links) {
    pairs_by_verdict[{link.is_fault, link.verdict}].push_back(concat(link.first, '-', link.second));
  }
  for (const auto& [verdict, pairs] : pairs_by_verdict) {
    const auto& [is_fault, reason] = verdict;
    std::string text = concat(join(pairs, ", "), ": ", reason);
    if (is_fault) {
      text +=
          "\nSennit goes through host memory instead, which is slower. Turn off the IOMMU or PCI "
          "ACS, or set NCCL_P2P_DISABLE=1.";
    }
    const char* level = is_fault ? "fault" : reason.starts_with("not tried") ? "warning" : "ok";
    findings.push_back(finding("peer links", level, text));
  }
  return json::list(findings);
}

}  // namespace sennit::doctor
