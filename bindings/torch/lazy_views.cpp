// Lets conjugate and negative views reach the backend.
//
// c10d's operators do not declare that they write to their arguments. So torch's dispatcher
// replaces such a view with a copy, the backend fills the copy, and the result is silently lost.
// These kernels pass the view itself to Sennit, and to any other backend the copy, as before.

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <span>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "backend.hpp"

namespace sennit::adapter {
namespace {

bool is_served_by_sennit(std::span<const c10::IValue> arguments, c10::DispatchKeySet keys) {
  const auto& group_type = c10::getCustomClassType<c10::intrusive_ptr<c10d::ProcessGroup>>();
  const auto found = std::ranges::find_if(arguments, [&](const c10::IValue& argument) {
    return argument.isCustomClass() && argument.type() == group_type;
  });
  if (found == arguments.end()) return false;
  const auto group = found->toCustomClass<c10d::ProcessGroup>();
  const c10::DeviceType device = keys.has(c10::DispatchKey::CUDA) ? at::kCUDA : at::kCPU;
  return std::ranges::count(group->getDeviceTypes(), c10::Device(device)) != 0 &&
         group->getBackend(device)->getBackendName() == kBackendName;
}

template <c10::DispatchKey kView>
void pass_view(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto resolve = [](const Tensor& tensor) {
    return tensor.key_set().has(kView) ? tensor.clone() : tensor;
  };
  const std::span arguments = std::span(*stack).last(op.schema().arguments().size());
  if (!is_served_by_sennit(arguments, keys)) {
    for (c10::IValue& argument : arguments) {
      if (argument.isTensor()) {
        argument = resolve(argument.toTensor());
      } else if (argument.isTensorList()) {
        TensorVector tensors = argument.toTensorVector();
        std::ranges::transform(tensors, tensors.begin(), resolve);
        argument = tensors;
      }
    }
  }
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kView), stack);
}

template <c10::DispatchKey kView>
void pass_views(torch::Library& library) {
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    if (name.getNamespace() != "c10d") continue;
    library.impl(c10::toString(name).c_str(),
                 torch::CppFunction::makeFromBoxedFunction<&pass_view<kView>>());
  }
}

TORCH_LIBRARY_IMPL(c10d, Conjugate, library) { pass_views<c10::DispatchKey::Conjugate>(library); }
TORCH_LIBRARY_IMPL(c10d, Negative, library) { pass_views<c10::DispatchKey::Negative>(library); }

}  // namespace
}  // namespace sennit::adapter
