#pragma once

#include "runtime/api/rushlight.h"
#include "runtime/executor/method.h"

// Between the C API's types and the runtime's.
namespace rushlight::c {

inline rushlight_status to_c(Status status) { return static_cast<rushlight_status>(status.error()); }

Result<Tensor> to_tensor(const rushlight_value& value);
// A tensor is described in `slot`.
Result<Value> from_c(const rushlight_value& value, Tensor& slot);
// Both fail for a list.
Result<rushlight_kind> to_c(Value::Kind kind);
// The result points into the value's memory and, for strides, into its Tensor.
Result<rushlight_value> to_c(const Value& value);

// Checks the `size` that a caller's struct starts with. `remedy` says how to set it.
Status check_size(size_t size, size_t known, const char* name, const char* remedy);
// With the defaults for null, and for fields that the caller's release lacked.
Result<rushlight_options> read_options(const rushlight_options* options);

}  // namespace rushlight::c

// Fails with InvalidArgument, and names the parameter.
#define RL_NOT_NULL(pointer) RL_REQUIRE((pointer) != nullptr, InvalidArgument, "`{}` is NULL", #pointer)
