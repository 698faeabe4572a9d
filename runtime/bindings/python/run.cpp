#include "runtime/bindings/python/run.h"

#include <cstring>
#include <limits>
#include <vector>

#include "runtime/bindings/python/gil.h"
#include "runtime/bindings/python/interrupts.h"
#include "runtime/bindings/python/values.h"
#include "runtime/platform/thread_pool.h"

namespace rushlight::python {
namespace {

class FunctionTracer final : public Tracer {
 public:
  explicit FunctionTracer(py::handle function) : function_(function) {}

  Status end_instruction(const Instruction& instruction) override {
    return with_gil([&] {
      const py::object forced = function_(instruction.index, written_values(instruction));
      Tensor unused;
      const std::optional<Value> number = to_value(forced.ptr(), unused);
      for (size_t i = 0; number && number->is_number() && i < instruction.call.size(); ++i) {
        if (instruction.writes(i) && instruction.call[i].is_number()) instruction.call[i] = *number;
      }
      return Status();
    });
  }

 private:
  static py::list written_values(const Instruction& instruction) {
    py::list values;
    for (size_t i = 0; i < instruction.call.size(); ++i) {
      if (!instruction.writes(i)) continue;
      const Value& value = instruction.call[i];
      values.attr(value.kind() == Value::Kind::TensorList ? "extend" : "append")(to_python(value));
    }
    return values;
  }

  py::handle function_;
};

// Ends a method's loans, which must be before another thread's turn.
struct Loans {
  ~Loans() { method.end_loans(); }
  Method& method;
};

// For one that was not lent, being dynamic, or an input or state as well.
py::object copy_output(const Value& output, int threads) {
  if (!output.is_tensor() || !output.tensor().is_contiguous()) return to_python(output);
  constexpr int64_t kTaskBytes = 1 << 17;
  const Tensor& tensor = output.tensor();
  NewArray array = new_array(tensor.dtype(), tensor.sizes());
  const auto bytes = static_cast<int64_t>(tensor.nbytes());
  Workspace workspace;
  workspace.runner = &process_pool();
  workspace.workers = threads;
  workspace.parallel_for(divide_up(bytes, kTaskBytes), static_cast<double>(bytes), [&](int64_t task, Worker&) {
    const int64_t first = task * kTaskBytes;
    std::memcpy(static_cast<std::byte*>(array.data) + first, tensor.data() + first,
                std::min(kTaskBytes, bytes - first));
  });
  return std::move(array.object);
}

}  // namespace

py::object run(Instance& instance, Method& method, py::handle inputs, double timeout, py::handle tracer,
               Trainer* trainer) {
  const auto declined = [] { return py::reinterpret_borrow<py::object>(Py_NotImplemented); };
  if (!PyList_Check(inputs.ptr()) && !PyTuple_CheckExact(inputs.ptr())) return declined();
  const py::tuple objects(py::reinterpret_borrow<py::object>(inputs));  // Another thread may change a list.
  const size_t count = objects.size();
  std::vector<Tensor> tensors(count);
  std::vector<Value> values(count);
  for (size_t i = 0; i < count && count == method.meta().num_inputs(); ++i) {
    const std::optional<Value> value = to_value(PyTuple_GET_ITEM(objects.ptr(), i), tensors[i]);
    const std::optional<DType> dtype = method.meta().input_dtype(i);
    if (!value || value->is_tensor() != dtype.has_value() || (dtype && tensors[i].dtype() != *dtype)) return declined();
    values[i] = *value;
  }

  FunctionTracer function_tracer(tracer);
  Tracer* chosen = tracer.is_none() ? nullptr : &function_tracer;
  if (PyCapsule_CheckExact(tracer.ptr())) chosen = py::reinterpret_borrow<py::capsule>(tracer).get_pointer<Tracer>();

  const size_t num_outputs = trainer == nullptr ? method.meta().num_outputs() : trainer->joint().loss_output + 1;
  py::list outputs(num_outputs);
  std::vector<std::pair<size_t, void*>> rooms;
  for (size_t i = 0; i < num_outputs && trainer == nullptr; ++i) {
    if (!method.can_lend_output(i)) continue;
    const TensorInfo info = check(method.meta().output_tensor(i));
    NewArray array = new_array(info.dtype, info.sizes);
    rooms.emplace_back(i, array.data);
    PyList_SET_ITEM(outputs.ptr(), i, array.object.release().ptr());
  }

  Interrupts interrupts(timeout);
  const auto lend_and_execute = [&]() -> Status {
    RL_TRY(method.lend_inputs(values));
    for (const auto& [index, data] : rooms) method.lend_output(index, data);
    const auto execute = [&] { return method.execute(chosen, &interrupts); };
    return trainer == nullptr ? execute() : trainer->step(execute).status();
  };
  Status status;
  const Turn turn = check(without_gil([&] {
    Result<Turn> taken = Turn::take(instance, interrupts);
    if (taken.ok()) status = lend_and_execute();
    return taken;
  }));
  const Loans loans{method};
  check(status);
  check(instance.check_outputs(method, num_outputs));
  for (size_t i = 0; i < num_outputs; ++i) {
    if (PyList_GET_ITEM(outputs.ptr(), i) != nullptr) continue;
    PyList_SET_ITEM(outputs.ptr(), i, copy_output(method.output(i), instance.threads()).release().ptr());
  }
  return std::move(outputs);
}

Turn wait_for_turn(Instance& instance) {
  Interrupts interrupts(std::numeric_limits<double>::infinity());
  return check(without_gil([&] { return Turn::take(instance, interrupts); }));
}

}  // namespace rushlight::python
