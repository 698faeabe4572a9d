#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <limits>
#include <string>
#include <tuple>

#include "runtime/bindings/python/bindings.h"
#include "runtime/bindings/python/gil.h"
#include "runtime/bindings/python/loading.h"
#include "runtime/bindings/python/run.h"
#include "runtime/bindings/python/values.h"
#include "runtime/executor/changed_inputs.h"
#include "runtime/training/joint_method.h"

namespace rushlight::python {
namespace {

using SharedInstance = std::shared_ptr<Instance>;
// The fields of a Generator.
using RandomStream = std::tuple<std::array<uint32_t, Twister::kWords>, uint32_t, std::optional<double>>;

SharedInstance load(const Files& files, int threads, size_t memory_limit, bool only_check) {
  const InstanceOptions options = builtin_options(threads, memory_limit, only_check);
  return check(without_gil([&] { return Instance::load(files.file, options); }), "LoadError");
}

template <class Item>
py::list list_of(size_t count, const Item& item) {
  py::list list;
  for (size_t i = 0; i < count; ++i) list.append(item(i));
  return list;
}

py::dict describe_method(const Method& method) {
  const MethodMeta& meta = method.meta();
  py::dict facts;
  facts["name"] = to_str(meta.name());
  facts["input_dtypes"] = list_of(meta.num_inputs(), [&](size_t i) {
    const std::optional<DType> dtype = meta.input_dtype(i);
    return dtype ? std::optional(dtype_name(*dtype)) : std::nullopt;
  });
  facts["input_names"] = list_of(meta.num_inputs(), [&](size_t i) { return to_str(meta.input_name(i)); });
  py::list parameters;
  while (!meta.parameter_name(parameters.size()).empty())
    parameters.append(to_str(meta.parameter_name(parameters.size())));
  facts["parameter_names"] = parameters;
  facts["input_structure"] = to_str(meta.input_structure());
  facts["output_structure"] = to_str(meta.output_structure());
  facts["num_outputs"] = meta.num_outputs();
  facts["changed_inputs"] =
      list_of(method.changed_inputs().size(), [&](size_t i) { return method.changed_inputs()[i]; });
  facts["first_result"] = meta.changed_inputs().size();
  return facts;
}

// Python calls this without pybind11's dispatch, since a small model's whole run takes about a microsecond.
// `self` is a capsule, and the arguments are the inputs, the timeout and the tracer.
struct Runner {
  static PyObject* call(PyObject* self, PyObject* const* args, Py_ssize_t count) {
    try {
      const auto& runner = *static_cast<Runner*>(PyCapsule_GetPointer(self, nullptr));
      if (count != 1 && count != 3) throw py::type_error("expected 1 or 3 arguments");
      const double timeout = count == 1 ? std::numeric_limits<double>::infinity() : py::cast<double>(args[1]);
      return run(*runner.instance, *runner.method, args[0], timeout, count == 1 ? Py_None : args[2]).release().ptr();
    } catch (py::error_already_set& error) {
      error.restore();
    } catch (const py::builtin_exception& error) {
      error.set_error();
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    }
    return nullptr;
  }

  SharedInstance instance;
  Method* method;
};

py::object make_runner(const SharedInstance& instance, size_t index) {
  // Python's own way to store a METH_FASTCALL function.
  static PyMethodDef definition = {"run", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&Runner::call)),
                                   METH_FASTCALL, nullptr};
  const py::capsule self(new Runner{instance, &instance->methods()[index]},
                         [](void* runner) { delete static_cast<Runner*>(runner); });
  PyObject* const function = PyCFunction_New(&definition, self.ptr());
  if (function == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(function);
}

// Anything with too many axes is refused by the run.
Footprint footprint_of(const py::object& input) {
  if (!py::isinstance<py::array>(input) || py::array(input).ndim() > kMaxRank) return {};
  const py::array array(input);
  Footprint footprint{array.data(), array.itemsize(), {}, {}};
  for (py::ssize_t axis = 0; axis < array.ndim(); ++axis) {
    footprint.sizes.push_back(array.shape(axis));
    footprint.strides.push_back(array.strides(axis));
  }
  return footprint;
}

py::list list_methods(const SharedInstance& instance) {
  return list_of(instance->methods().size(), [&](size_t i) {
    py::dict facts = describe_method(instance->methods()[i]);
    facts["execute"] = make_runner(instance, i);
    facts["check_apart"] = py::cpp_function([instance, i](const py::list& inputs) {
      check(check_changed_inputs(instance->methods()[i], [&](size_t input) { return footprint_of(inputs[input]); }));
    });
    return facts;
  });
}

// A tensor's dtype, or the type that to_python() gives any other value.
py::object type_of(Value::Kind kind, const Result<TensorInfo>& tensor) {
  if (tensor.ok()) return numpy_dtype(tensor->dtype);
  for (const Value& sample :
       {Value(), Value::of_int(0), Value::of_bool(false), Value::of_double(0), Value::of_string("")}) {
    if (sample.kind() == kind) return py::type::of(to_python(sample));
  }
  return py::type::of(py::list());
}

py::tuple describe_values(Instance& instance, std::string_view name) {
  const Method& method = *check(instance.method(name));
  const MethodMeta& meta = method.meta();
  const auto sizes = [](const Dims& dims) { return std::vector<int64_t>(dims.begin(), dims.end()); };
  const auto input = [&](size_t i) {
    const auto [least, most] = method.input_range(i);
    return py::make_tuple(type_of(*meta.input_kind(i), meta.input_tensor(i)), sizes(least), sizes(most));
  };
  const auto output = [&](size_t i) {
    const Result<TensorInfo> info = meta.output_tensor(i);
    return py::make_tuple(type_of(*meta.output_kind(i), info), sizes(info.ok() ? info->sizes : Dims()));
  };
  return py::make_tuple(list_of(meta.num_inputs(), input), list_of(meta.num_outputs(), output));
}

void reset(Instance& instance) {
  const Turn turn = wait_for_turn(instance);
  check(instance.reset_state());
}

void seed(Instance& instance, uint64_t number) {
  const Turn turn = wait_for_turn(instance);
  instance.seed(number);
}

py::bytes state_of(Instance& instance, const Turn& /*held*/) {
  py::bytes saved(nullptr, instance.snapshot_size());
  check(instance.save_state({reinterpret_cast<std::byte*>(PyBytes_AS_STRING(saved.ptr())), instance.snapshot_size()}));
  return saved;
}

py::bytes snapshot(Instance& instance) { return state_of(instance, wait_for_turn(instance)); }

// In one turn, so that no run comes between the two.
std::pair<py::bytes, RandomStream> suspend(Instance& instance) {
  const Turn turn = wait_for_turn(instance);
  const Generator& generator = instance.generator();
  RandomStream stream({}, generator.engine.next, generator.spare_normal);
  std::copy_n(generator.engine.words, Twister::kWords, std::get<0>(stream).begin());
  return {state_of(instance, turn), stream};
}

void resume(Instance& instance, const py::memoryview& saved, const RandomStream& stream, bool is_trained) {
  const auto& [words, next, spare_normal] = stream;
  Generator generator;
  std::copy(words.begin(), words.end(), generator.engine.words);
  generator.engine.next = next;
  generator.spare_normal = spare_normal;
  const Turn turn = wait_for_turn(instance);
  check(instance.restore_state(bytes_in(saved)), "LoadError");
  instance.resume(generator);
  if (is_trained) instance.keep_on_reset(check(JointMethod::find(instance, "forward"), "LoadError").learned());
}

void restore(Instance& instance, const py::memoryview& saved) {
  const Turn turn = wait_for_turn(instance);
  check(instance.restore_state(bytes_in(saved)));
}

}  // namespace

void bind_instance(py::module_& module) {
  py::class_<Instance, SharedInstance>(module, "Instance")
      .def("methods", list_methods)
      .def("describe_values", describe_values)
      .def("metadata", [](const Instance& instance) { return user_metadata(instance.program()); })
      .def("reset", reset)
      .def("seed", seed)
      .def("snapshot", snapshot)
      .def("restore", restore)
      .def("suspend", suspend)
      .def("resume", resume)
      .def("spawn", [](Instance& instance) {
        return SharedInstance(check(without_gil([&] { return instance.spawn(); }), "LoadError"));
      });
  module.def("load", load);
}

}  // namespace rushlight::python
