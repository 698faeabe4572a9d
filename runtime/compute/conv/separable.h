#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/gemm/weights.h"
#include "runtime/compute/vecmath/activation.h"

namespace rushlight::compute {

// A 1x1 convolution. It is left out if it has no panels.
struct Pointwise {
  Weights panels;
  int64_t outer_channels = 0;  // On the side away from the depthwise convolution.
  Epilogue epilogue;
};

// A depthwise convolution of flat images with no dilation, between two pointwise ones. Only the last has a residual.
// The geometry's gaps are those of the first layer's input and of the last one's output.
struct Separable {
  Pointwise expansion;
  Geometry geometry;
  const float* weights = nullptr;
  Epilogue epilogue;
  Pointwise projection;
};

// Goes a few lines at a time, so that the wide images between the layers never leave the cache.
Scratch separable_scratch(const Separable& layers);
void convolve_separable(const Separable& layers, const float* in, float* out, const Workspace& workspace);

}  // namespace rushlight::compute
