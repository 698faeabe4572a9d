#include "runtime/python/bindings.h"

PYBIND11_MODULE(_native, module) {
  rushlight::python::bind_instance(module);
  rushlight::python::bind_operators(module);
  rushlight::python::bind_trace(module);
  rushlight::python::bind_trainer(module);
}
