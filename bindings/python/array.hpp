// The memory of a Python object, borrowed through the buffer protocol or DLPack.
#pragma once

#include <cstdint>
#include <vector>

#include "interpreter.hpp"
#include "strided.hpp"

namespace sennit::python {

// Creating or destroying an Array needs the GIL.
struct Array {
  // Throws Cause::invalid_argument with a message that completes "the input ...".
  explicit Array(nb::handle object);

  nb::object owner;  // a memoryview or a DLPack capsule, which keeps the memory in place
  Strided memory;
  std::vector<std::int64_t> shape;
  DType dtype = DType::byte;  // `byte` also stands for every type that Sennit cannot reduce
  int device = kHost;
  bool is_writable = true;
  bool has_fields = false;
};

// Borrows a dense, aligned array of numbers in host memory, for one blocking call. That is the
// commonest argument, and this takes a third of an Array's time. It needs the GIL too.
class PlainArray {
 public:
  PlainArray(nb::handle object, bool is_written);
  PlainArray(const PlainArray&) = delete;
  PlainArray& operator=(const PlainArray&) = delete;
  ~PlainArray() { PyBuffer_Release(&view_); }

  // Returns false for any other object.
  explicit operator bool() const { return buffer.dtype != DType::byte; }
  [[nodiscard]] std::span<const std::int64_t> shape() const {
    return {view_.shape, static_cast<std::size_t>(view_.ndim)};
  }

  Buffer buffer;

 private:
  Py_buffer view_{};
};

bool is_aligned(const void* data, DType dtype);

}  // namespace sennit::python
