#include "options.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <iterator>
#include <optional>
#include <sstream>
#include <stdexcept>

#include "pattern.hpp"

namespace sennit::bench {
namespace {

constexpr int kMostRanks = 1024;
constexpr std::size_t kLargestSize = std::size_t{1} << 40;

[[noreturn]] void reject(std::string_view what, std::string_view text, std::string_view advice) {
  throw std::invalid_argument(
      std::string(what).append(" \"").append(text).append("\": ").append(advice));
}

std::string operation_names() {
  std::string names;
  for (const Operation& operation : operations())
    names.append(names.empty() ? "" : ", ").append(operation.name);
  return names;
}

int parse_ranks(std::string_view text) {
  int ranks = 0;
  const char* end = text.data() + text.size();
  // NOLINTNEXTLINE(*-data-usage): `end` bounds it
  if (std::from_chars(text.data(), end, ranks).ptr != end || ranks < 1 || ranks > kMostRanks) {
    reject("bad number of ranks", text, "give a number from 1 to " + std::to_string(kMostRanks));
  }
  return ranks;
}

DType parse_dtype(const std::string& text) {
  std::string spelled_out = text;
  if (text.starts_with("bf16")) spelled_out.replace(0, 2, "bfloat");
  if (text.starts_with("fp")) spelled_out.replace(0, 2, "float");
  std::string names;
  for (const DType dtype : Pattern::dtypes()) {
    if (name(dtype) == spelled_out) return dtype;
    names.append(names.empty() ? "" : ", ").append(name(dtype));
  }
  reject("unknown dtype", text, "choose from " + names);
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lowered;
}

// Splits a list at commas and spaces.
std::vector<std::string> words_in(std::string text) {
  std::ranges::replace(text, ',', ' ');
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

// Returns the power of two that a unit such as "K", "kb" or "KiB" stands for.
std::optional<std::size_t> shift_of(std::string_view unit) {
  const std::string text = lower_case(unit);
  if (text.empty() || text == "b" || text == "byte" || text == "bytes") return 0;
  const std::size_t index = std::string_view("kmgt").find(text.front());
  const std::string rest = text.substr(1);
  if (index == std::string_view::npos ||
      !(rest.empty() || rest == "b" || rest == "i" || rest == "ib")) {
    return std::nullopt;
  }
  return 10 * (index + 1);
}

std::size_t parse_size(std::string_view text) {
  double number = 0;
  const char* end = text.data() + text.size();
  // NOLINTNEXTLINE(*-data-usage): `end` bounds it
  const char* rest = std::from_chars(text.data(), end, number).ptr;
  const std::optional<std::size_t> shift = shift_of({rest, end});
  const double bytes = shift ? number * static_cast<double>(std::size_t{1} << *shift) : 0;
  const bool is_whole = shift > 0U || bytes == std::floor(bytes);
  if (!is_whole || !std::isfinite(bytes) || bytes < 1 ||
      bytes > static_cast<double>(kLargestSize)) {
    reject("bad size", text,
           "give bytes from 1 to 1024G, such as 8, 16K, 4 MiB or 1.5MB, or a range such as 1K..1M");
  }
  return static_cast<std::size_t>(std::llround(bytes));
}

// A unit, or the dots of a range, may stand apart from its number.
bool continues(const std::string& item, const std::string& word) {
  const std::string_view start = std::string_view(word).substr(0, word.find(".."));
  return item.ends_with("..") ||
         (shift_of(start) &&
          (start.empty() || std::isdigit(static_cast<unsigned char>(item.back())) != 0));
}

std::vector<std::size_t> parse_sizes(const std::string& text) {
  // "1,024" would be two sizes.
  if (text.find(",0") != std::string::npos && text.find(",0.") == std::string::npos)
    reject("bad size", text, "put no commas inside a number, and write it as 1024");
  std::vector<std::string> items;
  for (const std::string& word : words_in(text)) {
    if (items.empty() || !continues(items.back(), word)) items.emplace_back();
    items.back() += word;
  }
  if (items.empty()) items.emplace_back();  // which is refused below
  std::vector<std::size_t> sizes;
  for (const std::string_view item : items) {
    const std::size_t dots = item.find("..");
    const std::size_t first = parse_size(item.substr(0, dots));
    const std::size_t last =
        dots == std::string_view::npos ? first : parse_size(item.substr(dots + 2));
    if (last < first) reject("bad range of sizes", item, "put the smaller size first");
    for (std::size_t size = first; size <= last; size *= 2) sizes.push_back(size);
  }
  return sizes;
}

// Returns the name of the operation that "AllReduce" or "all-reduce" stands for, or else `word`.
std::string operation_for(const std::string& word) {
  const auto letters = [](std::string_view text) {
    std::string kept = lower_case(text);
    std::erase_if(kept, [](char letter) { return letter == '_' || letter == '-'; });
    return kept;
  };
  for (const Operation& operation : operations()) {
    if (letters(operation.name) == letters(word)) return std::string(operation.name);
  }
  return word;
}

// In the table's order, whatever the order of `names`.
std::vector<const Operation*> choose_operations(std::span<const std::string> names, int ranks) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(operations(), name, &Operation::name);
    if (found == operations().end())
      reject("unknown operation", name, "choose from " + operation_names());
    if (ranks < found->least_ranks) {
      reject("too few ranks for", name,
             "give --ranks " + std::to_string(found->least_ranks) + " or more");
    }
  }
  std::vector<const Operation*> chosen;
  for (const Operation& operation : operations()) {
    const bool wanted = names.empty() ? operation.runs_by_default && ranks >= operation.least_ranks
                                      : std::ranges::count(names, operation.name) != 0;
    if (wanted) chosen.push_back(&operation);
  }
  return chosen;
}

}  // namespace

std::string usage() {
  return R"(Usage: sennit-bench [option ...] [operation ...]

Times Sennit's calls between processes on this host, and checks their results.
Prints one line of JSON for each operation and size; `sennit bench` makes a table of them.

  --ranks N       how many processes (2)
  --link LINK     the only link to use: shm, rdma or tcp
  --device NAME   where the buffers are: cpu, or cuda for the GPUs in turn (cpu)
  --dtype NAME    the type of the elements (float32)
  --sizes LIST    bytes in a rank's largest buffer (8,1K,16K,256K,4M,64M); K, KB and KiB
                  are all 1024, and 1K..1M doubles
  --plain         print only the operation, the bytes and the microseconds

Operations: )" +
         operation_names() + "\nThe first six run if none is named.\n";
}

Options parse_options(std::span<const std::string_view> arguments) {
  Options options;
  std::vector<std::string> names;
  std::optional<std::string> sizes;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    const auto value = [&] {
      if (++i == arguments.size()) reject("missing value after", argument, "see --help");
      return arguments[i];
    };
    if (argument == "--help" || argument == "-h") {
      options.help = true;
    } else if (argument == "--plain") {
      options.plain = true;
    } else if (argument == "--ranks") {
      options.ranks = parse_ranks(value());
    } else if (argument == "--link") {
      options.link = lower_case(value());
      if (options.link != "shm" && options.link != "rdma" && options.link != "tcp")
        reject("unknown link", options.link, "choose shm, rdma or tcp");
    } else if (argument == "--device") {
      const std::string device = lower_case(value());
      options.on_gpu = device == "cuda";
      if (!options.on_gpu && device != "cpu")
        reject("unknown device", device, "choose cpu or cuda");
    } else if (argument == "--dtype") {
      options.dtype = parse_dtype(lower_case(value()));
    } else if (argument == "--sizes") {
      sizes = (sizes ? *sizes + " " : "").append(value());
    } else if (argument.starts_with('-')) {
      reject("unknown option", argument, "see --help");
    } else {
      for (const std::string& word : words_in(std::string(argument))) {
        // The shell has split a list such as `--sizes 1K, 4 MB`.
        const bool is_size = std::isdigit(static_cast<unsigned char>(word.front())) != 0 ||
                             shift_of(word.substr(0, word.find("..")));
        sizes&& is_size ? void(sizes->append(" ").append(word))
                        : names.push_back(operation_for(word));
      }
    }
  }
  if (sizes) options.sizes = parse_sizes(*sizes);
  options.operations = choose_operations(names, options.ranks);
  return options;
}

}  // namespace sennit::bench
