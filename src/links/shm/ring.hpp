// A queue of records in shared memory, with one writer and one reader.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "links/copy.hpp"
#include "links/segment.hpp"

namespace sennit {

// A record takes whole cache lines, called cells. Its first word, the stamp, is written last and
// encodes the record's position in the stream. The reader polls the stamp, so a small record costs
// one cache miss: its flag, its header and its data arrive together.
//
// Nothing here relies on x86's ordering. The stamp's release covers the record, any block that it
// lends, and the writer's reads of any block that it returns. The release of `read_position` covers
// the reader's use of the cells. Sleeping and waking have a full fence on each side.
struct RingMemory {
  static constexpr std::size_t kCellSize = 64;
  static constexpr std::uint32_t kCells = 512;
  static constexpr std::uint32_t kLongestRecord = 65;  // in cells

  // Bits of `asleep`: the events for which the writer's process wants to be woken.
  static constexpr std::uint32_t kForRecords = 1;
  static constexpr std::uint32_t kForRoom = 2;

  struct alignas(kCellSize) Cell {
    std::uint32_t stamp;
  };

  static constexpr std::uint32_t cells_for(std::size_t bytes) {
    return static_cast<std::uint32_t>((bytes + kCellSize - 1) / kCellSize);
  }
  static constexpr std::uint32_t stamp_at(std::uint32_t position) { return position + 1; }

  std::atomic_ref<std::uint32_t> stamp(std::uint32_t position) {
    return std::atomic_ref(cells[position % kCells].stamp);
  }
  std::byte* record(std::uint32_t position) {
    return reinterpret_cast<std::byte*>(&cells[position % kCells]);
  }

  std::uint64_t check;  // set by the writer, to show that the mapping carries data
  // Set by the writer before it hangs up, if it will go on reading blocks that it has borrowed. The
  // hang-up orders that store before the peer's load.
  std::atomic<bool> keeps_loans;
  alignas(128) std::atomic<std::uint32_t> read_position;
  // Nonzero while the writer's process sleeps. Its store in ShmLink::prepare_to_sleep() pairs with
  // the peer's load and exchange in ShmLink::flush().
  alignas(128) std::atomic<std::uint32_t> asleep;
  // A record that starts near the end runs on into the extra cells instead of wrapping.
  alignas(128) std::array<Cell, kCells + kLongestRecord> cells;
};

class RingWriter {
 public:
  explicit RingWriter(RingMemory& memory) : memory_(memory) {}

  bool has_room(std::uint32_t cells) {
    if (position_ + cells - read_position_ <= RingMemory::kCells) return true;
    // Pairs with RingReader::pop(): the reader is done with those cells.
    read_position_ = memory_.read_position.load(std::memory_order_acquire);
    return position_ + cells - read_position_ <= RingMemory::kCells;
  }

  // Returns where to write the next record. The caller fills in everything but the stamp.
  std::byte* record() { return memory_.record(position_); }

  void publish(std::uint32_t cells) {
    const std::uint32_t first = position_ % RingMemory::kCells;
    const std::uint32_t stamp = RingMemory::stamp_at(position_);
    first_words_[first] = stamp;
    for (std::uint32_t cell = first + 1; cell < first + cells; ++cell) {
      first_words_[cell] = memory_.cells[cell].stamp;
    }
    // Old data in the cell that the reader will poll next must not be mistaken for a stamp.
    const std::uint32_t next = position_ + cells;
    if (std::uint32_t& word = first_words_[next % RingMemory::kCells];
        word == RingMemory::stamp_at(next)) [[unlikely]] {
      word = ~word;
      memory_.stamp(next).store(word, std::memory_order_relaxed);
    }
    // Pairs with RingReader::peek().
    memory_.stamp(position_).store(stamp, std::memory_order_release);
    position_ = next;
    cells_to_claim_ = cells;
  }

  // Takes the next record's cells back from the reader's cache, supposing that it will be as long
  // as the last. The first cell is left, since the reader polls it.
  void claim_next() {
    const std::uint32_t cells = std::exchange(cells_to_claim_, 0);
    for (std::size_t cell = 1; cell < cells; ++cell) {
      prefetch_for_writing(record() + cell * RingMemory::kCellSize);
    }
  }

 private:
  RingMemory& memory_;
  std::uint32_t position_ = 0;
  std::uint32_t read_position_ = 0;  // the reader's position, as last loaded
  std::uint32_t cells_to_claim_ = 0;
  // A private copy of each cell's first word, since reading the cells themselves would miss the
  // cache.
  std::array<std::uint32_t, RingMemory::kCells + RingMemory::kLongestRecord> first_words_{};
};

class RingReader {
 public:
  explicit RingReader(RingMemory& memory) : memory_(memory) {}

  // Returns the next record, or null if none has been published.
  const std::byte* peek() {
    // Pairs with RingWriter::publish().
    const bool ready =
        memory_.stamp(position_).load(std::memory_order_acquire) == RingMemory::stamp_at(position_);
    return ready ? memory_.record(position_) : nullptr;
  }

  // Consumes a record of `cells` cells, and returns the new position.
  std::uint32_t pop(std::uint32_t cells) {
    position_ += cells;
    // Pairs with RingWriter::has_room().
    memory_.read_position.store(position_, std::memory_order_release);
    return position_;
  }

 private:
  RingMemory& memory_;
  std::uint32_t position_ = 0;
};

}  // namespace sennit
