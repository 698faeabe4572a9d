#include "runtime/bindings/python/values.h"

#include <algorithm>

namespace rushlight::python {
namespace {

struct NumPyType {
  DType dtype;
  char kind;
};

constexpr NumPyType kNumPyTypes[] = {
    {DType::Float32, 'f'}, {DType::Int64, 'i'},     {DType::Bool, 'b'},       {DType::Int32, 'i'},
    {DType::Float16, 'f'}, {DType::Float64, 'f'},   {DType::UInt8, 'u'},      {DType::Int8, 'i'},
    {DType::Int16, 'i'},   {DType::Complex64, 'c'}, {DType::Complex128, 'c'}, {DType::BFloat16, 'V'},
    {DType::UInt16, 'u'},  {DType::UInt32, 'u'},    {DType::UInt64, 'u'},
};

std::optional<Value> describe_array(const py::array& array, Tensor& slot) {
  const std::optional<DType> dtype = to_dtype(array.dtype());
  if (!dtype || array.ndim() > kMaxRank) return std::nullopt;
  const auto item = static_cast<py::ssize_t>(element_size(*dtype));
  Dims sizes;
  Dims strides;
  for (py::ssize_t axis = 0; axis < array.ndim(); ++axis) {
    if (array.strides()[axis] % item != 0) return std::nullopt;
    sizes.push_back(array.shape()[axis]);
    strides.push_back(array.strides()[axis] / item);
  }
  slot = Tensor::strided(*dtype, sizes, strides, const_cast<void*>(array.data()));
  return Value::of_tensor(&slot);
}

py::object copy_to_array(const Tensor& tensor) {
  NewArray array = new_array(tensor.dtype(), tensor.sizes());
  copy_elements(Tensor::contiguous(tensor.dtype(), tensor.sizes(), array.data), tensor);
  return std::move(array.object);
}

template <class Items, class Convert>
py::list to_list(const Items& items, const Convert& convert) {
  py::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

}  // namespace

py::dtype numpy_dtype(DType dtype) {
  static PyObject* known[32];  // By code. Guarded by the GIL, and never freed.
  PyObject*& found = known[static_cast<int>(dtype)];
  if (found == nullptr) {
    const py::module_ home = py::module_::import(dtype == DType::BFloat16 ? "ml_dtypes" : "numpy");
    found = py::dtype::from_args(home.attr(dtype_name(dtype))).release().ptr();
  }
  return py::reinterpret_borrow<py::dtype>(found);
}

Bytes bytes_in(py::handle view) {
  if (!PyMemoryView_Check(view.ptr())) throw py::type_error("expected a memoryview");
  const Py_buffer* buffer = PyMemoryView_GET_BUFFER(view.ptr());
  if (PyBuffer_IsContiguous(buffer, 'C') == 0) throw py::type_error("expected contiguous bytes");
  return {static_cast<const std::byte*>(buffer->buf), static_cast<size_t>(buffer->len)};
}

std::optional<DType> to_dtype(py::handle object) {
  const auto dtype = py::reinterpret_borrow<py::dtype>(object);
  if (dtype.byteorder() == '>') return std::nullopt;
  for (const NumPyType& type : kNumPyTypes) {
    if (type.kind != dtype.kind() || element_size(type.dtype) != static_cast<size_t>(dtype.itemsize())) continue;
    // NumPy gives one kind to all the types that it does not know.
    if (type.kind != 'V' || dtype.equal(numpy_dtype(type.dtype))) return type.dtype;
  }
  return std::nullopt;
}

std::optional<Value> to_value(py::handle object, Tensor& slot) {
  PyObject* const pointer = object.ptr();
  if (Py_IS_TYPE(pointer, py::detail::npy_api::get().PyArray_Type_)) {
    return describe_array(py::reinterpret_borrow<py::array>(object), slot);
  }
  if (object.is_none()) return Value();
  if (PyBool_Check(pointer)) return Value::of_bool(pointer == Py_True);
  if (PyFloat_Check(pointer)) return Value::of_double(PyFloat_AS_DOUBLE(pointer));
  if (PyLong_Check(pointer)) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(pointer, &overflow);
    if (overflow == 0) return Value::of_int(number);
  }
  if (PyUnicode_Check(pointer)) {
    Py_ssize_t size = 0;
    if (const char* text = PyUnicode_AsUTF8AndSize(pointer, &size))
      return Value::of_string({text, static_cast<size_t>(size)});
    PyErr_Clear();
  }
  return std::nullopt;
}

NewArray new_array(DType dtype, const Dims& sizes) {
  try {
    py::array array(numpy_dtype(dtype), py::array::ShapeContainer(sizes.begin(), sizes.end()));
    void* const data = array.mutable_data();
    return {std::move(array), data};
  } catch (const py::error_already_set& error) {
    if (error.matches(PyExc_MemoryError))
      check(fail(Error::OutOfMemory, "there is no memory for an array of {}{}", dtype, sizes));
    throw;
  }
}

py::object to_python(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::Tensor:
      return copy_to_array(value.tensor());
    case Value::Kind::Int:
      return py::int_(value.to_int());
    case Value::Kind::Bool:
      return py::bool_(value.to_bool());
    case Value::Kind::Double:
      return py::float_(value.to_double());
    case Value::Kind::String:
      return to_str(value.string());
    case Value::Kind::IntList:
    case Value::Kind::TensorList:
      return to_list(value.items(), [](const Value* item) { return to_python(*item); });
    case Value::Kind::DoubleList:
      return to_list(value.doubles(), [](double item) { return py::float_(item); });
    case Value::Kind::BoolList:
      return to_list(value.bools(), [](uint8_t item) { return py::bool_(item != 0); });
    case Value::Kind::None:
      break;
  }
  return py::none();
}

}  // namespace rushlight::python
