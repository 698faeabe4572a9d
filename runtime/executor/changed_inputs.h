#pragma once

#include "runtime/executor/method.h"

namespace rushlight {

// Where the elements of a caller's input lie. One that is not a tensor has none.
struct Footprint {
  const void* data = nullptr;
  int64_t item_size = 1;
  Dims sizes = {0};
  Dims strides = {0};  // In bytes.
};

// An input that the model changes may share no byte with another: in PyTorch that one would see the change, and here
// each is a copy. They may interleave.
Status check_changed_inputs(const Method& method, FunctionRef<Footprint(size_t input)> footprint_of);

}  // namespace rushlight
