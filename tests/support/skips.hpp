// Tells scripts/check-skips what a test program has left out.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>

// For a test that needs something of Linux which qemu does not pass on to an Arm program.
#ifdef SENNIT_EMULATED
#define SENNIT_SKIP_UNDER_QEMU(lack) GTEST_SKIP() << "qemu lacks " lack
#else
#define SENNIT_SKIP_UNDER_QEMU(lack)
#endif

namespace sennit::test {

// Adds a line to the file that TEST_SKIP_LOG names, if it is set. The line is one write, since
// several processes share the file.
inline void record_skip(const std::string& test, const std::string& why) {
  const char* path = std::getenv("TEST_SKIP_LOG");  // NOLINT(concurrency-mt-unsafe)
  if (path == nullptr || *path == '\0') return;
  std::string line = test + ": " + why;
  std::ranges::replace(line, '\n', ' ');
  std::ofstream log(path, std::ios::app);
  log << line + '\n' << std::flush;
  if (!log) throw std::runtime_error(std::string("cannot record a skip in ") + path);
}

}  // namespace sennit::test
