#pragma once

#include "runtime/api/rushlight.h"
#include "runtime/executor/method.h"

// A run on the C API's values.
namespace rushlight::c {

// Sets the inputs, and executes.
Status run(Method& method, Span<const rushlight_value> inputs, Watchdog* watchdog);
// Once nothing else can fail, writes the inputs that the model changed back to the caller's memory.
Status write_back(const Method& method, Span<const rushlight_value> inputs);

// The outputs that a caller gets. Our files keep the changed inputs ahead of them.
inline size_t num_results(const Method& method) {
  return method.meta().num_outputs() - method.meta().changed_inputs().size();
}
inline const Value& result(const Method& method, size_t index) {
  return method.output(method.meta().changed_inputs().size() + index);
}

}  // namespace rushlight::c
