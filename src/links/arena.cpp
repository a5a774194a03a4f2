#include "links/arena.hpp"

namespace sennit {

Block& Arena::carve(std::size_t size) {
  constexpr std::size_t kPage = 4096;
  const std::size_t alignment = std::min(size, kPage);
  std::size_t place = (used_ + alignment - 1) / alignment * alignment;
  if (const std::size_t end = slabs_.size() * kSlabSize; place + size > end) {
    if (segment_) grow_segment(segment_, end + kSlabSize);
    slabs_.push_back(segment_ ? map_segment(segment_, end, kSlabSize) : map_private(kSlabSize));
    place = end;
  }
  used_ = place + size;
  return blocks_.emplace_back(Block{.data = slabs_.back().get() + place % kSlabSize,
                                    .lender = this,
                                    .place = place,
                                    .size = static_cast<std::uint32_t>(size)});
}

}  // namespace sennit
