#pragma once

#include "runtime/bindings/python/errors.h"

// Each adds its part to rushlight.runtime._native, which _native.pyi describes.
namespace rushlight::python {

void bind_engine(py::module_& module);
void bind_files(py::module_& module);
void bind_instance(py::module_& module);
void bind_operators(py::module_& module);
void bind_stand_ins(py::module_& module);
void bind_trace(py::module_& module);
void bind_trainer(py::module_& module);

}  // namespace rushlight::python
