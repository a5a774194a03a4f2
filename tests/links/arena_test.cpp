// Which of an arena's pages are in memory, and where.
#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "links/helpers.hpp"
#include "support/skips.hpp"

namespace sennit::test {
namespace {

class SharedArena : public testing::Test {
 protected:
  [[nodiscard]] std::size_t resident() const {
    struct stat status{};
    fstat(arena.segment().get(), &status);
    return static_cast<std::size_t>(status.st_blocks) * 512;
  }
  Arena::Trimmed trim_all() {
    Arena::Trimmed trimmed = arena.trim();
    while (trimmed == Arena::Trimmed::up_to_limit) trimmed = arena.trim();
    return trimmed;
  }

  Arena arena{create_segment("test")};
};

TEST_F(SharedArena, GivesBackSpareBlocksOfEverySizeAndKeepsLeasedOnes) {
  SENNIT_SKIP_UNDER_QEMU("MADV_REMOVE");
  std::vector<BlockRef> burst;
  std::vector<std::pair<BlockRef, ByteVector>> kept;
  for (const std::size_t size : {std::size_t{100}, std::size_t{3000}, kMaxPayload}) {
    const ByteVector bytes = patterned(size, static_cast<std::uint32_t>(size));
    for (std::size_t total = 0; total < std::size_t{16} << 20; total += size) {
      burst.push_back(arena.copy_of(bytes));
      if (total == 8 * size) kept.emplace_back(arena.copy_of(bytes), bytes);
    }
  }
  const std::size_t peak = resident();
  ASSERT_GE(peak, 48 << 20);
  EXPECT_EQ(trim_all(), Arena::Trimmed::all_spare);
  burst.clear();
  EXPECT_EQ(trim_all(), Arena::Trimmed::some);
  EXPECT_EQ(resident(), peak);
  EXPECT_EQ(trim_all(), Arena::Trimmed::all);
  EXPECT_LT(resident(), 8 << 20);  // a few huge pages, where the kernel uses those
  for (const auto& [block, bytes] : kept) EXPECT_TRUE(std::ranges::equal(block.bytes(), bytes));
  const ByteVector again = patterned(kMaxPayload, 9);
  EXPECT_TRUE(std::ranges::equal(arena.copy_of(again).bytes(), again));
}

TEST_F(SharedArena, KeepsBlocksThatAreUsedAgainAndAgain) {
  const ByteVector bytes = patterned(kMaxPayload);
  for (int round = 0; round < 4; ++round) {
    arena.copy_of(bytes);
    EXPECT_EQ(arena.trim(), Arena::Trimmed::some);
    EXPECT_GE(resident(), kMaxPayload);
  }
}

TEST(Numa, AnArenaPrefersTheNodeOfItsCoresUnlessTheUserHasSetAPolicy) {
  if (syscall(SYS_get_mempolicy, nullptr, nullptr, 0, nullptr, 0) < 0)
    GTEST_SKIP() << "the kernel offers no NUMA policy";
  const auto policy_of_new_arena = [] {
    Arena arena(create_segment("test"));
    int policy = -1;
    syscall(SYS_get_mempolicy, &policy, nullptr, 0, arena.lease(4096).data(), MPOL_F_ADDR);
    return policy;
  };
  std::thread([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    EXPECT_EQ(policy_of_new_arena(), MPOL_PREFERRED);
    const unsigned long first_node = 1;
    ASSERT_EQ(syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &first_node, 2), 0);
    EXPECT_EQ(policy_of_new_arena(), MPOL_DEFAULT);
  }).join();
}

}  // namespace
}  // namespace sennit::test
