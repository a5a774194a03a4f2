#include "links/parcel.hpp"

#include <gtest/gtest.h>

#include <optional>

namespace sennit {
namespace {

class IdleLender final : public Lender {
 public:
  void take_back(Block& /*block*/) noexcept override {}
};

TEST(Parcel, IsWritableOnlyWhileNobodyElseCanReadIt) {
  EXPECT_FALSE(Parcel().is_writable());

  IdleLender lender;
  Block block{.lender = &lender};
  const Parcel parcel(block, 0);
  EXPECT_TRUE(parcel.is_writable());

  std::optional<Parcel> other = parcel;
  EXPECT_FALSE(parcel.is_writable());
  other.reset();
  EXPECT_TRUE(parcel.is_writable());

  block.is_shared = true;
  EXPECT_FALSE(parcel.is_writable());
}

}  // namespace
}  // namespace sennit
