#include "runtime/bindings/c/run.h"

#include "runtime/bindings/c/values.h"
#include "runtime/executor/changed_inputs.h"
#include "runtime/executor/inputs.h"

namespace rushlight::c {
namespace {

Footprint footprint_of(const rushlight_value& value) {
  if (value.kind != RUSHLIGHT_TENSOR) return {};
  const Tensor tensor = *to_tensor(value);
  Footprint footprint{value.data, static_cast<int64_t>(element_size(tensor.dtype())), tensor.sizes(), tensor.strides()};
  for (int64_t& stride : footprint.strides) stride *= footprint.item_size;
  return footprint;
}

}  // namespace

Status run(Method& method, Span<const rushlight_value> inputs, Watchdog* watchdog) {
  RL_TRY(check_input_count(method.meta(), inputs.size()));
  if (!inputs.empty()) RL_REQUIRE(inputs.data() != nullptr, InvalidArgument, "`inputs` is NULL");
  Tensor slot;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Result<Value> value = from_c(inputs[i], slot);
    RL_TRY(name_input(value.status(), method.meta(), i));
    RL_TRY(method.set_input(i, *value));
  }
  RL_TRY(check_changed_inputs(method, [&](size_t i) { return footprint_of(inputs[i]); }));
  return method.execute(nullptr, watchdog);
}

Status write_back(const Method& method, Span<const rushlight_value> inputs) {
  const Span<const size_t> changed = method.changed_inputs();
  for (size_t i = 0; i < changed.size(); ++i) {
    RL_ASSIGN(const Tensor callers, to_tensor(inputs[changed[i]]));
    const Tensor& latest = method.output(i).tensor();
    RL_REQUIRE(latest.dtype() == callers.dtype() && latest.sizes() == callers.sizes(), InvalidProgram,
               "the file changes input {} from {} to {}", changed[i], callers, latest);
    copy_elements(callers, latest);
  }
  return {};
}

}  // namespace rushlight::c
