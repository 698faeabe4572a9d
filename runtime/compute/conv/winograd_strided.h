#pragma once

#include <atomic>

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/gemm/weights.h"
#include "runtime/compute/vecmath/activation.h"

// A convolution whose kernel is 3 wide and moves by 2, with three quarters of the multiplications. Its outer taps both
// read the even columns, and so make a kernel of 2 that moves by 1: Winograd's F(4, 2) does that with 5 products for 4
// pixels. The middle tap reads the odd columns, and takes 4 more.
namespace rushlight::compute {

// Whether it applies, and is quicker than a matrix product.
bool suits_strided_winograd(const Geometry& geometry);
Scratch strided_winograd_scratch(const Geometry& geometry);

// As `convolve`. Marks each image in which a sum is not finite.
void convolve_strided_winograd(const Geometry& geometry, const float* in, const Weights& panels,
                               const Epilogue& epilogue, float* out, std::atomic<bool>* is_spoilt,
                               const Workspace& workspace);

}  // namespace rushlight::compute
