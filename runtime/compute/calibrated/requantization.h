#pragma once

#include <cstdint>

#include "runtime/compute/vecmath/activation.h"
#include "runtime/core/range.h"
#include "runtime/core/workspace.h"

// Between calibrated layers, images are channels-last bytes. Each channel has a step and a zero point of its own, which
// the exporter folds into the weights and the scales on either side, so that the kernels here need not know them.
namespace rushlight::compute {

// Images of either kind, or none.
template <class Byte, class Float>
struct BytesOrFloats {
  Byte* bytes = nullptr;
  Float* floats = nullptr;
};
using Pixels = BytesOrFloats<const uint8_t, const float>;

// How every such kernel ends: activation(value * scales + bias + residual * residual_scales), and then
// * multipliers + offsets, if there are any. Bytes are rounded to the nearest, and saturate.
struct Requantization {
  int64_t channels = 0;  // Each array has that many.
  const float* scales = nullptr;
  const float* bias = nullptr;
  Pixels residual;
  const float* residual_scales = nullptr;
  Activation activation;
  const float* multipliers = nullptr;
  const float* offsets = nullptr;
  BytesOrFloats<uint8_t, float> out;
};

// On the calling thread, for part of the output. The values' rows are `stride` apart, have room for whole vectors, and
// are spoilt.
void requantize(const Requantization& how, float* values, int64_t stride, Range pixels, Range channels);

// The values are those of an image. `gates`, if not null, are [images, channels], and multiply its scales and bias.
void requantize_images(const Requantization& how, Pixels in, const float* gates, int64_t images, int64_t pixels,
                       const Workspace& workspace);

// No byte stands for NaN or infinity, so those are looked for where floats become bytes.
bool are_finite(const float* x, int64_t n);

}  // namespace rushlight::compute
