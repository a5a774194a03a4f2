// Parses every environment variable that Sennit reads.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/clock.hpp"
#include "base/log.hpp"

namespace sennit {

using Environment = std::map<std::string, std::string, std::less<>>;

// Returns the process's environment, without the variable that export_once() added.
Environment process_environment();
// Sets a variable for another library to read. Only a process's first call has any effect, and the
// variable is never unset, since each change to the environment can disturb a thread that is
// reading it.
void export_once(std::string_view name, std::string_view value);

// Parses a boolean such as "1" or "off". Returns nullopt for any other text.
std::optional<bool> truth_of(const std::string& value);

struct Settings {
  // Throws Cause::invalid_argument for a bad value, and warns of an unknown SENNIT_* name.
  static Settings from(const Environment& environment);

  // Returns true if `interfaces` must be obeyed. Interfaces named by another library's variable are
  // only a preference.
  [[nodiscard]] bool interfaces_are_strict() const {
    return interfaces_variable == "SENNIT_INTERFACES";
  }

  bool operator==(const Settings&) const = default;

  Log log;
  bool allow_shm = true;
  bool allow_tcp = true;
  bool allow_rdma = true;
  bool asks_for_rdma = false;  // SENNIT_LINKS names it
  bool allow_staged = true;
  bool allow_device = true;
  bool allow_nccl = true;
  std::optional<bool> stream_order;  // nullopt leaves it to each group
  bool has_one_gpu_queue = false;
  Environment nccl;                 // raw values of variables that NCCL also reads from its files
  std::string interfaces;           // in NCCL's syntax; empty means all
  std::string interfaces_variable;  // the variable from which `interfaces` came
  std::uint16_t first_port = 0;     // zero means any
  std::uint16_t last_port = 0;
  std::string host;
  std::string secret;  // if it is not empty, TCP carries only TLS
  std::string store_secret;
  std::string cache;   // a folder, or empty if there is none
  std::string record;  // a folder, or empty if no record is kept
  bool checks_nan = false;
  Duration warn_after = 60s;
  Duration unreachable_after = 60s;
};

}  // namespace sennit
