#pragma once

#include "runtime/kernels/loops/reduce.h"

namespace rushlight::kernels {

// Writes the variance, whose divisor is the count less reduction.parameter, and the mean if there is a second output.
void reduce_to_variance(const Job& job, const Reduction& reduction);

}  // namespace rushlight::kernels
