#pragma once

#include <pybind11/pybind11.h>

#include <string_view>
#include <utility>

#include "runtime/core/result.h"

namespace rushlight::python {

namespace py = pybind11;

// A file's strings need not be valid UTF-8.
inline py::str to_str(std::string_view text) {
  PyObject* const result = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::str>(result);
}

// Raises a failure as the named class of rushlight.errors, unless a Python exception is what caused it.
inline void check(Status status, const char* error_class = "RunError") {
  if (status.ok()) return;
  if (PyErr_Occurred() == nullptr) {
    const py::str message = to_str(status.message());
    py::set_error(py::module_::import("rushlight.errors").attr(error_class), message);
  }
  throw py::error_already_set();
}

template <class T>
T check(Result<T> result, const char* error_class = "RunError") {
  check(result.status(), error_class);
  return std::move(*result);
}

}  // namespace rushlight::python
