#include "runtime/bindings/c/run.h"

#include <utility>

#include "runtime/bindings/c/values.h"
#include "runtime/executor/inputs.h"

namespace rushlight::c {
namespace {

// The addresses of the first byte, and of the one after the last.
Result<std::pair<intptr_t, intptr_t>> extent_of(const rushlight_value& value) {
  RL_ASSIGN(const Tensor tensor, to_tensor(value));
  if (tensor.numel() == 0) return std::pair<intptr_t, intptr_t>();
  const auto item = static_cast<intptr_t>(element_size(tensor.dtype()));
  std::pair extent(reinterpret_cast<intptr_t>(value.data), reinterpret_cast<intptr_t>(value.data) + item);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const intptr_t reach = (tensor.size(axis) - 1) * tensor.strides()[axis] * item;
    (reach < 0 ? extent.first : extent.second) += reach;
  }
  return extent;
}

// In PyTorch the other input would see the change, and here each is a copy.
Status check_apart(Span<const rushlight_value> inputs, size_t changed) {
  RL_ASSIGN(const Tensor tensor, to_tensor(inputs[changed]));
  for (int axis = 0; axis < tensor.rank() && tensor.numel() > 0; ++axis) {
    RL_REQUIRE(tensor.size(axis) == 1 || tensor.stride(axis) != 0, InvalidArgument,
               "the model changes it, but its elements share memory; pass a copy");
  }
  RL_ASSIGN(const auto own, extent_of(inputs[changed]));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (i == changed || inputs[i].kind != RUSHLIGHT_TENSOR) continue;
    RL_ASSIGN(const auto other, extent_of(inputs[i]));
    RL_REQUIRE(own.second <= other.first || other.second <= own.first, InvalidArgument,
               "the model changes it, but input {} overlaps its memory; pass a copy", i);
  }
  return {};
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
  for (const size_t index : method.changed_inputs())
    RL_TRY(name_input(check_apart(inputs, index), method.meta(), index));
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
