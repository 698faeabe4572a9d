#pragma once

#include "runtime/core/tensor.h"

namespace rushlight {

// Whether a dense tensor of any dtype is free of NaN and infinities.
bool is_finite(const Tensor& tensor);

}  // namespace rushlight
