#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/gemm/weights.h"
#include "runtime/compute/vecmath/activation.h"

namespace rushlight::compute {

// A transposed convolution of flat images, which needs no scratch. Its channels and gaps, and `panels`, are as for
// `convolve`, but each axis is that of the convolution which leads back: its `in` is the size of the result.
void convolve_onto(const Geometry& geometry, const float* in, const Weights& panels, const Epilogue& epilogue,
                   float* out, const Workspace& workspace);

}  // namespace rushlight::compute
