#pragma once

#include "runtime/compute/gemm/microkernel.h"

namespace rushlight::compute {

// If the strip's sums are so short that starting and ending a tile would take much of its time, computes all but its
// last few rows, with the microkernel's bits. Returns how many rows it took.
int64_t multiply_if_shallow(const Strip& strip);

}  // namespace rushlight::compute
