#pragma once

#include "runtime/compute/conv/geometry.h"

// The gradients of the convolutions in convolution.h, on the same terms.
namespace rushlight::compute {

// A weight's gradient is summed over this many parts of the pixels, which threads share out. The count depends on the
// geometry alone, and does not grow with fewer or smaller images.
int64_t gradient_parts(const Geometry& geometry);

// `sums` is [gradient_parts, groups, out_channels, patch_size], and its first part becomes the gradient.
Scratch weight_gradient_scratch(const Geometry& geometry);
void weight_gradient(const Geometry& geometry, const float* in, const float* out_gradient, float* sums,
                     const Workspace& workspace);

// The same for `convolve_depthwise`, where `sums` is [gradient_parts, taps, groups].
void depthwise_weight_gradient(const Geometry& geometry, const float* in, const float* out_gradient, float* sums,
                               const Workspace& workspace);

// The transpose of `convolve_depthwise`. `bias` may be null.
void convolve_depthwise_transposed(const Geometry& geometry, const float* in, const float* weights, const float* bias,
                                   float* out, const Workspace& workspace);

}  // namespace rushlight::compute
