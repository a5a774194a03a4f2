#include "base/error.hpp"

#include <array>
#include <new>
#include <system_error>
#include <utility>

#include "base/limits.hpp"

namespace sennit {
namespace {

constexpr std::string_view kPrefix = "sennit: ";

std::string advice_for(int number) {
  switch (number) {
    case EMFILE:
      return concat(". Raise the limit of ", descriptor_limit(), " descriptors with `ulimit -n`.");
    case EFBIG:
      return ". Raise the limit on file size with `ulimit -f`.";
    case ENOMEM:
      return ". Check `ulimit -v`, and the host's free memory.";
    default:
      return "";
  }
}

}  // namespace

std::string_view name(Cause cause) {
  constexpr std::array kNames{"invalid_argument", "still_pending", "disagreement", "dead",
                              "departed",         "unreachable",   "frozen",       "late",
                              "deadlock",         "interrupted",   "aborted",      "incompatible",
                              "system",           "closed",        "nan"};
  static_assert(kNames.size() == static_cast<std::size_t>(Cause::nan) + 1);
  return kNames.at(static_cast<std::size_t>(cause));
}

Error::Error(Cause cause, const std::string& message, std::vector<int> ranks)
    : std::runtime_error(concat(kPrefix, message)), cause_(cause), ranks_(std::move(ranks)) {}

std::string errno_text(int number) { return std::generic_category().message(number); }

void throw_system_error(std::string_view action, int number) {
  if (number == ENOMEM) release_memory_reserve();
  throw Error(Cause::system,
              concat("cannot ", action, ": ", errno_text(number), advice_for(number)));
}

bool is_local_error(const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  return own == nullptr || own->cause() == Cause::system;
}

std::string message_of(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    release_memory_reserve();
    return concat("out of memory", advice_for(ENOMEM));
  }
  std::string_view text = error.what();
  if (text.starts_with(kPrefix)) text.remove_prefix(kPrefix.size());
  return std::string(text);
}

}  // namespace sennit
