#include "links/arena.hpp"

#include "base/limits.hpp"

namespace sennit {
namespace {

// Pages cost nothing until they are used, and a limit on file size that the program sets later does
// not apply to a size that the segment already has.
constexpr std::size_t kFirstSegmentSize = std::size_t{1} << 30;

// A block's `idle_trims` once it has been spare for a whole period.
constexpr std::uint8_t kReleased = 2;
// One trim() holds the lock, so it stops after this many bytes or blocks: a few milliseconds.
constexpr std::size_t kMostBytesTrimmed = std::size_t{16} << 20;
constexpr std::size_t kMostBlocksTrimmed = 1 << 18;
// An idle process keeps this much or less leased: blocks that cool, or that peers keep in hand.
constexpr std::size_t kUsualLeases = std::size_t{8} << 20;

}  // namespace

Arena::Arena(Descriptor segment) : segment_(std::move(segment)) {
  if (!segment_) return;
  first_size_ = std::min(kFirstSegmentSize, file_size_limit());
  grow_segment(segment_, first_size_);
}

Block& Arena::carve(std::size_t size) {
  constexpr std::size_t kPage = 4096;
  const std::size_t alignment = std::min(size, kPage);
  std::size_t place = (used_ + alignment - 1) / alignment * alignment;
  if (const std::size_t end = slabs_.size() * kSlabSize; place + size > end) {
    if (segment_ && end + kSlabSize > first_size_) grow_segment(segment_, end + kSlabSize);
    slabs_.push_back(segment_ ? map_segment(segment_, end, kSlabSize) : map_private(kSlabSize));
    if (home_node_) prefer_node(slabs_.back().get(), kSlabSize, *home_node_);
    place = end;
  }
  used_ = place + size;
  return blocks_.emplace_back(Block{.data = slabs_.back().get() + place % kSlabSize,
                                    .lender = this,
                                    .place = place,
                                    .size = static_cast<std::uint32_t>(size)});
}

// Neighbouring blocks are released together, since several small ones share a page.
Arena::Trimmed Arena::trim() {
  std::size_t begin = 0;  // of a run of released blocks within one slab
  std::size_t end = 0;
  std::size_t new_bytes = 0;  // of that run, which were not released before
  std::size_t released = 0;
  const auto end_run = [&](std::size_t next) {
    if (new_bytes > 0) release(begin, end);
    released += std::exchange(new_bytes, 0);
    begin = end = next;
  };
  const std::size_t last = std::min(blocks_.size(), next_to_trim_ + kMostBlocksTrimmed);
  for (; next_to_trim_ < last && released < kMostBytesTrimmed; ++next_to_trim_) {
    Block& block = blocks_[next_to_trim_];
    if (begin == end || block.place % kSlabSize == 0) end_run(block.place);
    const bool is_spare = block.references == 0;
    if (is_spare && block.idle_trims == kReleased - 1) {
      on_trim(block);
      new_bytes += block.size;
    }
    if (is_spare && block.idle_trims < kReleased) ++block.idle_trims;
    if (is_spare && block.idle_trims == kReleased) {
      end = block.place + block.size;
      continue;
    }
    end_run(block.place);
    pass_.has_spares |= is_spare;
    pass_.leased += is_spare ? 0 : block.size;
  }
  end_run(0);
  if (next_to_trim_ < blocks_.size()) return Trimmed::up_to_limit;
  next_to_trim_ = 0;
  const Pass pass = std::exchange(pass_, {});
  return pass.has_spares              ? Trimmed::some
         : pass.leased > kUsualLeases ? Trimmed::all_spare
                                      : Trimmed::all;
}

void Arena::release(std::size_t begin, std::size_t end) {
  release_pages({slabs_[begin / kSlabSize].get() + (begin % kSlabSize), end - begin},
                static_cast<bool>(segment_));
}

}  // namespace sennit
