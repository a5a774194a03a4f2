// Living in a Python process: exceptions, Ctrl-C, the GIL and the interpreter's exit.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <exception>

#include "sennit/sennit.hpp"

namespace sennit::adapter {

// A sennit::Error as the Python exception that stands for it, in a form that passes unchanged
// through torch's bindings, futures and autograd engine. Any other error is returned as it is.
std::exception_ptr to_python(const std::exception_ptr& error);

[[noreturn]] void raise(const std::exception_ptr& error);
[[noreturn]] void raise(const Error& error);
// How often that has happened in this process.
std::uint64_t errors_raised();

// Runs `body`, and raises what it throws.
template <class Body>
decltype(auto) with_python_errors(Body body) {
  std::exception_ptr error;
  try {
    return body();
  } catch (const Error&) {
    error = std::current_exception();
  }
  raise(error);
}

// Hooks that deliver Python's signals to a long wait, and find the line that is waiting.
WaitHooks python_hooks();

// Lets go of the GIL if this thread has it. Whatever waits for callbacks needs one of these, since
// callbacks may be written in Python.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_ = nullptr;
};

// Closes every group while the interpreter can still run callbacks and free tensors.
void prepare_for_exit();

}  // namespace sennit::adapter
