// A process's staging memory, which all its groups lease from and its local peers can map.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "base/fifo.hpp"
#include "links/block_ref.hpp"
#include "links/copy.hpp"
#include "links/segment.hpp"

namespace sennit {

// The arena grows rather than waits for a free block; flow control bounds its size. A block's
// `place` is its offset in the segment. The block freed last is leased first, so a steady stream
// stays in cache.
class Arena final : public Lender {
 public:
  // The unit of growth and of mapping. No block spans two slabs.
  static constexpr std::size_t kSlabSize = std::size_t{4} << 20;

  // Uses private memory if `segment` is empty.
  explicit Arena(Descriptor segment = {});

  [[nodiscard]] const Descriptor& segment() const { return segment_; }

  static std::size_t block_size_for(std::size_t size) {
    return std::bit_ceil(std::max(size, kSmallestBlock));
  }

  // Leases `size` bytes, at most kMaxPayload, aligned to a cache line. A size of zero gives an
  // empty BlockRef.
  BlockRef lease(std::size_t size) {
    if (size == 0) return {};
    Block*& spare = spares_for(size);
    if (spare == nullptr) return {carve(block_size_for(size)), size};
    return {*std::exchange(spare, spare->next_spare), size};
  }

  BlockRef copy_of(ConstBytes bytes) {
    BlockRef block_ref = lease(bytes.size());
    copy_bytes(block_ref.data(), bytes.data(), bytes.size());
    return block_ref;
  }

  // Copies `bytes` into a new block that other processes will read.
  BlockRef copy_of(ConstBytes bytes, BlockWriter& writer) {
    BlockRef block_ref = lease(bytes.size());
    writer.copy(block_ref.data(), bytes);
    return block_ref;
  }

  // Ends the lease of a block that another process has just read. The block is not reused until it
  // has probably left the reader's private cache, from which taking lines back is three times
  // slower.
  void let_cool(BlockRef block_ref) {
    cooling_bytes_ += block_ref.block().size;
    cooling_.push(std::move(block_ref));
    while (cooling_bytes_ > kCoolingBytes) cooling_bytes_ -= cooling_.pop().block().size;
  }

  void take_back(Block& block) noexcept override {
    block.idle_trims = 0;
    block.next_spare = std::exchange(spares_for(block.size), &block);
  }

  enum class Trimmed : std::uint8_t {
    all,          // Little is leased, and the rest has been given back.
    all_spare,    // Much is still leased.
    some,         // More can be given back if it stays spare until the next call.
    up_to_limit,  // More can be given back at once.
  };
  // Gives the pages of blocks that have been spare since the last call back to the system. The
  // blocks keep their addresses, and get new pages when they are next written.
  Trimmed trim();

  // Called before a block loses its pages.
  std::function<void(const Block&)> on_trim = [](const Block&) {};

 private:
  static constexpr std::size_t kSmallestBlock = 128;
  static constexpr std::size_t kCoolingBytes = 1 << 20;

  // What trim() has found since it was last at the first block.
  struct Pass {
    std::size_t leased = 0;
    bool has_spares = false;
  };

  Block*& spares_for(std::size_t size) {
    return spares_[static_cast<std::size_t>(std::bit_width((size - 1) / kSmallestBlock))];
  }
  [[gnu::noinline]] Block& carve(std::size_t size);
  void release(std::size_t begin, std::size_t end);

  Descriptor segment_;
  std::size_t first_size_ = 0;  // the segment's initial size
  std::vector<Mapping> slabs_;
  std::size_t used_ = 0;
  std::optional<unsigned> home_node_ = home_node();
  std::deque<Block> blocks_;  // in order of place
  std::size_t next_to_trim_ = 0;
  Pass pass_;
  std::array<Block*, std::bit_width(kMaxPayload / kSmallestBlock)> spares_{};
  Fifo<BlockRef> cooling_;
  std::size_t cooling_bytes_ = 0;
};

}  // namespace sennit
