#include "sennit/dtype.hpp"

#include <gtest/gtest.h>

#include <string>

#include "reduce/identity.hpp"
#include "reduce/kernels.hpp"
#include "support/reference.hpp"

namespace sennit {
namespace {

std::string operators_of(DType dtype) {
  std::string names;
  for (std::size_t index = 0; index < kOpCount; ++index) {
    const auto op = static_cast<Op>(index);
    if (can_reduce(dtype, op)) names.append(names.empty() ? "" : " ").append(name(op));
  }
  return names;
}

TEST(DType, NamesAreTorchs) {
  EXPECT_EQ(name(DType::boolean), "bool");
  EXPECT_EQ(name(DType::uint64), "uint64");
  EXPECT_EQ(name(DType::float8_e5m2fnuz), "float8_e5m2fnuz");
  EXPECT_EQ(name(DType::complex128), "complex128");
}

TEST(DType, EachKindHasItsOperators) {
  EXPECT_EQ(operators_of(DType::byte), "");
  EXPECT_EQ(operators_of(DType::boolean), "SUM PRODUCT MIN MAX BAND BOR BXOR");
  for (const DType dtype : {DType::int8, DType::uint64}) {
    EXPECT_EQ(operators_of(dtype), "SUM PRODUCT MIN MAX AVG BAND BOR BXOR");
  }
  for (const DType dtype : {DType::float8_e4m3fn, DType::bfloat16, DType::float64}) {
    EXPECT_EQ(operators_of(dtype), "SUM PRODUCT MIN MAX AVG PREMUL_SUM");
  }
  for (const DType dtype : {DType::complex32, DType::complex128}) {
    EXPECT_EQ(operators_of(dtype), "SUM PRODUCT AVG PREMUL_SUM");
  }
}

TEST(DType, ValuesOutsideTheEnumsAreNamedAndRefused) {
  EXPECT_EQ(name(static_cast<DType>(kDTypeCount)), "unknown");
  EXPECT_EQ(name(static_cast<Op>(kOpCount)), "unknown");
  EXPECT_FALSE(can_reduce(static_cast<DType>(kDTypeCount), Op::sum));
  EXPECT_FALSE(can_reduce(DType::int32, static_cast<Op>(kOpCount)));
}

TEST(AnIdentity, LeavesEveryValueAsItIs) {
  for (std::size_t number = 0; number < kDTypeCount; ++number) {
    const auto dtype = static_cast<DType>(number);
    for (const Op op : {Op::sum, Op::product, Op::min, Op::max, Op::band, Op::bor, Op::bxor}) {
      if (!can_reduce(dtype, op)) continue;
      const std::vector<std::byte> values = random_elements(dtype, 200, number);
      std::vector<std::byte> identity(values.size());
      fill_with_identity(identity, dtype, op);
      EXPECT_TRUE(
          same_bits(dtype, reference_reduce(dtype, op, std::array{identity, values}), values))
          << name(dtype) << ' ' << name(op);
    }
  }
}

TEST(AnIdentity, OfMinOrMaxIsTheTypesLimit) {
  const auto identity = []<class T>(Op op, T value) {
    fill_with_identity(std::as_writable_bytes(std::span(&value, 1)), dtype_of<T>(), op);
    return value;
  };
  EXPECT_EQ(identity(Op::min, 0.0), std::numeric_limits<double>::infinity());
  EXPECT_EQ(identity(Op::max, 0.0F), -std::numeric_limits<float>::infinity());
  EXPECT_EQ(identity(Op::min, std::int16_t{}), INT16_MAX);
  EXPECT_EQ(identity(Op::max, std::int64_t{}), INT64_MIN);
  EXPECT_EQ(identity(Op::min, std::uint32_t{}), UINT32_MAX);
}

}  // namespace
}  // namespace sennit
