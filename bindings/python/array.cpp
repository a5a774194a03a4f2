#include "array.hpp"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string>

#include "dlpack.hpp"

namespace sennit::python {
namespace {

using dlpack::Code;

DType dtype_from(Code code, std::size_t bytes) {
  using enum DType;
  const auto sized = [bytes](std::initializer_list<DType> family) {
    for (const DType dtype : family) {
      if (size_of(dtype) == bytes) return dtype;
    }
    return byte;
  };
  switch (code) {
    case Code::signed_integer:
      return sized({int8, int16, int32, int64});
    case Code::unsigned_integer:
      return sized({uint8, uint16, uint32, uint64});
    case Code::floating:
      return sized({float16, float32, float64});
    case Code::complex:
      return sized({complex32, complex64, complex128});
    case Code::bfloat:
      return sized({bfloat16});
    case Code::boolean:
      return sized({boolean});
    case Code::float8_e4m3fn:
      return float8_e4m3fn;
    case Code::float8_e4m3fnuz:
      return float8_e4m3fnuz;
    case Code::float8_e5m2:
      return float8_e5m2;
    case Code::float8_e5m2fnuz:
      return float8_e5m2fnuz;
    case Code::float8_e8m0fnu:
      return float8_e8m0fnu;
  }
  return byte;
}

// `format` is in the notation of the struct module.
DType dtype_from(std::string_view format, std::size_t bytes) {
  constexpr std::string_view kNativeOrders =
      std::endian::native == std::endian::little ? "@=^<" : "@=^>!";
  if (!format.empty() && kNativeOrders.find(format.front()) != std::string_view::npos) {
    format.remove_prefix(1);
  }
  if (format == "Ze" || format == "Zf" || format == "Zd") return dtype_from(Code::complex, bytes);
  constexpr std::array<std::pair<std::string_view, Code>, 5> kLetters{
      {{"efd", Code::floating},
       {"bhilqn", Code::signed_integer},
       {"BHILQN", Code::unsigned_integer},
       {"FD", Code::complex},
       {"?", Code::boolean}}};
  for (const auto& [letters, code] : kLetters) {
    if (format.size() == 1 && letters.find(format.front()) != std::string_view::npos) {
      return dtype_from(code, bytes);
    }
  }
  return DType::byte;
}

DType dtype_named(std::string_view text) {
  for (int value = 0; value <= static_cast<int>(DType::complex128); ++value) {
    if (name(static_cast<DType>(value)) == text) return static_cast<DType>(value);
  }
  return DType::byte;
}

bool holds_objects(std::string_view format) {
  bool is_in_name = false;  // within a field's name, which stands between colons
  for (const char letter : format) {
    if (letter == ':') is_in_name = !is_in_name;
    if (letter == 'O' && !is_in_name) return true;
  }
  return false;
}

// Fills `array` through the buffer protocol. Returns false if `object` gives no buffer.
bool borrow_buffer(Array& array, nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) return false;
  array.owner = nb::steal(PyMemoryView_FromObject(object.ptr()));
  if (!array.owner.is_valid()) {
    PyErr_Clear();
    return false;
  }
  // The memoryview keeps what this describes. Reading its own copy is outside the stable ABI.
  Py_buffer view;
  if (PyObject_GetBuffer(array.owner.ptr(), &view, PyBUF_FULL_RO) != 0) throw nb::python_error();
  PyBuffer_Release(&view);
  if (holds_objects(view.format) || view.suboffsets != nullptr) {
    throw Error(Cause::invalid_argument, "holds Python objects or pointers, not plain data");
  }
  array.memory.data = static_cast<std::byte*>(view.buf);
  array.memory.item_size = static_cast<std::size_t>(view.itemsize);
  array.shape.assign(view.shape, view.shape + view.ndim);
  for (int i = 0; i < view.ndim; ++i) array.memory.add_axis(view.shape[i], view.strides[i]);
  array.dtype = dtype_from(view.format, array.memory.item_size);
  array.is_writable = view.readonly == 0;
  array.has_fields = std::string_view(view.format).find("T{") != std::string_view::npos;
  return true;
}

void note_fields(Array& array, nb::handle object) {
  const nb::object fields = nb::module_::import_("sennit._arrays").attr("fields_with_gaps")(object);
  if (fields.is_none()) return;
  std::vector<Strided::Field>& list = array.memory.fields.emplace();
  for (const nb::handle field : fields) {
    list.push_back({nb::cast<std::size_t>(field[0]), nb::cast<std::size_t>(field[1])});
  }
}

// The capsule is not marked as used, so its own destructor releases the memory.
const dlpack::Tensor& open_capsule(Array& array, nb::handle capsule) {
  array.owner = nb::borrow(capsule);
  if (PyCapsule_IsValid(capsule.ptr(), dlpack::kPlainCapsule) != 0) {
    return *static_cast<dlpack::Tensor*>(
        PyCapsule_GetPointer(capsule.ptr(), dlpack::kPlainCapsule));
  }
  if (PyCapsule_IsValid(capsule.ptr(), dlpack::kVersionedCapsule) != 0) {
    using dlpack::Versioned;
    const auto& contents =
        *static_cast<Versioned*>(PyCapsule_GetPointer(capsule.ptr(), dlpack::kVersionedCapsule));
    if (contents.major == 1) {
      array.is_writable = (contents.flags & (Versioned::kReadOnly | Versioned::kIsCopy)) == 0;
      return contents.tensor;
    }
  }
  throw Error(Cause::invalid_argument, "did not give an unused capsule of DLPack 0 or 1");
}

void borrow_capsule(Array& array, nb::handle capsule) {
  using enum dlpack::Memory;
  const dlpack::Tensor& tensor = open_capsule(array, capsule);
  if (tensor.memory == cuda || tensor.memory == cuda_managed) {
    array.device = tensor.device;
  } else if (tensor.memory != host && tensor.memory != pinned_host) {
    throw Error(Cause::invalid_argument, "is in neither host nor CUDA memory");
  }
  const std::int64_t bits = std::int64_t{tensor.bits} * tensor.lanes;
  if (bits % 8 != 0) throw Error(Cause::invalid_argument, "has elements that are not whole bytes");
  Strided& memory = array.memory;
  memory.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  memory.item_size = static_cast<std::size_t>(bits / 8);
  array.shape.assign(tensor.shape, tensor.shape + tensor.dimensions);
  std::int64_t items = 1;
  for (int i = 0; i < tensor.dimensions; ++i) {
    items *= tensor.shape[i];
    if (tensor.strides != nullptr) memory.add_axis(tensor.shape[i], tensor.strides[i] * bits / 8);
  }
  if (tensor.strides == nullptr) memory.add_axis(items, bits / 8);
  if (tensor.lanes == 1) array.dtype = dtype_from(tensor.code, memory.item_size);
}

}  // namespace

bool is_aligned(const void* data, DType dtype) {
  return reinterpret_cast<std::uintptr_t>(data) % std::min(size_of(dtype), alignof(double)) == 0;
}

PlainArray::PlainArray(nb::handle object, bool is_written) {
  const int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (is_written ? PyBUF_WRITABLE : 0);
  if (PyObject_CheckBuffer(object.ptr()) == 0) return;
  if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) {
    view_.obj = nullptr;
    PyErr_Clear();
    return;
  }
  const DType dtype = dtype_from(view_.format != nullptr ? view_.format : "B",
                                 static_cast<std::size_t>(view_.itemsize));
  // Some exporters, such as Cython's, ignore the request for contiguous memory.
  if (PyBuffer_IsContiguous(&view_, 'C') == 0 || !is_aligned(view_.buf, dtype)) return;
  buffer = {view_.buf, static_cast<std::size_t>(view_.len) / size_of(dtype), dtype};
}

Array::Array(nb::handle object) {
  if (borrow_buffer(*this, object)) {
    if (has_fields) note_fields(*this, owner.attr("obj"));
    return;
  }
  nb::object exported;
  try {
    exported = nb::module_::import_("sennit._arrays").attr("export")(object);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_BufferError)) throw;
    throw Error(Cause::invalid_argument, nb::str(error.value()).c_str());
  }
  if (!nb::isinstance<nb::tuple>(exported)) {
    borrow_capsule(*this, exported);
  } else if (borrow_buffer(*this, exported[0])) {
    dtype = dtype_named(nb::cast<std::string_view>(exported[1]));
    note_fields(*this, object);
  } else {
    throw Error(Cause::invalid_argument, "does not share its memory");
  }
}

}  // namespace sennit::python
