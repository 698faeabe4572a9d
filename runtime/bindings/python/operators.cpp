#include <pybind11/stl.h>

#include <algorithm>
#include <deque>
#include <vector>

#include "runtime/bindings/python/bindings.h"
#include "runtime/bindings/python/gil.h"
#include "runtime/bindings/python/values.h"
#include "runtime/core/generator.h"
#include "runtime/executor/single_call.h"
#include "runtime/kernels/registry.h"
#include "runtime/platform/entropy.h"
#include "runtime/platform/heap.h"
#include "runtime/platform/processor.h"
#include "runtime/platform/thread_count.h"
#include "runtime/platform/thread_pool.h"

namespace rushlight::python {
namespace {

py::dict list_operators() {
  py::dict operators;
  for (const Span<const Operator> table : builtin_operators()) {
    for (const Operator& op : table) {
      py::list dtypes;
      for (int code = 0; code < 32; ++code) {
        if (op.dtypes.has_code(code)) dtypes.append(dtype_name(static_cast<DType>(code)));
      }
      operators[op.name] = py::make_tuple(op.signature, dtypes);
    }
  }
  return operators;
}

// The values of one call. An output is given as its dtype.
class Arguments {
 public:
  Value* read(py::handle object, char letter) {
    if (PyTuple_Check(object.ptr()))
      return &values_.emplace_back(read_list(py::reinterpret_borrow<py::tuple>(object), letter));
    Tensor& tensor = tensors_.emplace_back();
    std::optional<Value> value = to_value(object, tensor);
    if (!value && py::isinstance(object, py::module_::import("numpy").attr("dtype"))) {
      if (const std::optional<DType> dtype = to_dtype(object)) {
        tensor = Tensor::unsized(*dtype);
        value = Value::of_tensor(&tensor);
      }
    }
    if (!value) check(fail(Error::InvalidArgument, "a kernel cannot take {}", std::string(py::repr(object)).c_str()));
    return &values_.emplace_back(*value);
  }

 private:
  Value read_list(const py::tuple& objects, char letter) {
    const bool of_tensors = letter == 'L' || letter == 'P' || letter == 'W';
    std::vector<const Value*>& items = items_.emplace_back();
    for (const py::handle object : objects) {
      const Value& item = *items.emplace_back(read(object, '\0'));
      const bool fits = of_tensors ? item.is_tensor() || item.is_none()
                                   : item.is_number() && (letter == 'F' || item.kind() != Value::Kind::Double);
      if (!fits) check(fail(Error::InvalidArgument, "{} is of the wrong kind for its list", item));
    }
    if (letter == 'F') {
      std::vector<double>& doubles = doubles_.emplace_back();
      for (const Value* item : items) doubles.push_back(item->to_double());
      return Value::of_doubles(doubles);
    }
    if (letter == 'B') {
      std::vector<uint8_t>& bools = bools_.emplace_back();
      for (const Value* item : items) bools.push_back(item->to_bool() ? 1 : 0);
      return Value::of_bools(bools);
    }
    return of_tensors ? Value::of_tensors(items) : Value::of_ints(items);
  }

  // Deques keep their items in place.
  std::deque<Value> values_;
  std::deque<Tensor> tensors_;
  std::deque<std::vector<const Value*>> items_;
  std::deque<std::vector<double>> doubles_;
  std::deque<std::vector<uint8_t>> bools_;
};

// Returns copies of the arguments that the operator writes.
py::list call(const std::string& name, const py::tuple& objects, int threads, std::optional<uint64_t> seed) {
  const Operator* op = find_operator(builtin_operators(), name, "");
  if (op == nullptr || objects.size() != parameter_count(*op)) throw py::value_error("no such operator and arguments");
  check(check_instruction_limit());
  Arguments storage;
  std::vector<Value*> args;
  for (const py::handle object : objects) args.push_back(storage.read(object, parameter_letter(*op, args.size())));
  static const int default_threads = default_thread_count();
  Generator generator = seed ? Generator(*seed) : keyed_generator(random_key());
  const Environment environment = {
      {}, {}, &process_pool(), std::min(threads > 0 ? threads : default_threads, kMaxWorkers), &generator};
  HeapAllocator heap;
  const Status status = without_gil([&] { return call_once(*op, args, environment, heap); });
  check(with_context(status, "{}", op->name));
  py::list written;
  for (size_t i = 0; i < args.size(); ++i) {
    if (is_written(parameter_letter(*op, i))) written.append(to_python(*args[i]));
  }
  return written;
}

}  // namespace

void bind_operators(py::module_& module) {
  module.def("operators", list_operators);
  module.def("call", call);
}

}  // namespace rushlight::python
