#include "store/place.hpp"

#include <charconv>

#include "base/error.hpp"

namespace sennit::store {

Place parse_address(std::string_view address) {
  constexpr std::string_view kFile = "file://";
  constexpr std::string_view kTcp = "tcp://";
  const auto reject = [address](std::string_view advice) {
    refuse("bad address ", in_quotes(address), ": ", advice);
  };
  if (address.find('\0') != std::string_view::npos) reject("it contains a null character");
  if (address.starts_with(kFile)) {
    if (address == kFile) reject("name a directory, as in file:///shared/job");
    return FilePlace{std::string(address.substr(kFile.size()))};
  }
  if (!address.starts_with(kTcp)) reject("write tcp://host:port or file:///shared/directory");

  const std::string_view rest = address.substr(kTcp.size());
  const std::size_t colon = rest.rfind(':');
  const char* end = rest.data() + rest.size();
  std::uint16_t port = 0;
  if (colon == std::string_view::npos ||
      std::from_chars(rest.data() + colon + 1, end, port).ptr != end || port == 0) {
    reject("end it with a port from 1 to 65535, as in tcp://host:29400");
  }
  std::string_view host = rest.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find_first_of(":[]") != std::string_view::npos) {
    reject("put an IPv6 address in brackets, as in tcp://[::1]:29400");
  }
  if (host.empty()) reject("name rank 0's host, as in tcp://host:29400");
  return TcpPlace{std::string(host), port};
}

}  // namespace sennit::store
