// A wrong argument is refused by name, before anything is sent.
#include <gmock/gmock.h>

#include <numeric>

#include "support/job.hpp"

namespace sennit::test {
namespace {

TEST(Arguments, WrongOnesAreRefusedAndLeaveTheGroupUsable) {
  Job{placed(2)}.run([](Group& group) {
    std::array<float, 6> floats{};
    std::array<int, 6> ints{};
    const Buffer six = std::span(floats);
    const Buffer two = six.slice(0, 2);
    const std::vector<Buffer> three_parts(3, two);
    const std::vector<Buffer> uneven{two, six.slice(2, 3)};
    const std::vector<std::pair<const char*, std::function<void()>>> cases{
        {"BAND has no meaning for float32", [&] { group.all_reduce(six, Op::band); }},
        {"PREMUL_SUM has no meaning for int32",
         [&] { group.reduce(std::span(ints), 0, Op::premul_sum); }},
        {"the root is 2", [&] { group.broadcast(six, 2); }},
        {"the root is -1", [&] { group.reduce(six, -1); }},
        {"data is null", [&] { group.all_reduce({nullptr, 1, DType::float32}); }},
        {"more than 2^48", [&] { group.broadcast({six.data, SIZE_MAX, DType::float32}, 0); }},
        {"output is int32", [&] { group.all_gather(two, std::span(ints).first(4)); }},
        {"has 3 elements, but its other buffer has 2", [&] { group.all_gather(two, six); }},
        {"5 elements do not divide", [&] { group.reduce_scatter(six.slice(0, 5), two); }},
        {"has 3 parts", [&] { group.all_gather(two, three_parts); }},
        {"has 2 elements, but its other buffer has 6", [&] { group.gather(six, uneven, 0); }},
        {"the input is float32[2], but the output is float32[6]",
         [&] { group.all_reduce_into(two, six); }},
        {"AVG has no identity", [&] { group.exclusive_scan(six, Op::avg); }},
        {"only for bindings", [&] { group.all_reduce(six, Op::function); }},
        {"unknown dtype", [&] { group.broadcast({six.data, 1, DType::object}, 0); }},
        {"the tag", [&] { group.send(six, 1, kAnyTag); }},
        {"probe: the source is 2", [&] { group.probe(2); }},
        {"no work to wait for", [&] { wait_any({}); }},
        {"sends itself 3 elements, but expects 1", [&] { group.all_to_all(six, two); }},
        {"the destination is -1", [&] { group.send(six, kAnySource); }},
        {"the source is 2", [&] { group.recv(six, 2); }},
        {"the tag", [&] { group.send(six, 1, std::int64_t{1} << 47); }},
        {"listed twice", [&] { std::ignore = group.subgroup(std::array{0, 0}); }},
    };
    for (const auto& [text, call] : cases) {
      if (group.rank() != 0) break;
      const auto error = error_of(call);
      ASSERT_TRUE(error) << text;
      EXPECT_EQ(error->cause(), Cause::invalid_argument) << text;
      EXPECT_THAT(error->what(), testing::HasSubstr(text));
    }
    ints.fill(1);
    group.all_reduce(std::span(ints));
    EXPECT_THAT(ints, testing::Each(2));
  });
}

TEST(Arguments, AnAllReducesInputMayOverlapItsOutput) {
  Job{placed(2)}.run([](Group& group) {
    for (const std::size_t count : {4, 300'000}) {
      std::vector<std::size_t> values(count + 1);
      std::iota(values.begin(), values.end(), 0);
      group.all_reduce_into(std::span(values).first(count), std::span(values).last(count));
      for (std::size_t i = 0; i < count; ++i) ASSERT_EQ(values[i + 1], 2 * i);
    }
  });
}

TEST(Arguments, InputsAndOutputsMayOverlapInAnyWay) {
  Job{placed(2)}.run([](Group& group) {
    const int own = 10 * group.rank();
    std::array values{own, own + 1, own + 2, own + 3, own + 4};
    group.all_gather(std::span(values).subspan(1, 2), std::span(values).first(4));
    EXPECT_THAT(values, testing::ElementsAre(1, 2, 11, 12, own + 4));
    group.reduce_scatter(std::span(values).first(4), std::span(values).subspan(1, 2));
    EXPECT_THAT(std::vector(&values[1], &values[3]),
                group.rank() == 0 ? testing::ElementsAre(2, 4) : testing::ElementsAre(22, 24));
  });
}

TEST(Arguments, OutputsThatShareMemorySpoilNobodysResult) {
  // More ranks than are compared in pairs, too.
  for (const int size : {3, 34}) {
    Job{placed(size)}.run([size](Group& group) {
      const std::vector own(2000, group.rank());
      std::vector kept(own.size(), -1);
      std::vector waste(own.size(), -1);
      std::vector<Buffer> parts(static_cast<std::size_t>(size), std::span(waste));
      parts.front() = std::span(kept);
      group.all_gather(std::span(own), Parts(parts));
      EXPECT_THAT(kept, testing::Each(0));
      EXPECT_THAT(waste, testing::Each(size - 1));
    });
  }
}

TEST(Arguments, AClosedGroupSaysSo) {
  Job{placed(1)}.run([](Group& group) {
    group.close();
    group.close();
    int value = 0;
    for (const auto& error : {error_of([&] { group.barrier(); }),
                              error_of([&] { group.send(std::span(&value, 1), 0); }),
                              error_of([&] { group.barrier({.async = true}).wait(); })}) {
      ASSERT_TRUE(error);
      EXPECT_EQ(error->cause(), Cause::closed);
    }
  });
}

}  // namespace
}  // namespace sennit::test
