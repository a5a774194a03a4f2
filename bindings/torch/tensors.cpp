#include "tensors.hpp"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>

#include <algorithm>

namespace sennit::adapter {
namespace {

Tensor copyable(const Tensor& tensor) {
  return dtype_of(tensor) == DType::byte ? bits_of(tensor) : tensor;
}

// Like the core's own writes, this is invisible to autograd and to inference mode.
void copy_values(const Tensor& from, const Tensor& to) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  copyable(to).copy_(copyable(from));
}

Tensor stand_in(const Tensor& tensor) {
  if (is_plain(tensor) || tensor.is_sparse()) return tensor;
  return at::empty(tensor.sizes(), tensor.options());
}

}  // namespace

DType dtype_of(const Tensor& tensor) {
  switch (tensor.scalar_type()) {
      // clang-format off
    case at::kBool:            return DType::boolean;
    case at::kChar:            return DType::int8;
    case at::kShort:           return DType::int16;
    case at::kInt:             return DType::int32;
    case at::kLong:            return DType::int64;
    case at::kByte:            return DType::uint8;
    case at::kUInt16:          return DType::uint16;
    case at::kUInt32:          return DType::uint32;
    case at::kUInt64:          return DType::uint64;
    case at::kFloat8_e4m3fn:   return DType::float8_e4m3fn;
    case at::kFloat8_e4m3fnuz: return DType::float8_e4m3fnuz;
    case at::kFloat8_e5m2:     return DType::float8_e5m2;
    case at::kFloat8_e5m2fnuz: return DType::float8_e5m2fnuz;
    case at::kFloat8_e8m0fnu:  return DType::float8_e8m0fnu;
    case at::kHalf:            return DType::float16;
    case at::kBFloat16:        return DType::bfloat16;
    case at::kFloat:           return DType::float32;
    case at::kDouble:          return DType::float64;
    case at::kComplexHalf:     return DType::complex32;
    case at::kComplexFloat:    return DType::complex64;
    case at::kComplexDouble:   return DType::complex128;
    default:                   return DType::byte;
      // clang-format on
  }
}

Tensor bits_of(const Tensor& tensor) {
  switch (tensor.element_size()) {
      // clang-format off
    case 1:  return tensor.view(at::kChar);
    case 2:  return tensor.view(at::kShort);
    case 4:  return tensor.view(at::kInt);
    case 8:  return tensor.view(at::kLong);
    default: return tensor;
      // clang-format on
  }
}

bool are_plain(Tensors tensors) { return std::ranges::all_of(tensors, is_plain); }

Buffer buffer_of(const Tensor& tensor) {
  const DType dtype = dtype_of(tensor);
  const std::size_t count = dtype == DType::byte ? tensor.nbytes() : tensor.numel();
  return {tensor.data_ptr(), count, dtype, tensor.is_cuda() ? tensor.device().index() : kHost};
}

Operands pack(Tensors inputs, Tensors outputs) {
  Operands plain;
  for (const Tensor& input : inputs) {
    const Tensor& packed = plain.inputs.emplace_back(stand_in(input));
    if (!packed.is_same(input)) copy_values(input, packed);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const bool in_place = i < inputs.size() && outputs[i].is_same(inputs[i]);
    plain.outputs.push_back(in_place ? plain.inputs[i] : stand_in(outputs[i]));
  }
  return plain;
}

void unpack(Tensors stand_ins, Tensors outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!stand_ins[i].is_same(outputs[i])) copy_values(stand_ins[i], outputs[i]);
  }
}

}  // namespace sennit::adapter
