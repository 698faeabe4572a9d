// Python functions in the place of an app's own kernels, so that export can verify a file which calls those.

#include <pybind11/stl.h>

#include <string>
#include <tuple>
#include <vector>

#include "runtime/backends/registry.h"
#include "runtime/bindings/python/bindings.h"
#include "runtime/bindings/python/gil.h"
#include "runtime/bindings/python/values.h"
#include "runtime/executor/instance.h"
#include "runtime/kernels/registry.h"

namespace rushlight::python {
namespace {

// An operator's name, its signature, and a function from the other arguments to a list of its outputs.
using StandIn = std::tuple<std::string, std::string, py::function>;

Status call_function(Call& call) {
  const auto& [name, signature, function] = *static_cast<const StandIn*>(call.state);
  const size_t first_output = call.size() - std::count(signature.begin(), signature.end(), 'O');
  py::list arguments;
  for (size_t i = 0; i < first_output; ++i) arguments.append(to_python(call[i]));
  const py::list results = function(*arguments);
  for (size_t i = first_output; i < call.size(); ++i) {
    Tensor result;
    const std::optional<Value> value = to_value(results[i - first_output], result);
    RL_REQUIRE(value && value->is_tensor(), InvalidArgument, "a result is not a tensor");
    RL_TRY(call.tensor(i).resize(result.dtype(), result.sizes()));
    copy_elements(call.tensor(i), result);
  }
  return {};
}

Status run_stand_in(Call& call) {
  return with_gil([&] { return call_function(call); });
}

// The instance, and all that it and its tables of operators point to.
struct Loaded {
  py::bytes program;
  std::vector<StandIn> stand_ins;
  std::vector<Operator> rows;
  std::vector<Span<const Operator>> tables;
  std::unique_ptr<Instance> instance;
};

std::shared_ptr<Instance> load_with_stand_ins(const py::bytes& program, std::vector<StandIn> stand_ins) {
  const auto loaded = std::make_shared<Loaded>();
  loaded->program = program;
  loaded->stand_ins = std::move(stand_ins);
  for (StandIn& stand_in : loaded->stand_ins) {
    loaded->rows.push_back({std::get<0>(stand_in).c_str(), std::get<1>(stand_in).c_str(), kAllDTypes, nullptr,
                            run_stand_in, nullptr, &stand_in});
  }
  const OperatorTables builtin = builtin_operators();
  loaded->tables.emplace_back(loaded->rows);
  loaded->tables.insert(loaded->tables.end(), builtin.begin(), builtin.end());

  const std::string_view bytes = program;
  const Bytes source(reinterpret_cast<const std::byte*>(bytes.data()), bytes.size());
  auto file = check(ProgramFile::open(LentBytes{source}), "LoadError");
  loaded->instance = check(Instance::load(std::move(file), {loaded->tables, builtin_backends()}), "LoadError");
  return {loaded, loaded->instance.get()};
}

}  // namespace

void bind_stand_ins(py::module_& module) { module.def("load_with_stand_ins", load_with_stand_ins); }

}  // namespace rushlight::python
