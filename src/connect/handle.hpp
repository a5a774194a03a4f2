// The text by which a process lets others find it, with no store in common.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "connect/process_info.hpp"

namespace sennit {

struct Handle {
  // Returns nothing unless `text` is the whole and unaltered text() of a Handle.
  static std::optional<Handle> parse(std::string_view text);
  // Letters, digits and one hyphen. It holds the process's token, so no message may show it.
  [[nodiscard]] std::string text() const;

  static auto fields(auto& self) { return std::tie(self.process, self.id); }

  ProcessInfo process;
  std::uint64_t id = 0;  // random, since a process may have several handles
};

}  // namespace sennit
