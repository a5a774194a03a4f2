#include "base/log.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>

namespace sennit {

void write_log(LogLevel level, std::string_view text) {
  constexpr std::array kLabels{"error", "warning", "info", "debug"};
  const std::string line =
      concat("sennit: ", kLabels.at(static_cast<std::size_t>(level)), ": ", text, '\n');
  // Not stdio, whose lock a stopped or forking thread may hold.
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t written = write(STDERR_FILENO, rest.data(), rest.size());
    if (written < 0 && errno != EINTR) return;
    if (written > 0) rest.remove_prefix(static_cast<std::size_t>(written));
  }
}

}  // namespace sennit
