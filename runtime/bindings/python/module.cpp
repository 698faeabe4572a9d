#include "runtime/bindings/python/bindings.h"
#include "runtime/bindings/python/values.h"

PYBIND11_MODULE(_native, module) {
  rushlight::python::numpy_dtype(rushlight::DType::Float32);  // Looking NumPy up would delay the first run.
  rushlight::python::bind_files(module);
  rushlight::python::bind_instance(module);
  rushlight::python::bind_operators(module);
  rushlight::python::bind_stand_ins(module);
  rushlight::python::bind_trace(module);
  rushlight::python::bind_trainer(module);
}
