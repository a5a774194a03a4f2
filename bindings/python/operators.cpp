#include "operators.hpp"

#include <cxxabi.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>

#include "array.hpp"

namespace sennit::python {
namespace {

char to_lower(char letter) {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

// Python's name for an operator is the core's in lower case.
Op op_named(nb::handle op) {
  const auto wanted = nb::isinstance<nb::str>(op) ? nb::cast<std::string_view>(op) : "";
  std::string known;
  for (int value = 0; value < static_cast<int>(Op::function); ++value) {
    const auto candidate = static_cast<Op>(value);
    if (std::ranges::equal(name(candidate), wanted, {}, to_lower, to_lower)) return candidate;
    std::ranges::transform(name(candidate), std::back_inserter(known), to_lower);
    known += ", ";
  }
  throw Error(Cause::invalid_argument, std::string("the op is ") + nb::repr(op).c_str() +
                                           ", but must be one of " + known + "or a function");
}

// An operator can outlive its call, and then the interpreter. That ends a thread which asks for the
// GIL by unwinding it, but no destructor that needs the GIL may run. So the thread stays here.
PyObject* call_or_stay(PyObject* function, PyObject* low, PyObject* high) try {
  return PyObject_CallFunctionObjArgs(function, low, high, nullptr);
} catch (const abi::__forced_unwind&) {
  while (true) pause();
}

// `combine` is a sennit._operators.Combiner.
void run_combiner(nb::handle combine, std::span<std::byte> low, std::span<const std::byte> high) {
  const GilGuard gil;
  if (!gil) throw Error(Cause::closed, "the interpreter is exiting");
  try {
    const nb::bytearray first(low.data(), low.size());
    const nb::bytearray second(high.data(), high.size());
    const nb::object result = nb::steal(call_or_stay(combine.ptr(), first.ptr(), second.ptr()));
    if (!result.is_valid()) throw nb::python_error();
    if (nb::isinstance<nb::str>(result)) throw Error(Cause::aborted, nb::cast<std::string>(result));
    const Array array(result);
    if (array.device != kHost || array.memory.bytes() != low.size()) {
      throw Error(Cause::aborted, "its operator returned an array of another size or device");
    }
    array.memory.pack(low.data());
  } catch (const nb::python_error& error) {
    throw Error(Cause::system, error.what());  // the core must not hold a Python object
  }
}

}  // namespace

Reduction reduction_for(nb::handle op, double factor) {
  const Op chosen = PyCallable_Check(op.ptr()) != 0 ? Op::function : op_named(op);
  if (factor == 1 || chosen == Op::premul_sum) return {chosen, factor};
  throw Error(Cause::invalid_argument, "only the op premul_sum takes a factor");
}

detail::Operator operator_for(nb::handle function, nb::handle model) {
  const auto combine = share<nb::object>(
      nb::module_::import_("sennit._operators").attr("Combiner")(function, model));
  return {std::make_shared<detail::Operator::Combine>(
      [combine](std::span<std::byte> low, std::span<const std::byte> high) {
        run_combiner(*combine, low, high);
      })};
}

}  // namespace sennit::python
