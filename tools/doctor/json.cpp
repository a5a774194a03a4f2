#include "json.hpp"

#include <vector>

#include "base/text.hpp"

namespace sennit::doctor::json {

std::string object(std::initializer_list<std::pair<std::string_view, std::string>> fields) {
  std::vector<std::string> items;
  for (const auto& [key, value] : fields) items.push_back(concat(text(key), ':', value));
  return concat('{', join(items, ","), '}');
}

std::string list(std::span<const std::string> items) { return concat('[', join(items, ","), ']'); }

std::string text(std::string_view value) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string quoted = "\"";
  for (const char character : value) {
    const auto code = static_cast<unsigned char>(character);
    const bool is_plain = code >= ' ' && character != '"' && character != '\\';
    quoted +=
        is_plain ? concat(character) : concat("\\u00", kDigits[code / 16], kDigits[code % 16]);
  }
  return quoted + '"';
}

}  // namespace sennit::doctor::json
