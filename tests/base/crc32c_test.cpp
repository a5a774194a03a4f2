#include "base/crc32c.hpp"

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <vector>

namespace sennit {
namespace {

// The values are those of RFC 3720, and the usual check value.
TEST(Crc32c, EveryMethodGivesThePublishedValues) {
  std::array<std::uint8_t, 32> rising{};
  std::iota(rising.begin(), rising.end(), 0);
  for (const Crc32cMethod method : crc32c_methods()) {
    EXPECT_EQ(method(nullptr, std::as_bytes(std::span(std::string_view("123456789"))), 0),
              0xe3069283);
    EXPECT_EQ(method(nullptr, std::array<std::byte, 32>{}, 0), 0x8a9136aa);
    EXPECT_EQ(method(nullptr, std::as_bytes(std::span(rising)), 0), 0x46dd794eU);
    EXPECT_EQ(method(nullptr, {}, 0), 0U);
  }
}

TEST(Crc32c, AllMethodsAgreeAtAnySizeAlignmentAndCut) {
  std::mt19937 random(1);  // NOLINT(*-msc32-c, *-msc51-cpp, *-random-generator-seed): repeatable
  std::vector<std::byte> source(70'000);
  for (std::byte& byte : source) byte = static_cast<std::byte>(random());
  for (std::size_t size = 0; size < 65'000; size += 1 + size / 200) {
    const auto bytes = std::span(source).subspan(random() % 64, size);
    const std::uint32_t expected = crc32c_methods().front()(nullptr, bytes, 0);
    const std::size_t cut = random() % (size + 1);
    for (const Crc32cMethod method : crc32c_methods()) {
      std::vector<std::byte> copy(size + 2);
      ASSERT_EQ(method(&copy[1], bytes, 0), expected) << size;
      ASSERT_TRUE(std::ranges::equal(std::span(copy).subspan(1, size), bytes)) << size;
      ASSERT_TRUE(copy.front() == std::byte{} && copy.back() == std::byte{}) << size;
      ASSERT_EQ(method(nullptr, bytes.subspan(cut), method(nullptr, bytes.first(cut), 0)),
                expected);
    }
  }
}

}  // namespace
}  // namespace sennit
