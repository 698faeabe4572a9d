#pragma once

#include <pybind11/numpy.h>

#include <optional>

#include "runtime/bindings/python/errors.h"
#include "runtime/core/value.h"
#include "runtime/loader/data_loader.h"

namespace rushlight::python {

// Those of a memoryview, which must outlast them.
Bytes bytes_in(py::handle view);

py::dtype numpy_dtype(DType dtype);
// Nothing if no tensor can have this NumPy dtype, in this byte order.
std::optional<DType> to_dtype(py::handle dtype);

// Reads None, a bool, an int, a float, a str, or an ndarray whose strides are whole elements; nothing for anything
// else. An array is described in `slot`, and not copied.
std::optional<Value> to_value(py::handle object, Tensor& slot);

struct NewArray {
  py::object object;
  void* data;
};

// In row-major order, with its elements not set.
NewArray new_array(DType dtype, const Dims& sizes);

// Tensors are copied into new arrays.
py::object to_python(const Value& value);

}  // namespace rushlight::python
