// The words through which a script's GPU steps and its host steps signal each other, and the
// kernels that use them. Like kernels.hpp, this is compiled for the GPU too: after a change, run
// scripts/ptx.
#pragma once

#include "reduce/nan.hpp"

namespace sennit::cuda {

// In stream order a cell lies in pinned memory, which the GPU reads and writes directly.
struct alignas(64) Cell {
  // A gate compares these two as one 64-bit number. So a failure opens every gate, and stays so
  // when a graph's replay resets `open`.
  uint32_t open;     // the last gate that the host has opened
  uint32_t failed;   // only the host writes this
  uint32_t reached;  // the last mark that the GPU has passed
  uint32_t address_is_on_gpu;
  uint64_t address;  // of the block for a message's next piece
  double factor;     // of PREMUL_SUM
  uint32_t has_nan;
};

enum class Move : uint32_t {  // NOLINT(performance-enum-size): a kernel's argument
  to_block,                   // these two do nothing after a failure
  from_block,
  poison,  // after a failure, sets every bit: a NaN in a float, and -1 in a signed integer
};

struct MoveArguments {
  uint64_t cell;
  uint64_t block;  // zero for the one whose address is in the cell
  uint64_t data;
  uint64_t bytes;
  Move move;
};

struct ScanArguments {
  uint64_t cell;
  uint64_t data;  // aligned to a scalar
  uint64_t bytes;
  NanCodes codes;
};

inline constexpr uint64_t kWordBytes = 16;

namespace {  // NOLINT(google-build-namespaces, cert-dcl59-cpp): as in element.hpp
// NOLINTBEGIN(*-no-int-to-ptr): a kernel is given numbers

struct Mover {
  using Word = uint64_t __attribute__((vector_size(kWordBytes)));

  // Handles the whole `Unit`s from byte `first` on, and returns the first byte that is left.
  template <class Unit>
  static SENNIT_ELEMENT uint64_t each(const MoveArguments& call, uint64_t block, uint64_t first,
                                      uint64_t thread, uint64_t threads) {
    auto* data = reinterpret_cast<Unit*>(call.data + first);
    auto* other = reinterpret_cast<Unit*>(block + first);
    const uint64_t count = (call.bytes - first) / sizeof(Unit);
    for (uint64_t i = thread; i < count; i += threads) {
      if (call.move == Move::to_block) {
        other[i] = data[i];
      } else {
        data[i] = call.move == Move::poison ? static_cast<Unit>(~Unit{}) : other[i];
      }
    }
    return first + (count * sizeof(Unit));
  }

  // Does the work of one of `threads` threads. It waits for nothing, so it always ends.
  static SENNIT_ELEMENT void run(const MoveArguments& call, uint64_t thread, uint64_t threads) {
    const auto* cell = reinterpret_cast<const volatile Cell*>(call.cell);
#ifdef __CUDA__
    const bool has_failed = cell->failed != 0;
#else
    const bool has_failed = __atomic_load_n(&cell->failed, __ATOMIC_RELAXED) != 0;
#endif
    if (has_failed != (call.move == Move::poison)) return;
    const uint64_t block = has_failed || call.block != 0 ? call.block : cell->address;
    uint64_t first = 0;
    if ((call.data | block) % kWordBytes == 0) {
      first = each<Word>(call, block, 0, thread, threads);
    } else if ((call.data | block) % sizeof(uint32_t) == 0) {
      first = each<uint32_t>(call, block, 0, thread, threads);
    }
    each<uint8_t>(call, block, first, thread, threads);
  }
};

// Sets the cell's `has_nan` if the data holds a NaN. Nothing clears it, since the group then fails.
struct NanScanner {
  template <class Bits>
  static SENNIT_ELEMENT bool any(const ScanArguments& call, uint64_t thread, uint64_t threads) {
    const auto* data = reinterpret_cast<const Bits*>(call.data);
    bool found = false;
    for (uint64_t i = thread; i < call.bytes / sizeof(Bits); i += threads) {
      found |= call.codes.hold(data[i]);
    }
    return found;
  }

  // Does the work of one of `threads` threads. It waits for nothing, so it always ends.
  static SENNIT_ELEMENT void run(const ScanArguments& call, uint64_t thread, uint64_t threads) {
    const uint64_t size = call.codes.scalar_size;
    const bool found = size == 1   ? any<uint8_t>(call, thread, threads)
                       : size == 2 ? any<uint16_t>(call, thread, threads)
                       : size == 4 ? any<uint32_t>(call, thread, threads)
                                   : any<uint64_t>(call, thread, threads);
    if (found) reinterpret_cast<volatile Cell*>(call.cell)->has_nan = 1;
  }
};

// NOLINTEND(*-no-int-to-ptr)
}  // namespace
}  // namespace sennit::cuda
