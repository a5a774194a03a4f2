// Compares the ranks' paces, to find a rank or a link that slows the job down.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "watch/evidence.hpp"

namespace sennit {

// Ranks are global.
struct Slowness {
  [[nodiscard]] std::string straggler_json() const;
  [[nodiscard]] std::string link_json() const;

  std::optional<int> straggler;
  std::vector<int> link;  // the ranks at its two ends, or none
  std::string text;       // one line, or empty if nothing stands out
};

Slowness find_slowness(const Evidence& evidence);

}  // namespace sennit
