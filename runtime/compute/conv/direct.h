#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/gemm/weights.h"
#include "runtime/compute/vecmath/activation.h"

// Convolution that reads its patches from a few padded lines of the image. With few output channels, as in a model's
// first layer or in groups, gathering each patch would take as long as multiplying it.
namespace rushlight::compute {

// Whether it applies, and is quicker than a matrix product.
bool suits_direct(const Geometry& geometry);

Scratch direct_scratch(const Geometry& geometry);

// As `convolve`.
void convolve_directly(const Geometry& geometry, const float* in, const Weights& panels, const Epilogue& epilogue,
                       float* out, const Workspace& workspace);

}  // namespace rushlight::compute
