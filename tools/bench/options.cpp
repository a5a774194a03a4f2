#include "options.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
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

DType parse_dtype(std::string_view text) {
  std::string names;
  for (const DType dtype : Pattern::dtypes()) {
    if (name(dtype) == text) return dtype;
    names.append(names.empty() ? "" : ", ").append(name(dtype));
  }
  reject("unknown dtype", text, "choose from " + names);
}

std::size_t parse_size(std::string_view text) {
  std::size_t number = 0;
  const char* end = text.data() + text.size();
  // NOLINTNEXTLINE(*-data-usage): `end` bounds it
  const char* rest = std::from_chars(text.data(), end, number).ptr;
  std::size_t shift = 0;
  if (rest + 1 == end) {
    const auto unit = static_cast<char>(std::toupper(static_cast<unsigned char>(*rest)));
    if (const std::size_t index = std::string_view("BKMG").find(unit);
        index != std::string_view::npos) {
      shift = 10 * index;
      ++rest;
    }
  }
  if (rest != end || number == 0 || number > kLargestSize >> shift) {
    reject("bad size", text, "give bytes from 1 to 1024G, such as 8, 16K or 4M");
  }
  return number << shift;
}

std::vector<std::size_t> parse_sizes(std::string_view text) {
  std::vector<std::size_t> sizes;
  for (std::size_t start = 0; start <= text.size();) {
    const std::string_view item = text.substr(start, text.find(',', start) - start);
    start += item.size() + 1;
    const std::size_t dots = item.find("..");
    const std::size_t first = parse_size(item.substr(0, dots));
    const std::size_t last =
        dots == std::string_view::npos ? first : parse_size(item.substr(dots + 2));
    if (last < first) reject("bad range of sizes", item, "put the smaller size first");
    for (std::size_t size = first; size <= last; size *= 2) sizes.push_back(size);
  }
  return sizes;
}

// In the table's order, whatever the order of `names`.
std::vector<const Operation*> choose_operations(std::span<const std::string_view> names,
                                                int ranks) {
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
  --sizes LIST    bytes in a rank's largest buffer (8,1K,16K,256K,4M,64M); 1K..1M doubles
  --plain         print only the operation, the bytes and the microseconds

Operations: )" +
         operation_names() + "\nThe first six run if none is named.\n";
}

Options parse_options(std::span<const std::string_view> arguments) {
  Options options;
  std::vector<std::string_view> names;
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
      options.link = value();
      if (options.link != "shm" && options.link != "rdma" && options.link != "tcp")
        reject("unknown link", options.link, "choose shm, rdma or tcp");
    } else if (argument == "--device") {
      const std::string_view device = value();
      options.on_gpu = device == "cuda";
      if (!options.on_gpu && device != "cpu")
        reject("unknown device", device, "choose cpu or cuda");
    } else if (argument == "--dtype") {
      options.dtype = parse_dtype(value());
    } else if (argument == "--sizes") {
      options.sizes = parse_sizes(value());
    } else if (argument.starts_with('-')) {
      reject("unknown option", argument, "see --help");
    } else {
      names.push_back(argument);
    }
  }
  options.operations = choose_operations(names, options.ranks);
  return options;
}

}  // namespace sennit::bench
