#pragma once

#include "runtime/compute/conv/resampling.h"
#include "runtime/kernels/loops/job.h"

namespace rushlight::kernels {

// Resizes uint8 images along their height or their width, as PyTorch and Pillow do: the weights are 16-bit integers,
// with as many binary places as the largest leaves room for, and each result is rounded to a byte.
Status filter_bytes(const Job& job, const compute::Taps<double>& taps, int axis, const Tensor& x, const Tensor& out);

// The scratch that takes, for at most that many weights, and that many positions before and after together.
Scratch byte_filter_scratch(int64_t weights, int64_t positions);

}  // namespace rushlight::kernels
