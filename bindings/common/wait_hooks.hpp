// The parts of sennit::WaitHooks that the nanobind module and the torch adapter share. Only
// CPython's stable ABI is used, since one is built on nanobind and the other on pybind11.
#pragma once

#include <Python.h>
#include <frameobject.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <memory>
#include <string>
#include <string_view>

namespace sennit::cpython {

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, Release>;

// Python runs signal handlers on the main thread alone, so on any other thread a check for
// interrupts need not wait for the GIL.
inline bool on_main_thread() { return syscall(SYS_gettid) == getpid(); }

// Takes over a new reference. If that is null, the exception that Python has set is dropped.
inline Reference adopt(void* object) {
  if (object == nullptr) PyErr_Clear();
  return Reference(static_cast<PyObject*>(object));
}

// Lone surrogates are escaped. The result is empty if `text` is null or not a str.
inline std::string utf8(PyObject* text) {
  if (text == nullptr) return {};
  const Reference bytes = adopt(PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace"));
  if (!bytes) return {};
  return {PyBytes_AsString(bytes.get()), static_cast<std::size_t>(PyBytes_Size(bytes.get()))};
}

// "file:line" of this thread's innermost frame outside the skipped modules, or else empty.
// Needs the GIL. It runs no bytecode and calls no str(), since either may run a signal handler,
// whose exception would be lost here.
inline std::string call_site(bool (*is_skipped)(std::string_view module)) {
  Reference held;  // keeps `frame` alive
  for (PyFrameObject* frame = PyEval_GetFrame(); frame != nullptr; held = adopt(frame)) {
    auto* object = reinterpret_cast<PyObject*>(frame);
    const Reference globals = adopt(PyObject_GetAttrString(object, "f_globals"));
    if (globals && !is_skipped(utf8(PyDict_GetItemString(globals.get(), "__name__")))) {
      const Reference code = adopt(PyFrame_GetCode(frame));
      const Reference file = adopt(PyObject_GetAttrString(code.get(), "co_filename"));
      return utf8(file.get()) + ':' + std::to_string(PyFrame_GetLineNumber(frame));
    }
    Reference caller = adopt(PyObject_GetAttrString(object, "f_back"));
    frame = caller.get() != Py_None ? reinterpret_cast<PyFrameObject*>(caller.release()) : nullptr;
  }
  return {};
}

}  // namespace sennit::cpython
