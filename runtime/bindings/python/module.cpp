// The extension is one translation unit, since pybind11 takes most of the time of each.
#include "runtime/bindings/python/engine.cpp"
#include "runtime/bindings/python/files.cpp"
#include "runtime/bindings/python/instance.cpp"
#include "runtime/bindings/python/operators.cpp"
#include "runtime/bindings/python/run.cpp"
#include "runtime/bindings/python/stand_ins.cpp"
#include "runtime/bindings/python/trace.cpp"
#include "runtime/bindings/python/trainer.cpp"
#include "runtime/bindings/python/values.cpp"

PYBIND11_MODULE(_native, module) {
  rushlight::python::numpy_dtype(rushlight::DType::Float32);  // Looking NumPy up would delay the first run.
  rushlight::python::bind_engine(module);
  rushlight::python::bind_files(module);
  rushlight::python::bind_instance(module);
  rushlight::python::bind_operators(module);
  rushlight::python::bind_stand_ins(module);
  rushlight::python::bind_trace(module);
  rushlight::python::bind_trainer(module);
}
