#include "base/error.hpp"

#include <array>
#include <system_error>
#include <utility>

namespace sennit {
namespace {

constexpr std::string_view kPrefix = "sennit: ";

}  // namespace

std::string_view name(Cause cause) {
  constexpr std::array kNames{"invalid_argument", "still_pending", "disagreement", "dead",
                              "departed",         "unreachable",   "frozen",       "late",
                              "deadlock",         "interrupted",   "aborted",      "incompatible",
                              "system",           "closed"};
  static_assert(kNames.size() == static_cast<std::size_t>(Cause::closed) + 1);
  return kNames.at(static_cast<std::size_t>(cause));
}

Error::Error(Cause cause, const std::string& message, std::vector<int> ranks)
    : std::runtime_error(concat(kPrefix, message)), cause_(cause), ranks_(std::move(ranks)) {}

std::string errno_text(int number) { return std::generic_category().message(number); }

void throw_system_error(std::string_view action, int number) {
  const char* advice = number == EMFILE ? ". Raise the limit with `ulimit -n`." : "";
  throw Error(Cause::system, concat("cannot ", action, ": ", errno_text(number), advice));
}

std::string message_of(const std::exception& error) {
  std::string_view text = error.what();
  if (text.starts_with(kPrefix)) text.remove_prefix(kPrefix.size());
  return std::string(text);
}

}  // namespace sennit
