// Typed views of the memory that a call reads and writes.
#pragma once

#include <cstddef>
#include <span>
#include <type_traits>
#include <vector>

#include "sennit/dtype.hpp"

namespace sennit {

// The `device` of ordinary memory. Any other value is a CUDA device's ordinal.
inline constexpr int kHost = -1;

// `count` contiguous elements. Owns nothing. Use the aliases Buffer and ConstBuffer.
template <class Byte>
struct BasicBuffer {
  using Void = std::conditional_t<std::is_const_v<Byte>, const void, void>;

  BasicBuffer() = default;
  BasicBuffer(Void* data, std::size_t count, DType dtype, int device = kHost)
      : data(static_cast<Byte*>(data)), count(count), dtype(dtype), device(device) {}
  template <class T, std::size_t Extent>
    requires std::is_convertible_v<T*, Void*>
  BasicBuffer(std::span<T, Extent> elements)
      : BasicBuffer(elements.data(), elements.size(), dtype_of<T>()) {}
  template <class Other>
    requires std::is_convertible_v<Other*, Byte*>
  BasicBuffer(const BasicBuffer<Other>& other)
      : BasicBuffer(other.data, other.count, other.dtype, other.device) {}

  [[nodiscard]] std::size_t bytes() const { return count * size_of(dtype); }
  [[nodiscard]] BasicBuffer slice(std::size_t first, std::size_t elements) const {
    return {data + first * size_of(dtype), elements, dtype, device};
  }

  Byte* data = nullptr;
  std::size_t count = 0;
  DType dtype = DType::byte;
  int device = kHost;
};

using Buffer = BasicBuffer<std::byte>;
using ConstBuffer = BasicBuffer<const std::byte>;

// One buffer for each rank: either a single buffer, to be cut into equal parts, or a list whose
// entries may differ in length. A list is read during the call only, even an asynchronous one.
// Use the aliases Parts and ConstParts.
template <class Byte>
struct BasicParts {
  BasicParts() = default;
  template <class Whole>
    requires std::is_convertible_v<const Whole&, BasicBuffer<Byte>>
  BasicParts(const Whole& whole) : whole(whole) {}
  BasicParts(const std::vector<BasicBuffer<Byte>>& list) : list(list) {}

  BasicBuffer<Byte> whole;
  std::span<const BasicBuffer<Byte>> list;
};

using Parts = BasicParts<std::byte>;
using ConstParts = BasicParts<const std::byte>;

}  // namespace sennit
