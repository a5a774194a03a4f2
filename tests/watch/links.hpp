// Runs a test once over each kind of link.
#pragma once

#include "support/expectations.hpp"

namespace sennit::test {

// Long enough for the ranks that are on time, even on a busy machine.
inline constexpr std::chrono::milliseconds kShortTimeout = 1s;

class OverEachLink : public testing::TestWithParam<std::string> {
 protected:
  // The timeout is longer than a test's patience, so an error that waited for it is a failure.
  static Processes ranks(int count, std::set<int> absent = {}) {
    return {{placed(count), {.timeout = 5min}, {{"SENNIT_LINKS", GetParam()}}}, std::move(absent)};
  }
};

inline Buffer floats(std::size_t count, DType dtype = DType::float32) {
  // Calls that failed or were left pending may hold on to their buffers.
  static auto& kept = *new std::list<std::vector<float>>;
  return {kept.emplace_back(count).data(), count, dtype};
}

}  // namespace sennit::test

#define SENNIT_OVER_EACH_LINK(suite)                               \
  using suite = OverEachLink; /* NOLINT(*-macro-parentheses) */    \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("shm", "tcp"), \
                           [](const auto& test) { return test.param; })
