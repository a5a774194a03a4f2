#include "base/text.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

namespace sennit {

std::string join(std::span<const std::string> pieces, std::string_view separator) {
  std::string text;
  for (const std::string& piece : pieces) {
    if (&piece != pieces.data()) text += separator;
    text += piece;
  }
  return text;
}

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string safe;
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    if (code < 0x20 || code == 0x7f) {
      safe += concat("\\x", kDigits[code / 16], kDigits[code % 16]);
    } else {
      safe += character;
    }
  }
  return safe;
}

std::string in_quotes(std::string_view text) { return concat('"', printable(text), '"'); }

std::string rank_list(std::span<const int> ranks) {
  std::vector<int> sorted(ranks.begin(), ranks.end());
  std::ranges::sort(sorted);
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < sorted.size(); first = ++last) {
    while (last + 1 < sorted.size() && sorted[last + 1] == sorted[last] + 1) ++last;
    runs.push_back(last == first ? concat(sorted[first])
                                 : concat(sorted[first], '-', sorted[last]));
  }
  return concat(sorted.size() == 1 ? "rank " : "ranks ", join(runs, ", "));
}

std::string seconds_text(std::chrono::duration<double> duration) {
  const long tenths = std::lround(duration.count() * 10);
  if (tenths >= 100 || tenths % 10 == 0) return concat(std::lround(duration.count()), " s");
  return concat(tenths / 10, '.', tenths % 10, " s");
}

}  // namespace sennit
