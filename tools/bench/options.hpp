// The benchmark's command line.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "operations.hpp"
#include "sennit/dtype.hpp"

namespace sennit::bench {

struct Options {
  bool help = false;
  bool plain = false;
  bool on_gpu = false;
  int ranks = 2;
  std::string link;  // empty leaves the choice to Sennit
  DType dtype = DType::float32;
  // Of the largest buffer on one rank, in bytes.
  std::vector<std::size_t> sizes{8, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20};
  std::vector<const Operation*> operations;
};

std::string usage();

// Throws std::invalid_argument.
Options parse_options(std::span<const std::string_view> arguments);

}  // namespace sennit::bench
