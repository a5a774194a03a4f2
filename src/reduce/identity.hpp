// The value that an operator leaves any other unchanged with.
#pragma once

#include <span>

#include "sennit/dtype.hpp"

namespace sennit {

// `can_reduce(dtype, op)` must hold, and `op` must not be AVG. A type that lacks zero or infinity
// gets its nearest value.
void fill_with_identity(std::span<std::byte> elements, DType dtype, Op op);

}  // namespace sennit
