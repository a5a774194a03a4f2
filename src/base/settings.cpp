#include "base/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <numeric>
#include <optional>
#include <set>
#include <span>

#include "base/error.hpp"
#include "base/per_process.hpp"
#include "sennit/detail.hpp"

namespace sennit {
namespace {

using Value = const std::string&;

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  text = trimmed(text);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

bool read_seconds(Duration& duration, Value value) {
  const auto seconds = number_in<double>(value);
  if (!seconds || !(*seconds > 0)) return false;
  const std::chrono::duration<double> wanted(*seconds);
  duration = wanted < kForever ? std::chrono::duration_cast<Duration>(wanted) : kForever;
  return true;
}

using Choice = std::pair<std::string_view, bool*>;

// Sets the flag of each choice that `value` lists, and clears the others. Returns false if the list
// is empty or has an unknown word.
bool read_choices(std::span<const Choice> choices, Value value) {
  for (const Choice& choice : choices) *choice.second = false;
  const std::vector<std::string> words = split_list(lower_case(value));
  for (const std::string& word : words) {
    const auto choice = std::ranges::find(choices, word, &Choice::first);
    if (choice == choices.end()) return false;
    *choice->second = true;
  }
  return !words.empty();
}

bool read_log(Settings& settings, Value value) {
  constexpr std::array<std::string_view, 4> kLevels{"error", "warn", "info", "debug"};
  const std::string word = lower_case(value);
  const auto* level = std::ranges::find(kLevels, word == "warning" ? "warn" : word);
  if (level == kLevels.end()) return false;
  settings.log.level = static_cast<LogLevel>(level - kLevels.begin());
  return true;
}

bool read_nccl_debug(Settings& settings, Value value) {
  const std::string word = lower_case(value);
  if (word == "info") settings.log.level = LogLevel::info;
  if (word == "trace") settings.log.level = LogLevel::debug;
  return true;
}

// RDMA connections are set up over TCP, and fall back to it.
bool read_links(Settings& settings, Value value) {
  const bool is_valid = read_choices(
      std::array{Choice{"shm", &settings.allow_shm}, Choice{"tcp", &settings.allow_tcp},
                 Choice{"rdma", &settings.asks_for_rdma}},
      lower_case(value) == "both" ? "shm,tcp" : value);
  settings.allow_rdma = settings.asks_for_rdma;
  settings.allow_tcp |= settings.allow_rdma;
  return is_valid;
}

bool read_cuda_paths(Settings& settings, Value value) {
  return read_choices(
      std::array{Choice{"staged", &settings.allow_staged}, Choice{"device", &settings.allow_device},
                 Choice{"nccl", &settings.allow_nccl}},
      value);
}

bool read_cuda_wait(Settings& settings, Value value) {
  const std::string word = lower_case(value);
  settings.stream_order = word == "stream";
  return word == "stream" || word == "host";
}

bool read_blocking_wait(Settings& settings, Value value) {
  if (truth_of(value).value_or(false)) settings.stream_order = false;
  return true;
}

bool read_check_nan(Settings& settings, Value value) {
  settings.checks_nan = truth_of(value).value_or(false);
  return truth_of(value).has_value();
}

// A value such as "off" or "1" is meant as a switch, not as the name of a folder.
bool read_record(Settings& settings, Value value) {
  const std::optional<bool> is_on = truth_of(value);
  if (!is_on) settings.record = value;
  return !is_on.value_or(false);
}

bool read_ports(Settings& settings, Value value) {
  const std::size_t dash = value.find_first_of("-:");
  const auto first = number_in<std::uint16_t>(value.substr(0, dash));
  const auto last =
      dash == std::string::npos ? first : number_in<std::uint16_t>(value.substr(dash + 1));
  if (!first || !last || *first == 0 || *last < *first) return false;
  settings.first_port = *first;
  settings.last_port = *last;
  return true;
}

template <std::string Settings::* Field>
bool read_text(Settings& settings, Value value) {
  settings.*Field = value;
  return true;
}

struct Variable {
  std::string_view name;
  bool (*read)(Settings&, Value);
  std::string_view expected{};  // completes "it must be ..."
};

// A later row overrides an earlier one, so other libraries' spellings come first.
constexpr std::array kVariables{
    Variable{"NCCL_DEBUG", read_nccl_debug},
    Variable{"TORCH_NCCL_BLOCKING_WAIT", read_blocking_wait},
    Variable{"TORCH_NCCL_NAN_CHECK",
             [](Settings& to, Value value) {
               read_check_nan(to, value);
               return true;
             }},
    Variable{"CUDA_DEVICE_MAX_CONNECTIONS",
             [](Settings& to, Value value) {
               to.has_one_gpu_queue = value == "1";
               return true;
             }},
    Variable{"NCCL_IB_DISABLE",
             [](Settings& to, Value value) {
               to.allow_rdma = !truth_of(value).value_or(false);
               return true;
             }},
    Variable{"NCCL_HOSTID", read_text<&Settings::host>},
    Variable{"GLOO_SOCKET_IFNAME", read_text<&Settings::interfaces>},
    Variable{"NCCL_SOCKET_IFNAME", read_text<&Settings::interfaces>},
    Variable{"SENNIT_INTERFACES", read_text<&Settings::interfaces>},
    Variable{"SENNIT_LOG", read_log, "error, warn, info or debug"},
    Variable{"SENNIT_LINKS", read_links, "a list from shm, rdma and tcp"},
    Variable{"SENNIT_CUDA_PATHS", read_cuda_paths, "a list from staged, device and nccl"},
    Variable{"SENNIT_CUDA_WAIT", read_cuda_wait, "host or stream"},
    Variable{"SENNIT_PORTS", read_ports, "a range of ports, such as 40000-40100"},
    Variable{"SENNIT_HOST", read_text<&Settings::host>},
    Variable{"SENNIT_SECRET", read_text<&Settings::secret>},
    Variable{"SENNIT_STORE_SECRET", read_text<&Settings::store_secret>},
    Variable{"SENNIT_WARN_SECONDS",
             [](Settings& to, Value value) { return read_seconds(to.warn_after, value); },
             "a positive number"},
    Variable{"SENNIT_UNREACHABLE_SECONDS",
             [](Settings& to, Value value) { return read_seconds(to.unreachable_after, value); },
             "a positive number"},
    Variable{"SENNIT_CACHE", read_text<&Settings::cache>},
    Variable{"SENNIT_RECORD", read_record, "a folder"},
    Variable{"SENNIT_CHECK_NAN", read_check_nan, "1 or 0"},
    // Only validated here. The Python package acts on SENNIT_REPLACE.
    Variable{"SENNIT_REPLACE", [](Settings&, Value value) { return truth_of(value).has_value(); },
             "1 or 0"},
};

// The variables that are kept in Settings::nccl, for cuda/nccl_config.cpp and links/verbs/ports.cpp
// to interpret.
constexpr std::array kNcclVariables{"NCCL_CONF_FILE",     "NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL",
                                    "NCCL_SOCKET_IFNAME", "NCCL_IB_HCA",      "NCCL_IB_GID_INDEX",
                                    "NCCL_IB_TC",         "NCCL_IB_SL",       "NCCL_IB_PKEY"};

// The entry that export_once() added. Its compare-exchange pairs with the load in
// process_environment().
std::atomic<char*> exported_entry = nullptr;

std::string value_in(const Environment& environment, std::string_view name) {
  const auto entry = environment.find(name);
  return entry != environment.end() ? entry->second : "";
}

// Expands a leading "~/". Returns an empty string if there is no home.
std::string with_home(const std::string& path, const Environment& environment) {
  if (!path.starts_with("~/")) return path;
  const std::string home = value_in(environment, "HOME");
  return home.empty() ? "" : home + path.substr(1);
}

// Returns the cache folder, which must be the one that the Python package chooses.
std::string cache_folder(std::string chosen, const Environment& environment) {
  const std::string caches = value_in(environment, "XDG_CACHE_HOME");
  if (chosen.empty()) chosen = concat(caches.empty() ? "~/.cache" : caches, "/sennit");
  return with_home(chosen, environment);
}

// Returns how many letters must be added, dropped or changed to turn `one` into `other`.
std::size_t edit_distance(std::string_view one, std::string_view other) {
  std::vector<std::size_t> row(other.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : one) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t changed = diagonal + (letter == other[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({changed, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

// Returns true the first time that this process passes `name`, so that each warning appears once.
bool is_first_warning_of(const std::string& name) {
  struct Warned {
    std::mutex mutex;
    std::set<std::string> names;
  };
  auto& warned = per_process<Warned>();
  const std::scoped_lock lock(warned.mutex);
  return warned.names.insert(name).second;
}

void warn_of_unknown(const Environment& environment, const Log& log) {
  constexpr std::size_t kMostEdits = 2;
  std::vector<std::string> known;
  for (const Variable& variable : kVariables) {
    if (variable.name.starts_with("SENNIT_")) known.emplace_back(variable.name);
  }
  for (const auto& [name, value] : environment) {
    const std::string given = lower_case(name);
    if (!given.starts_with("sen") || trimmed(value).empty()) continue;
    const auto edits = [&](const std::string& one) {
      return edit_distance(given, lower_case(one));
    };
    const std::string nearest = std::ranges::min(known, std::less(), edits);
    const bool is_near = edits(nearest) <= kMostEdits;
    if (name == nearest || !(is_near || name.starts_with("SENNIT_")) || !is_first_warning_of(name))
      continue;
    log.warn(printable(name), " is not a setting, and is ignored. ",
             is_near ? concat("Did you mean ", nearest, '?')
                     : concat("The settings are ", join(known, ", "), '.'));
  }
}

// Returns the Log that SENNIT_LOG selects. Unlike Settings::from(), ignores a bad value: the
// program may never use Sennit.
Log log_for(const Environment& environment) {
  Settings settings;
  const auto entry = environment.find("SENNIT_LOG");
  if (entry != environment.end()) read_log(settings, std::string(trimmed(entry->second)));
  return settings.log;
}

}  // namespace

std::optional<bool> truth_of(const std::string& value) {
  const std::string word = lower_case(value);
  if (word == "1" || word == "true" || word == "on" || word == "yes") return true;
  if (word == "0" || word == "false" || word == "off" || word == "no") return false;
  return std::nullopt;
}

void export_once(std::string_view name, std::string_view value) {
  char* entry = strdup(concat(name, '=', value).c_str());
  if (char* none = nullptr;
      entry != nullptr && exported_entry.compare_exchange_strong(none, entry)) {
    putenv(entry);  // NOLINT(concurrency-mt-unsafe)
  } else {
    std::free(entry);
  }
}

Environment process_environment() {
  Environment environment;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos && *entry != exported_entry) {
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return environment;
}

Settings Settings::from(const Environment& environment) {
  Settings settings;
  for (const Variable& variable : kVariables) {
    const auto entry = environment.find(variable.name);
    if (entry == environment.end()) continue;
    const std::string value(trimmed(entry->second));
    if (value.empty()) continue;
    if (!variable.read(settings, value)) {
      refuse(variable.name, " is ", in_quotes(value), ", but it must be ", variable.expected);
    }
    if (variable.read == read_text<&Settings::interfaces>) {
      settings.interfaces_variable = variable.name;
    }
  }
  for (const char* name : kNcclVariables) {
    const auto entry = environment.find(name);
    if (entry != environment.end() && !entry->second.empty()) settings.nccl.insert(*entry);
  }
  settings.cache = cache_folder(settings.cache, environment);
  if (const std::string given = settings.record; !given.empty()) {
    settings.record = with_home(given, environment);
    if (settings.record.empty())
      settings.log.warn("keeping no record in ", in_quotes(given), ": HOME is not set");
  }
  warn_of_unknown(environment, settings.log);
  return settings;
}

void detail::sennit_detail_warn(const char* text) noexcept try {
  log_for(process_environment()).warn(printable(text));
} catch (const std::exception& error) {
  log_exception(error);
}

void detail::sennit_detail_warn_of_unknown_settings() noexcept try {
  const Environment environment = process_environment();
  warn_of_unknown(environment, log_for(environment));
} catch (const std::exception& error) {
  log_exception(error);
}

}  // namespace sennit
