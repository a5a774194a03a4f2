#include "links/verbs/ports.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>

#include "net/interfaces.hpp"

namespace sennit::verbs {
namespace {

namespace fs = std::filesystem;

// Empty if the file cannot be read, as is the case for the attributes of an unused GID.
std::string first_line_of(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(folder, missing)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

// As in NCCL, a number may be hexadecimal, and -1 asks for the default.
template <class Number>
std::optional<Number> nccl_number(const Settings& settings, const char* name,
                                  long most = std::numeric_limits<Number>::max()) {
  const auto entry = settings.nccl.find(name);
  if (entry == settings.nccl.end()) return std::nullopt;
  const std::string text(trimmed(entry->second));
  char* end = nullptr;
  const long number = std::strtol(text.c_str(), &end, 0);
  if (*end != '\0' || text.empty() || number < -1 || number > most) {
    settings.log.warn(name, '=', in_quotes(text), " is ignored: it must be from 0 to ", most, '.');
    return std::nullopt;
  }
  return number >= 0 ? std::optional(static_cast<Number>(number)) : std::nullopt;
}

// Returns how well a GID of RoCE serves, from 0, or nothing if the entry is unused. RoCE v2 can be
// routed, and a link-local address cannot.
std::optional<int> rank_of_gid(const fs::path& folder, int index, Ip& gid) {
  gid = Ip::parse(first_line_of(folder / "gids" / concat(index))).value_or(Ip{});
  const std::string type = first_line_of(folder / "gid_attrs/types" / concat(index));
  if (gid == Ip{} || type.empty()) return std::nullopt;
  const bool is_link_local = gid.bytes[0] == 0xfe && (gid.bytes[1] & 0xc0) == 0x80;
  return (is_link_local ? 4 : 0) + (type == "RoCE v2" ? 0 : 2) + (gid.is_v4() ? 0 : 1);
}

void choose_roce_gid(const fs::path& folder, const Options& options, Port& port) {
  const auto count = std::min<std::size_t>(names_in(folder / "gids").size(), 256);
  std::optional<int> best;
  for (int index = 0; std::cmp_less(index, count) && best != 0; ++index) {
    Ip gid;
    if (options.gid_index && std::cmp_not_equal(*options.gid_index, index)) continue;
    const std::optional<int> rank = rank_of_gid(folder, index, gid);
    if (!rank || (best && *rank >= *best)) continue;
    best = rank;
    port.gid = gid;
    port.gid_index = static_cast<std::uint8_t>(index);
  }
  if (best) {
    port.interface = first_line_of(folder / "gid_attrs/ndevs" / concat(int{port.gid_index}));
  } else if (options.gid_index) {
    port.problem =
        concat("it has no GID ", int{*options.gid_index}, ", which NCCL_IB_GID_INDEX names");
  } else {
    port.problem = "it has no GID, since its interface has no address in this network namespace";
  }
}

void examine_port(const fs::path& folder, const Options& options, Port& port) {
  const std::string state = first_line_of(folder / "state");  // such as "4: ACTIVE"
  port.is_infiniband = first_line_of(folder / "link_layer") == "InfiniBand";
  port.rate = printable(first_line_of(folder / "rate"));
  if (state.ends_with("INIT") && port.is_infiniband) {
    port.problem = "no subnet manager has set it up";
  } else if (!state.ends_with("ACTIVE")) {
    port.problem = "it is down";
  } else if (port.is_infiniband) {
    port.gid = Ip::parse(first_line_of(folder / "gids/0")).value_or(Ip{});
  } else {
    choose_roce_gid(folder, options, port);
  }
}

}  // namespace

Options Options::from(const Settings& settings) {
  constexpr int kMostServiceLevel = 15;
  const auto adapters = settings.nccl.find("NCCL_IB_HCA");
  return {adapters != settings.nccl.end() ? std::string(trimmed(adapters->second)) : "",
          nccl_number<std::uint8_t>(settings, "NCCL_IB_GID_INDEX"),
          nccl_number<std::uint8_t>(settings, "NCCL_IB_TC").value_or(0),
          nccl_number<std::uint8_t>(settings, "NCCL_IB_SL", kMostServiceLevel).value_or(0),
          nccl_number<std::uint16_t>(settings, "NCCL_IB_PKEY").value_or(0)};
}

bool Options::allows(std::string_view device, int port) const {
  std::string_view list = adapters;
  const bool is_inverted = list.starts_with('^');
  list.remove_prefix(is_inverted ? 1 : 0);
  const bool is_exact = list.starts_with('=');
  list.remove_prefix(is_exact ? 1 : 0);
  const std::vector<std::string> entries = split_list(list);
  // After the port may come a rail and a plane, which only NCCL uses.
  const auto matches = [&](std::string_view entry) {
    const std::string_view name = entry.substr(0, entry.find(':'));
    entry.remove_prefix(std::min(name.size() + 1, entry.size()));
    const std::string_view number = entry.substr(0, entry.find(':'));
    return (is_exact ? device == name : device.starts_with(name)) &&
           (number.empty() || number == concat(port));
  };
  return entries.empty() || std::ranges::any_of(entries, matches) != is_inverted;
}

std::vector<Port> find_ports(const Options& options, std::optional<unsigned> node,
                             const std::filesystem::path& root) {
  const Descriptor::OpenGuard guard;
  const fs::path devices = root / "sys/class/infiniband";
  std::vector<Port> ports;
  for (const std::string& device : names_in(devices)) {
    // Other kinds of adapter, such as iWARP and EFA, cannot be connected in this way.
    if (!first_line_of(devices / device / "node_type").ends_with(": CA")) continue;
    const std::string own_node = first_line_of(devices / device / "device/numa_node");
    for (const std::string& number : names_in(devices / device / "ports")) {
      Port& port = ports.emplace_back();
      port.device = device;
      port.number = static_cast<std::uint8_t>(std::strtol(number.c_str(), nullptr, 10));
      port.is_allowed = options.allows(device, port.number);
      port.is_near = !node || own_node.empty() || own_node == "-1" || own_node == concat(*node);
      examine_port(devices / device / "ports" / number, options, port);
    }
  }
  for (const Address& address : ports.empty() ? std::vector<Address>() : host_addresses()) {
    for (Port& port : ports)
      port.subnet_bits = port.gid == address.ip ? address.prefix : port.subnet_bits;
  }
  return ports;
}

}  // namespace sennit::verbs
