#include "reduce/reducer.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cfenv>
#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "support/reference.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace sennit {
namespace {

using Bytes = std::vector<std::byte>;

template <class T>
Bytes bytes_of(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

std::vector<Bytes> random_inputs(DType dtype, std::size_t count, int ranks) {
  std::vector<Bytes> inputs;
  inputs.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) inputs.push_back(random_elements(dtype, count, rank));
  return inputs;
}

std::vector<double> factors_for(std::size_t ranks) {
  std::vector<double> factors(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank)
    factors[rank] = 0.3 + (0.1 * static_cast<double>(rank));
  return factors;
}

void for_each_reduction(const std::function<void(DType, Op)>& body) {
  for (std::size_t dtype_index = 0; dtype_index < kDTypeCount; ++dtype_index) {
    for (std::size_t op_index = 0; op_index < kOpCount; ++op_index) {
      const auto dtype = static_cast<DType>(dtype_index);
      const auto op = static_cast<Op>(op_index);
      SCOPED_TRACE(concat(name(dtype), " ", name(op)));
      if (can_reduce(dtype, op)) body(dtype, op);
    }
  }
}

// One reduction under way, as a list of terms.
class Tree {
 public:
  Tree(const InstructionSet& set, DType dtype, Op op, std::span<const Bytes> inputs)
      : reducer_(dtype, op, static_cast<int>(inputs.size()), *set.kernels),
        count_(inputs[0].size() / size_of(dtype)) {
    const std::vector<double> factors = factors_for(inputs.size());
    for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
      std::byte* data = allocate(reducer_.input_size());
      std::ranges::copy(inputs[rank], data);
      if (reducer_.scales()) {
        std::byte* scaled = allocate(reducer_.partial_size());
        Reducer(dtype, {op, factors[rank]}, 0, *set.kernels).scale(data, count_, scaled);
        data = scaled;
      }
      terms_.push_back({data, static_cast<int>(rank), reducer_.scales()});
    }
  }

  // Replaces the terms of ranks [first, last) with their partial, in place if it can.
  void fold(int first, int last) {
    const auto begin = std::ranges::lower_bound(terms_, first, {}, &Term::first_rank);
    const auto end = std::ranges::lower_bound(terms_, last, {}, &Term::first_rank);
    const bool fits = begin->is_partial || reducer_.input_size() == reducer_.partial_size();
    std::byte* partial = fits ? memory_of(*begin) : allocate(reducer_.partial_size());
    reducer_.fold({begin, end}, count_, partial);
    *begin = {partial, first, true};
    terms_.erase(begin + 1, end);
  }

  Bytes finish() {
    std::byte* result = allocate(reducer_.input_size());
    reducer_.finish(terms_, count_, result);
    return read(result);
  }

  // The result and its copy, written over the last term and the first.
  std::pair<Bytes, Bytes> finish_in_place() {
    std::byte* result = memory_of(terms_.back());
    std::byte* copy = memory_of(terms_.front());
    reducer_.finish(terms_, count_, result, copy);
    return {read(result), read(copy)};
  }

 private:
  // Misaligned, and ending where its allocation does so that ASan sees an overrun.
  std::byte* allocate(std::size_t element_size) {
    const std::size_t skew = 1 + (memory_.size() % 5);
    return memory_.emplace_back(skew + (count_ * element_size)).data() + skew;
  }
  static std::byte* memory_of(const Term& term) { return const_cast<std::byte*>(term.data); }
  Bytes read(const std::byte* data) const {
    return {data, data + (count_ * reducer_.input_size())};
  }

  Reducer reducer_;
  std::size_t count_;
  std::deque<Bytes> memory_;
  std::vector<Term> terms_;
};

Bytes expected_of(DType dtype, Op op, std::span<const Bytes> inputs) {
  return reference_reduce(dtype, op, inputs, factors_for(inputs.size()));
}

// Each instruction set that this CPU has must give `expected`.
void expect_result(DType dtype, Op op, const std::vector<Bytes>& inputs, const Bytes& expected) {
  for (const InstructionSet& set : instruction_sets()) {
    EXPECT_TRUE(same_bits(dtype, Tree(set, dtype, op, inputs).finish(), expected))
        << set.name << ", " << inputs.size() << " ranks, " << expected.size() << " bytes";
  }
}

void expect_reference(DType dtype, Op op, const std::vector<Bytes>& inputs) {
  expect_result(dtype, op, inputs, expected_of(dtype, op, inputs));
}

// The reference is compiled for each processor too. This digest is the same for all of them.
TEST(Reducer, GivesTheSameBitsOnEveryProcessor) {
  for (const InstructionSet& set : instruction_sets()) {
    std::uint64_t digest = 0;
    for_each_reduction([&](DType dtype, Op op) {
      for (const int ranks : {2, 5}) {
        const Bytes result = Tree(set, dtype, op, random_inputs(dtype, 301, ranks)).finish();
        for (const std::byte byte : result) digest = mix(digest, static_cast<std::uint64_t>(byte));
      }
    });
    EXPECT_EQ(digest, 7517444732362640163U) << set.name;
  }
}

TEST(Reducer, MatchesTheReferenceAtEveryLength) {
  for_each_reduction([](DType dtype, Op op) {
    for (const std::size_t count : {0, 1, 2, 7, 16, 33, 127, 4099}) {
      for (const int ranks : {1, 2, 3})
        expect_reference(dtype, op, random_inputs(dtype, count, ranks));
    }
  });
}

TEST(Reducer, MatchesTheReferenceForRaggedTrees) {
  for_each_reduction([](DType dtype, Op op) {
    for (const int ranks : {4, 5, 6, 7, 8, 11, 21})
      expect_reference(dtype, op, random_inputs(dtype, 75, ranks));
  });
  expect_reference(DType::bfloat16, Op::avg, random_inputs(DType::bfloat16, 40, 3001));
}

// Random bytes make NaNs, subnormals, overflows, and bools other than 0 and 1.
TEST(Reducer, MatchesTheReferenceForAnyBits) {
  for_each_reduction([](DType dtype, Op op) {
    for (const int ranks : {1, 2, 5}) {
      expect_reference(dtype, op, random_inputs(DType::uint8, 2001 * size_of(dtype), ranks));
    }
  });
}

TEST(Reducer, FoldingBlocksFirstChangesNothing) {
  constexpr int kRanks = 11;
  const std::vector<std::vector<std::pair<int, int>>> plans{
      {{0, 2}}, {{2, 4}, {8, 11}}, {{0, 8}}, {{4, 6}, {4, 8}, {0, 8}, {8, 11}}, {{0, kRanks}}};
  for_each_reduction([&](DType dtype, Op op) {
    const std::vector<Bytes> inputs = random_inputs(dtype, 1100, kRanks);
    const Bytes expected = expected_of(dtype, op, inputs);
    for (const InstructionSet& set : instruction_sets()) {
      for (const auto& plan : plans) {
        Tree tree(set, dtype, op, inputs);
        for (const auto& [first, last] : plan) tree.fold(first, last);
        EXPECT_TRUE(same_bits(dtype, tree.finish(), expected))
            << set.name << testing::PrintToString(plan);
      }
    }
  });
}

TEST(Reducer, ResultAndCopyMayBeTerms) {
  for_each_reduction([](DType dtype, Op op) {
    if (op == Op::premul_sum && Reducer(dtype, op, 1).partial_size() != size_of(dtype)) return;
    for (const int ranks : {1, 2, 5}) {
      const std::vector<Bytes> inputs = random_inputs(dtype, 4133, ranks);
      const Bytes expected = expected_of(dtype, op, inputs);
      for (const InstructionSet& set : instruction_sets()) {
        const auto [result, copy] = Tree(set, dtype, op, inputs).finish_in_place();
        EXPECT_TRUE(same_bits(dtype, result, expected)) << set.name << ", " << ranks << " ranks";
        EXPECT_TRUE(same_bits(dtype, copy, expected)) << set.name << ", " << ranks << " ranks";
      }
    }
  });
}

TEST(Reducer, EveryPairOfFloat8sMatchesTheReference) {
  std::vector<Bytes> inputs(2, Bytes(1 << 16));
  for (std::size_t i = 0; i < inputs[0].size(); ++i) {
    inputs[0][i] = static_cast<std::byte>(i >> 8);
    inputs[1][i] = static_cast<std::byte>(i);
  }
  for_each_reduction([&](DType dtype, Op op) {
    if (name(dtype).starts_with("float8")) expect_reference(dtype, op, inputs);
  });
}

TEST(Reducer, Every16BitFloatMatchesTheReference) {
  std::vector<std::uint16_t> codes(1 << 16);
  for (std::size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<std::uint16_t>(i);
  std::vector<Bytes> inputs{bytes_of(codes)};
  for (std::uint16_t& code : codes) code ^= 0x8000;  // the negations
  inputs.push_back(bytes_of(codes));
  const std::vector<Bytes> neighbours{inputs[0], random_elements(DType::uint16, codes.size(), 1)};
  for_each_reduction([&](DType dtype, Op op) {
    if (!name(dtype).ends_with("float16")) return;
    expect_reference(dtype, op, inputs);
    expect_reference(dtype, op, neighbours);
  });
}

// The remaining tests state their results, and so check the reference too. Each value is repeated,
// to pass through both a vector loop and its tail.
template <class T>
void expect_value(DType dtype, Op op, const std::vector<T>& values, T expected) {
  constexpr std::size_t kCount = 131;
  std::vector<Bytes> inputs;
  inputs.reserve(values.size());
  for (const T value : values) inputs.push_back(bytes_of(std::vector<T>(kCount, value)));
  const Bytes result = bytes_of(std::vector<T>(kCount, expected));
  SCOPED_TRACE(concat(name(dtype), " ", name(op), " ", testing::PrintToString(values)));
  expect_result(dtype, op, inputs, result);
  EXPECT_TRUE(same_bits(dtype, expected_of(dtype, op, inputs), result));
}

TEST(Reducer, TheOrderIsAPairwiseTree) {
  // From left to right, each 1 would be lost.
  expect_value<float>(DType::float32, Op::sum, {0x1p24, 1, 1, 1, 1}, 0x1p24 + 4);
}

TEST(Reducer, NarrowFloatsAreRoundedOnce) {
  // 256 + 1 + 1 is 258, where rounding each step would leave 256.
  expect_value<std::uint16_t>(DType::bfloat16, Op::sum, {0x4380, 0x3F80, 0x3F80}, 0x4381);
  // The average of two largest numbers does not overflow on the way.
  expect_value<std::uint16_t>(DType::float16, Op::avg, {0x7BFF, 0x7BFF}, 0x7BFF);
}

TEST(Reducer, TheAverageOfIntegersIsTheWrappedSumDividedTowardZero) {
  expect_value<std::int32_t>(DType::int32, Op::avg, {-3, -4}, -3);
  expect_value<std::int8_t>(DType::int8, Op::avg, {100, 100, 1}, -18);
  expect_value<std::uint8_t>(DType::uint8, Op::avg, {100, 100, 1}, 67);
  expect_value<std::int64_t>(DType::int64, Op::avg, {INT64_MAX, 1}, INT64_MIN / 2);
  expect_value<std::uint64_t>(DType::uint64, Op::avg, {UINT64_MAX, 0}, UINT64_MAX / 2);
  // The number of ranks does not fit the dtype.
  expect_value<std::int8_t>(DType::int8, Op::avg, std::vector<std::int8_t>(256, 1), 0);
}

TEST(Reducer, EachFloat8OverflowsInItsOwnWay) {
  expect_value<std::uint8_t>(DType::float8_e4m3fn, Op::sum, {0xFE, 0xFE}, 0xFE);
  expect_value<std::uint8_t>(DType::float8_e5m2, Op::sum, {0xFB, 0xFB}, 0xFC);
  expect_value<std::uint8_t>(DType::float8_e4m3fnuz, Op::sum, {0x7F, 0x7F}, 0x80);
  expect_value<std::uint8_t>(DType::float8_e5m2fnuz, Op::sum, {0x7F, 0x7F}, 0x80);
  expect_value<std::uint8_t>(DType::float8_e8m0fnu, Op::sum, {0xFE, 0xFE}, 0xFF);
}

template <class T>
void expect_nan_wins_and_zeros_are_ordered() {
  constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  for (const Op op : {Op::min, Op::max}) {
    expect_value<T>(dtype_of<T>(), op, {kNan, kInfinity}, kNan);
    expect_value<T>(dtype_of<T>(), op, {-kInfinity, kNan}, kNan);
    expect_value<T>(dtype_of<T>(), op, {0.0, -0.0}, op == Op::min ? -0.0 : 0.0);
    expect_value<T>(dtype_of<T>(), op, {-0.0, 0.0}, op == Op::min ? -0.0 : 0.0);
  }
}

TEST(Reducer, NanWinsAndMinusZeroIsLower) {
  expect_nan_wins_and_zeros_are_ordered<float>();
  expect_nan_wins_and_zeros_are_ordered<double>();
}

TEST(Reducer, IntegersWrap) {
  expect_value<std::int32_t>(DType::int32, Op::sum, {INT32_MAX, 1}, INT32_MIN);
  expect_value<std::uint16_t>(DType::uint16, Op::product, {0xFFFF, 0xFFFF}, 1);
}

TEST(Reducer, AnyNonzeroByteIsTrue) {
  expect_value<std::uint8_t>(DType::boolean, Op::product, {2, 4}, 1);
  expect_value<std::uint8_t>(DType::boolean, Op::sum, {128, 128}, 1);
  expect_value<std::uint8_t>(DType::boolean, Op::bxor, {2, 4}, 0);
}

TEST(Reducer, TheThreadsRoundingModeIsIgnoredAndKept) {
  const std::vector<Bytes> inputs = random_inputs(DType::float32, 100, 3);
  const Bytes expected = expected_of(DType::float32, Op::avg, inputs);
  std::fesetround(FE_UPWARD);
  expect_result(DType::float32, Op::avg, inputs, expected);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
}

#ifdef __x86_64__
TEST(Reducer, FlushingToZeroIsIgnoredAndKept) {
  constexpr unsigned kFlush = 0x8040;  // FTZ and DAZ
  const std::vector<Bytes> inputs(3, bytes_of(std::vector<std::uint32_t>(100, 1000)));
  for (const Op op : {Op::sum, Op::premul_sum}) {
    const Bytes expected = expected_of(DType::float32, op, inputs);
    const unsigned saved = _mm_getcsr();
    _mm_setcsr(saved | kFlush);
    expect_result(DType::float32, op, inputs, expected);
    EXPECT_EQ(_mm_getcsr() & kFlush, kFlush);
    _mm_setcsr(saved);
  }
}
#endif

}  // namespace
}  // namespace sennit
