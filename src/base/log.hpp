// Writes log lines for the user to standard error.
#pragma once

#include <cstdint>
#include <exception>
#include <string_view>

#include "base/text.hpp"

namespace sennit {

enum class LogLevel : std::uint8_t { error, warn, info, debug };

// Writes "<UTC time> <host>:<pid> [rank<n>] sennit: <level>: <text>" in one piece, so that ranks'
// lines do not interleave. Safe to call under any lock: if standard error is full the line waits in
// a bounded queue, and if the write fails the line is dropped without raising a signal.
void write_log(LogLevel level, std::string_view text) noexcept;
// Sets the rank that log lines show. Until then they show none.
void set_log_rank(int rank);
// Returns the name that the kernel has for this host.
std::string host_name();
// Logs an exception that cannot be passed to any caller.
void log_exception(const std::exception& error) noexcept;

struct Log {
  [[nodiscard]] bool shows(LogLevel wanted) const { return wanted <= level; }

  template <class... Pieces>
  void warn(const Pieces&... pieces) const {
    if (shows(LogLevel::warn)) write_log(LogLevel::warn, concat(pieces...));
  }
  template <class... Pieces>
  void info(const Pieces&... pieces) const {
    if (shows(LogLevel::info)) write_log(LogLevel::info, concat(pieces...));
  }

  bool operator==(const Log&) const = default;

  LogLevel level = LogLevel::warn;
};

}  // namespace sennit
