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

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kPadding = " \t\r\n\"'";
  text.remove_prefix(std::min(text.find_first_not_of(kPadding), text.size()));
  return text.substr(0, text.find_last_not_of(kPadding) + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& character : lower) {
    if (character >= 'A' && character <= 'Z') character += 'a' - 'A';
  }
  return lower;
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(", "), text.size());
    const std::string_view word = trimmed(text.substr(0, end));
    if (!word.empty()) words.emplace_back(word);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return words;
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
