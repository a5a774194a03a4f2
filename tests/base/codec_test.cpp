#include "base/codec.hpp"

#include <gtest/gtest.h>

namespace sennit {
namespace {

struct Sample {
  static auto fields(auto& self) { return std::tie(self.op, self.names, self.choice, self.extra); }
  bool operator==(const Sample&) const = default;

  Op op = Op::sum;
  std::vector<std::string> names;
  std::variant<bool, std::int64_t> choice;
  std::optional<std::array<std::uint16_t, 2>> extra;
};

TEST(Codec, ReadsWhatItWroteAndNoPartOfIt) {
  const Sample sample{Op::max, {"", std::string("a\0b", 3)}, std::int64_t{-5}, {{7, 8}}};
  const std::string bytes = encode(sample);
  EXPECT_EQ(decode<Sample>(bytes), sample);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(decode<Sample>(bytes.substr(0, size))) << size;
  }
}

TEST(Codec, RefusesUnknownValuesAndLengthsThatNothingBacks) {
  EXPECT_FALSE(decode<Op>("\x7f"));
  EXPECT_FALSE((decode<std::variant<bool, char>>("\x02x")));
  EXPECT_FALSE(decode<std::string>("\xff\xff\xff\xffshort"));
  EXPECT_FALSE(decode<std::vector<std::uint64_t>>("\xff\xff\xff\xffshort"));
}

}  // namespace
}  // namespace sennit
