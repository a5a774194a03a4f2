#include "links/network/backlog.hpp"

#include <deque>
#include <random>

#include "links/helpers.hpp"

namespace sennit::test {
namespace {

TEST(Backlog, KeepsItsBytesInOrderThroughAnySteps) {
  const ByteVector source = patterned(1000);
  std::mt19937 random(1);  // NOLINT(*-msc32-c, *-msc51-cpp, *-random-generator-seed): repeatable
  network::Backlog backlog;
  std::deque<std::byte> model;
  for (int step = 0; step < 5000; ++step) {
    const auto bytes = std::span(source).subspan(random() % 900, 1 + random() % 100);
    if (const auto choice = random() % 5; choice < 4) {
      backlog.reserve(bytes.size());
      choice < 2 ? backlog.hold({bytes, {}}) : backlog.append(bytes);
      model.insert(model.end(), bytes.begin(), bytes.end());
    } else {
      const std::size_t count = random() % (model.size() + 1);
      backlog.consume(count);
      model.erase(model.begin(), model.begin() + static_cast<std::ptrdiff_t>(count));
    }
    ByteVector first;
    for (const ConstBytes part : backlog.parts())
      first.insert(first.end(), part.begin(), part.end());
    ASSERT_EQ(backlog.size(), model.size());
    ASSERT_EQ(first.empty(), model.empty());
    ASSERT_TRUE(std::equal(first.begin(), first.end(), model.begin())) << "at step " << step;
  }
}

TEST(Backlog, HoldsABlockUntilAllOfItIsConsumed) {
  Arena arena;
  const BlockRef block = arena.lease(100);
  network::Backlog backlog;
  backlog.hold({block.bytes(), block});
  backlog.consume(99);
  EXPECT_FALSE(block.is_writable());
  backlog.consume(1);
  EXPECT_TRUE(block.is_writable());
}

}  // namespace
}  // namespace sennit::test
