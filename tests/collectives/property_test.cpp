// Random calls on random placements give the one-process answer, bit for bit.
// The calls are the same on every run, unless `--gtest_shuffle` is given, as a slow run does. Then
// they follow GoogleTest's seed, which it prints, and which changes on each repetition.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "collectives/scenario.hpp"
#include "collectives/selector.hpp"
#include "group/request.hpp"
#include "links/copy.hpp"
#include "reduce/kernels.hpp"
#include "support/job.hpp"

namespace sennit::test {
namespace {

class Dice {
 public:
  explicit Dice(int test_seed) : random_(mix(run_seed(), static_cast<std::uint64_t>(test_seed))) {}

  template <class T>
  T below(T limit) {
    return static_cast<T>(random_() % static_cast<std::uint64_t>(limit));
  }

  Placement placement(int ranks) {
    const int hosts = 1 + below(ranks);
    switch (below(4)) {
      case 0:
        return placed(ranks);
      case 1:
        return placed(ranks, ranks);
      case 2:
        return placed(ranks, hosts);
      default:
        Placement scattered(static_cast<std::size_t>(ranks));
        std::ranges::generate(scattered, [&] { return below(hosts); });
        return scattered;
    }
  }

  Scenario scenario(int ranks) {
    constexpr std::array kKinds{Kind::all_reduce, Kind::all_reduce,    Kind::reduce_scatter,
                                Kind::all_gather, Kind::all_to_all,    Kind::reduce,
                                Kind::broadcast,  Kind::gather,        Kind::scatter,
                                Kind::scan,       Kind::exclusive_scan};
    Scenario call{.kind = kKinds[below(kKinds.size())], .root = below(ranks), .seed = random_()};
    do {
      call.dtype = static_cast<DType>(below(kDTypeCount));
      call.op = reduces(call.kind) ? static_cast<Op>(below(kOpCount)) : Op::sum;
    } while (call.dtype == DType::object ||
             (reduces(call.kind) && !can_reduce(call.dtype, call.op)) ||
             (call.kind == Kind::exclusive_scan && call.op == Op::avg));
    call.count = count(call, static_cast<std::size_t>(ranks));
    call.uneven = below(3) == 0;
    call.in_place = below(3) == 0;
    call.async = below(3) == 0;
    return call;
  }

 private:
  static std::uint64_t run_seed() {
    const int seed = testing::UnitTest::GetInstance()->random_seed();
    return GTEST_FLAG_GET(shuffle) ? static_cast<std::uint64_t>(seed) : 0;
  }

  // Every threshold is a power of two in the bytes of a part, or of its float32 partial, or that
  // times or over the number of ranks or of peers.
  std::size_t count(const Scenario& call, std::size_t ranks) {
    if (below(8) == 0) return below(std::size_t{3});
    // The model reduces slowly, and all ranks' data of a call are made on every rank.
    const std::size_t most =
        (reduces(call.kind) ? size_of(call.dtype) << 19 : std::size_t{8} << 20) / ranks / ranks;
    std::size_t bytes = std::size_t{32} << below(15);
    const std::array scaled{bytes, bytes, bytes * ranks,
                            bytes / std::max<std::size_t>(ranks - 1, 1)};
    for (bytes = scaled[below(scaled.size())]; bytes > most;) bytes /= 4;
    const std::size_t exact = bytes / (below(4) == 0 ? 4 : size_of(call.dtype));
    return below(4) == 0 ? exact + below(exact + 1)
                         : std::max<std::size_t>(exact, 1) - 1 + below(3U);
  }

  std::mt19937_64 random_;
};

void expect_all_hold(const Job& job, const std::vector<Scenario>& calls) {
  job.run([&](Group& group) {
    for (const Scenario& call : calls) {
      EXPECT_TRUE(call.holds_on(group)) << call.text() << " on rank " << group.rank() << " of "
                                        << testing::PrintToString(job.placement);
    }
    group.barrier();
  });
}

class RandomCalls : public testing::TestWithParam<int> {};

TEST_P(RandomCalls, MatchOneProcess) {
  Dice dice(GetParam());
  const int ranks = 1 + GetParam() % 12;
  std::vector<Scenario> calls(24);
  std::ranges::generate(calls, [&] { return dice.scenario(ranks); });
  expect_all_hold({dice.placement(ranks)}, calls);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomCalls, testing::Range(0, 36));

TEST(DeepHierarchies, MatchOneProcess) {
  Dice dice(-1);
  for (const Placement& placement : {placed(19), placed(21, 11), placed(36, 2)}) {
    std::vector<Scenario> calls(20);
    std::ranges::generate(calls, [&] { return dice.scenario(static_cast<int>(placement.size())); });
    expect_all_hold({placement}, calls);
  }
}

TEST(DeepHierarchies, MatchOneProcessWithShortAndLongPartsInOneCall) {
  std::vector<Scenario> calls;
  for (const Kind kind :
       {Kind::all_to_all, Kind::all_gather, Kind::reduce_scatter, Kind::gather, Kind::scatter}) {
    for (const std::size_t count : {3, 512, 514, 1024}) {
      calls.push_back({.kind = kind,
                       .dtype = DType::bfloat16,
                       .root = has_root(kind) ? 7 : 0,
                       .count = count,
                       .uneven = true});
      calls.push_back({.kind = kind, .dtype = DType::bfloat16, .count = count, .in_place = true});
    }
  }
  expect_all_hold({placed(19, 3)}, calls);
}

TEST(Scans, MatchOneProcessInGroupsOfEverySize) {
  std::vector<Scenario> calls;
  for (const Kind kind : {Kind::scan, Kind::exclusive_scan}) {
    calls.push_back({.kind = kind, .dtype = DType::float32, .count = 100});
    calls.push_back({.kind = kind, .dtype = DType::bfloat16, .op = Op::premul_sum, .count = 100});
  }
  calls.push_back({.kind = Kind::scan, .dtype = DType::float16, .op = Op::avg, .count = 100});
  for (const int ranks : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13}) expect_all_hold({placed(ranks)}, calls);
}

TEST(LongCalls, GoThroughManyPiecesAndBeyondTheirCredit) {
  std::vector<Scenario> calls;
  for (const Kind kind : {Kind::all_reduce, Kind::reduce_scatter, Kind::all_gather,
                          Kind::all_to_all, Kind::reduce, Kind::broadcast, Kind::scan}) {
    calls.push_back({.kind = kind,
                     .dtype = DType::int64,
                     .root = 1,
                     .count = is_in_place(kind) ? 600'011U : 200'003U});
  }
  for (const Placement& placement : {Placement{0, 0}, {0, 1}, {0, 0, 0}, {0, 1, 0, 1}}) {
    expect_all_hold({placement}, calls);
  }
}

TEST(LongCalls, WritePastTheCache) {
  std::size_t bytes = 1 << 20;
  while (!outgrows_cache(bytes)) bytes *= 2;
  const std::size_t count = bytes / sizeof(double) + 3;
  expect_all_hold({placed(2)},
                  {{.kind = Kind::broadcast, .dtype = DType::int64, .count = count},
                   {.kind = Kind::all_gather, .dtype = DType::int64, .count = count / 2}});
}

}  // namespace
}  // namespace sennit::test
