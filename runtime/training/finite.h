#pragma once

#include <cstdint>

#include "runtime/core/tensor.h"

namespace rushlight {

// Which of NaN, infinity and minus infinity a dense tensor of any dtype holds, as a bit for each.
uint8_t non_finite_kinds(const Tensor& tensor);

}  // namespace rushlight
