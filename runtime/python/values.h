#pragma once

#include <optional>

#include "runtime/core/value.h"
#include "runtime/python/errors.h"

namespace rushlight::python {

// Nothing if no tensor can have this NumPy dtype, in this byte order.
std::optional<DType> to_dtype(py::handle dtype);

// Reads None, a bool, an int, a float, a str, or an ndarray whose strides are whole elements; nothing for anything
// else. An array is described in `slot`, and not copied.
std::optional<Value> to_value(py::handle object, Tensor& slot);

// Tensors are copied into new arrays.
py::object to_python(const Value& value);

}  // namespace rushlight::python
