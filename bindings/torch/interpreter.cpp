#include "interpreter.hpp"

#include <pybind11/stl.h>
#include <sys/syscall.h>
#include <torch/csrc/Exceptions.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <string>
#include <string_view>
#include <utility>

namespace sennit::adapter {
namespace {

std::atomic<std::uint64_t> raise_count = 0;

namespace py = pybind11;

std::atomic<bool> exiting = false;

bool on_main_thread() { return syscall(SYS_gettid) == getpid(); }

// Takes over the exception that is set in Python. Unlike pybind11's error_already_set, the result
// can be raised any number of times, as a future's error is.
std::exception_ptr take_python_error() {
  python_error error;
  error.persist();
  error.build_message();
  return std::make_exception_ptr(std::move(error));
}

void check_interrupt() {
  // Python runs signal handlers on the main thread alone, so the others need not queue for the GIL.
  if (!on_main_thread() || Py_IsInitialized() == 0) return;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) std::rethrow_exception(take_python_error());
}

// Whether a frame is part of the way from the user's code down to the backend.
bool is_plumbing(const py::object& frame) {
  constexpr std::array<std::string_view, 5> kPackages{"torch", "sennit", "contextlib", "warnings",
                                                      "typing_extensions"};
  const std::string module = py::str(frame.attr("f_globals").attr("get")("__name__"));
  return std::ranges::count(kPackages, std::string_view(module).substr(0, module.find('.'))) != 0;
}

// Runs no bytecode, which would let a signal handler raise here and its exception be lost.
std::string call_site() {
  if (exiting || PyGILState_GetThisThreadState() == nullptr) return {};
  const py::gil_scoped_acquire gil;
  auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  for (; frame && !frame.is_none(); frame = frame.attr("f_back")) {
    if (is_plumbing(frame)) continue;
    const py::str site =
        py::str("{}:{}").format(frame.attr("f_code").attr("co_filename"), frame.attr("f_lineno"));
    return py::bytes(site.attr("encode")("utf-8", "backslashreplace"));
  }
  return {};
}

}  // namespace

std::exception_ptr to_python(const std::exception_ptr& error) {
  if (!error || Py_IsInitialized() == 0) return error;
  try {
    std::rethrow_exception(error);
  } catch (const Error& ours) {
    const py::gil_scoped_acquire gil;
    try {
      const py::object exception =
          py::module_::import("sennit.torch.errors")
              .attr("from_core")(py::bytes(ours.what()), name(ours.cause()), ours.ranks());
      py::set_error(py::type::of(exception), exception);
    } catch (py::error_already_set& other) {
      other.restore();
    }
    return take_python_error();
  } catch (...) {
    return error;
  }
}

void raise(const std::exception_ptr& error) {
  // Closing the groups at exit wakes the daemon threads that wait in them. Python ends such a
  // thread when it next asks for the GIL, which inside torch's bindings aborts the process.
  if (exiting && !on_main_thread()) {
    const WithoutGil released;
    while (true) pause();
  }
  raise_count.fetch_add(1, std::memory_order_relaxed);
  std::rethrow_exception(to_python(error));
}

std::uint64_t errors_raised() { return raise_count.load(std::memory_order_relaxed); }

void raise(const Error& error) { raise(std::make_exception_ptr(error)); }

WaitHooks python_hooks() { return {.check_interrupt = check_interrupt, .call_site = call_site}; }

WithoutGil::WithoutGil() {
  if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  if (state_ != nullptr) PyEval_RestoreThread(state_);
}

void prepare_for_exit() {
  exiting = true;
  const WithoutGil released;
  close_all_groups();
}

}  // namespace sennit::adapter
