#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/vecmath/activation.h"

namespace rushlight::compute {

// Part of one plane of a depthwise convolution's output.
struct Band {
  static constexpr int64_t kMostLines = 8;

  int64_t plane = 0;
  Range y;
  Range x;
  Range channels;             // All, or at least a cache line of them.
  const float* in = nullptr;  // One image, of which line y is in place y % ring, if `ring` is not 0.
  int64_t ring = 0;
  float* out = nullptr;  // The start of the band's first line, as the epilogue's residual is.
  Epilogue epilogue;
};

// On the calling thread. `weights` is [taps, groups]. The bits do not depend on how an image is cut into bands.
void convolve_band(const Geometry& geometry, const float* weights, const Band& band);

}  // namespace rushlight::compute
