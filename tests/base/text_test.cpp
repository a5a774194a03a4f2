#include "base/text.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace sennit {
namespace {

using namespace std::chrono_literals;

TEST(Text, RanksAreListedAsRuns) {
  EXPECT_EQ(rank_list(std::vector{3}), "rank 3");
  EXPECT_EQ(rank_list(std::vector{5, 0, 2, 1, 8, 7}), "ranks 0-2, 5, 7-8");
}

TEST(Text, ControlCharactersAreEscaped) { EXPECT_EQ(in_quotes("a\x1b[2J\n"), R"("a\x1b[2J\x0a")"); }

TEST(Text, ShortTimesKeepATenth) {
  EXPECT_EQ(seconds_text(420ms), "0.4 s");
  EXPECT_EQ(seconds_text(3s), "3 s");
  EXPECT_EQ(seconds_text(75200ms), "75 s");
}

}  // namespace
}  // namespace sennit
