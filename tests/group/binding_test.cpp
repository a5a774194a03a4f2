// What bindings build on: objects, and operators of the program's own.
#include <gmock/gmock.h>

#include <latch>

#include "sennit/detail.hpp"
#include "support/job.hpp"

namespace sennit::test {
namespace {

using detail::ObjectCall;

// Some are empty, and some too long to be relayed or sent eagerly.
std::string object_for(int from, int to) {
  constexpr std::array<std::size_t, 4> kLengths{0, 3, 2000, 100'000};
  std::string object;
  object.append(kLengths[(from + (2 * to) + 1) % 4], static_cast<char>('a' + (from * 5) + to));
  return object;
}

std::string text_in(const detail::Object& object) {
  return {reinterpret_cast<const char*>(object.data.get()), object.size};
}

std::vector<std::string> exchange(Group& group, ObjectCall call,
                                  const std::vector<std::string>& given, int root) {
  std::vector<std::span<const std::byte>> inputs;
  inputs.reserve(given.size());
  for (const std::string& one : given) inputs.push_back(std::as_bytes(std::span(one)));
  std::vector<std::string> texts;
  for (const auto& object : detail::exchange_objects(group, call, inputs, root))
    texts.push_back(text_in(object));
  return texts;
}

TEST(Objects, ArriveWithTheirSendersLengths) {
  for (const Placement& placement : {placed(1), placed(3), placed(5, 2)}) {
    Job{placement}.run([](Group& group) {
      using Texts = std::vector<std::string>;
      const int rank = group.rank();
      const int root = group.size() / 2;
      Texts sent;
      Texts received;
      Texts firsts;
      for (int other = 0; other < group.size(); ++other) {
        sent.push_back(object_for(rank, other));
        received.push_back(object_for(other, rank));
        firsts.push_back(object_for(other, 0));
      }
      const auto at_root = [&](const Texts& there, const Texts& elsewhere) {
        return rank == root ? there : elsewhere;
      };
      EXPECT_EQ(exchange(group, ObjectCall::broadcast, at_root({sent[0]}, {}), root),
                at_root({}, {firsts[root]}));
      EXPECT_EQ(exchange(group, ObjectCall::all_gather, {sent[0]}, 0), firsts);
      EXPECT_EQ(exchange(group, ObjectCall::gather, {sent[0]}, root), at_root(firsts, {}));
      EXPECT_EQ(exchange(group, ObjectCall::scatter, at_root(sent, {}), root),
                Texts{received[root]});
      EXPECT_EQ(exchange(group, ObjectCall::all_to_all, sent, 0), received);

      const int from = (rank + group.size() - 1) % group.size();
      const int to = (rank + 1) % group.size();
      Work send =
          detail::send_object(group, std::as_bytes(std::span(sent[to])), to, 3, {.async = true});
      EXPECT_EQ(text_in(detail::recv_object(group, from, kAnyTag)), received[from]);
      send.wait();
    });
  }
}

detail::Operator operator_of(detail::Operator::Combine combine) {
  return {std::make_shared<detail::Operator::Combine>(std::move(combine))};
}

// Neither associative nor commutative, so that the result shows the order.
std::uint64_t joined(std::uint64_t low, std::uint64_t high) { return (low * 31) + (high * high); }

std::uint64_t tree_over(int first, int count) {
  if (count == 1) return first + 1;
  const auto left = static_cast<int>(std::bit_floor(static_cast<unsigned>(count - 1)));
  return joined(tree_over(first, left), tree_over(first + left, count - left));
}

TEST(AnOperator, IsAppliedInTheStandardOrder) {
  const detail::Operator function = operator_of([](auto low, auto high) {
    auto& result = *reinterpret_cast<std::uint64_t*>(low.data());
    result = joined(result, *reinterpret_cast<const std::uint64_t*>(high.data()));
  });
  for (const Placement& placement : {placed(1), placed(2), placed(7, 2)}) {
    Job{placement}.run([&](Group& group) {
      const CallOptions options{.async = group.rank() % 2 == 0, .function = &function};
      const std::uint64_t own = group.rank() + 1;
      const std::uint64_t all = tree_over(0, group.size());
      const int last = group.size() - 1;
      std::vector<std::uint64_t> values(4, own);
      const std::vector<std::uint64_t> parts(group.size(), own);
      const auto one = [&](std::size_t index) { return std::span(values).subspan(index, 1); };
      group.all_reduce(one(0), Op::function, options).wait();
      group.reduce(one(1), last, Op::function, options).wait();
      group.scan(one(2), Op::function, options).wait();
      group.reduce_scatter(std::span(parts), one(3), Op::function, options).wait();
      EXPECT_THAT(values, testing::ElementsAre(all, group.rank() == last ? all : own,
                                               tree_over(0, group.rank() + 1), all));
    });
  }
}

TEST(AnOperator, MayStillBeRunningWhenItsCallFails) {
  std::latch entered(1);
  std::latch failed(1);
  std::latch returned(1);
  const detail::Operator function = operator_of([&](auto low, auto high) {
    entered.count_down();
    failed.wait();
    std::ranges::copy(high, low.data());
    returned.count_down();
  });
  Job{placed(2)}.run([&](Group& group) {
    std::vector<int> data(1000);
    Work work =
        group.all_reduce(std::span(data), Op::function, {.async = true, .function = &function});
    entered.wait();
    if (group.rank() == 1) return group.abort();
    EXPECT_TRUE(error_of([&] { work.wait(); }));
    work = {};
    failed.count_down();
  });
  returned.wait();
}

}  // namespace
}  // namespace sennit::test
