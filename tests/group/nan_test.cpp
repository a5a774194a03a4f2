// SENNIT_CHECK_NAN.
#include <gmock/gmock.h>

#include <cmath>
#include <thread>

#include "collectives/nan_check.hpp"
#include "support/job.hpp"

namespace sennit::test {
namespace {

template <class Format>
void expect_every_code_judged(DType dtype) {
  using Code = Format::Stored;
  for (std::uint32_t bits = 0; bits < 1U << (8 * sizeof(Code)); ++bits) {
    const auto code = static_cast<Code>(bits);
    ASSERT_EQ(holds_nan(dtype, std::as_bytes(std::span(&code, 1))), std::isnan(Format::widen(code)))
        << name(dtype) << ' ' << bits;
  }
}

TEST(Nan, IsToldFromEveryOtherCode) {
  expect_every_code_judged<element::Float8E4M3Fn>(DType::float8_e4m3fn);
  expect_every_code_judged<element::Float8E4M3Fnuz>(DType::float8_e4m3fnuz);
  expect_every_code_judged<element::Float8E5M2>(DType::float8_e5m2);
  expect_every_code_judged<element::Float8E5M2Fnuz>(DType::float8_e5m2fnuz);
  expect_every_code_judged<element::Float8E8M0Fnu>(DType::float8_e8m0fnu);
  expect_every_code_judged<element::Float16>(DType::float16);
  expect_every_code_judged<element::Float16>(DType::complex32);
  expect_every_code_judged<element::BFloat16>(DType::bfloat16);
}

template <class T>
void expect_found_anywhere() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values(700, Limits::infinity());
  values[1] = -Limits::infinity();
  for (T& value : values) {
    ASSERT_FALSE(holds_nan(dtype_of<T>(), std::as_bytes(std::span(values))));
    for (const T nan : {Limits::quiet_NaN(), -Limits::quiet_NaN(), Limits::signaling_NaN()}) {
      const T before = std::exchange(value, nan);
      ASSERT_TRUE(holds_nan(dtype_of<T>(), std::as_bytes(std::span(values))));
      value = before;
    }
  }
}

TEST(Nan, IsFoundAnywhere) {
  expect_found_anywhere<float>();
  expect_found_anywhere<double>();
}

void reduce_by(Kind kind, Group& group, std::vector<float>& data, bool async) {
  std::vector<float> share(data.size() / static_cast<std::size_t>(group.size()));
  const CallOptions how{.async = async};
  (kind == Kind::all_reduce ? group.all_reduce(std::span(data), Op::sum, how)
   : kind == Kind::reduce   ? group.reduce(std::span(data), 0, Op::sum, how)
                            : group.reduce_scatter(std::span(data), std::span(share), Op::sum, how))
      .wait();
}

TEST(Nan, IsTracedToItsRanksOnEveryRank) {
  for (const Kind kind : {Kind::all_reduce, Kind::reduce, Kind::reduce_scatter}) {
    for (const std::size_t count : {4, 200'000}) {
      const Job job{.placement = placed(4, count == 4 ? 1 : 2),
                    .environment = {{"SENNIT_CHECK_NAN", "1"}}};
      const auto errors = job.try_run([&](Group& group) {
        std::vector<float> data(count, 1);
        reduce_by(kind, group, data, false);
        EXPECT_EQ(data[3],
                  kind == Kind::all_reduce || (kind == Kind::reduce && group.rank() == 0) ? 4 : 1);
        std::array<float, 1> moved{NAN};
        group.broadcast(std::span(moved), 0);
        if (group.rank() % 2 == 1) data[group.rank() == 1 ? 0 : count - 1] = NAN;
        reduce_by(kind, group, data, group.rank() < 2);
      });
      for (const std::optional<Error>& error : errors) {
        ASSERT_TRUE(error);
        EXPECT_THAT(error->what(),
                    testing::HasSubstr(concat("ranks 1, 3 fed a NaN into ", name(kind))));
        EXPECT_EQ(error->cause(), Cause::nan);
        EXPECT_EQ(error->ranks(), (std::vector{1, 3}));
      }
    }
  }
}

TEST(Nan, IsLookedForByAllIfOneRankAsks) {
  MemoryStore store;
  std::array<std::optional<Error>, 2> errors;
  const auto be_rank = [&](int rank) {
    const Job job{.placement = placed(2),
                  .environment = {{"TORCH_NCCL_NAN_CHECK", rank == 0 ? "1" : "0"}}};
    Group group = job.join(store, rank);
    std::array<double, 1> data{1};
    errors.at(rank) =
        error_of([&] { group.all_reduce(std::span(data), {Op::premul_sum, rank == 1 ? NAN : 2}); });
  };
  std::thread other(be_rank, 1);
  be_rank(0);
  other.join();
  for (const std::optional<Error>& error : errors) {
    EXPECT_EQ(error.value_or(Error(Cause::system, "")).ranks(), std::vector{1});
  }
}

}  // namespace
}  // namespace sennit::test
