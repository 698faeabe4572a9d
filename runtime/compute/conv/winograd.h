#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/gemm/weights.h"
#include "runtime/compute/vecmath/activation.h"

// Winograd's F(4x4, 3x3): a 3x3 convolution with a quarter of the multiplications. The weights are the usual panels,
// and are transformed a few at a time, so they take no more room in the file or in memory.
namespace rushlight::compute {

// Whether it applies, and is quicker than a matrix product.
bool suits_winograd(const Geometry& geometry);

Scratch winograd_scratch(const Geometry& geometry);

// As `convolve`, also for a geometry that suits winograd_strided.h. Calls `redo` for each image in which a sum is not
// finite: the transforms spread it to its neighbours, and turn an infinity into NaN.
void convolve_winograd(const Geometry& geometry, const float* in, const Weights& panels, const Epilogue& epilogue,
                       float* out, const Workspace& workspace, FunctionRef<void(int64_t image)> redo);

}  // namespace rushlight::compute
