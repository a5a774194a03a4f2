#include "links/copy.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

namespace sennit {
namespace {

constexpr void (*kCopyPlainly)(std::byte*, const std::byte*, std::size_t) = &copy_bytes;

TEST(Copy, WritesExactlyItsRangeAtEveryAlignment) {
  std::array<std::byte, 400> from{};
  std::ranges::generate(from,
                        [next = 0]() mutable { return static_cast<std::byte>(next++ % 255 + 1); });
  for (const auto copy : {&copy_past_cache, &copy_within_cache, &copy_claiming, kCopyPlainly}) {
    for (std::size_t start = 0; start < 65; ++start) {
      for (std::size_t size = 0; size < 260; ++size) {
        std::array<std::byte, 400> to{};
        std::array<std::byte, 400> expected{};
        std::copy_n(&from[3], size, &expected[start]);
        copy(&to[start], &from[3], size);
        ASSERT_EQ(to, expected) << size << " bytes at " << start;
      }
    }
  }
}

}  // namespace
}  // namespace sennit
