// Python's operators: the names of Sennit's own, and functions.
#pragma once

#include "interpreter.hpp"
#include "sennit/detail.hpp"

namespace sennit::python {

// Gives Op::function for anything that can be called.
Reduction reduction_for(nb::handle op, double factor);

// Wraps `function`, which is to get arrays with the library, the dtype and the shape of `model`.
detail::Operator operator_for(nb::handle function, nb::handle model);

}  // namespace sennit::python
