#pragma once

#include "runtime/compute/calibrated/requantization.h"
#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/gemm/microkernel.h"

// Convolutions and pooling of flat images of bytes. Sums are exact, so they are the same on every processor, and
// whichever way they are taken.
namespace rushlight::compute {

// Weights are signed bytes, in the panels of gemm/microkernel.h. A row of a panel is one cache line, called a step, in
// which each column has a word of four weights. The first two of a word add up to at most 128 in magnitude, and so do
// the last two. So no pair of products leaves the 16 bits in which x86 adds them without VNNI.
struct ByteLayer {
  static constexpr int64_t kStepBytes = kPanel * 4;

  Geometry geometry;
  const uint8_t* in = nullptr;
  const uint8_t* zero_points = nullptr;  // Of each channel of the input. Padding is made of these.
  const int8_t* panels = nullptr;        // [groups, panels, steps, kPanel, 4]
  const int32_t* weight_sums = nullptr;  // Of each feature.
  int64_t largest_norm = 0;              // The largest sum of one feature's weights without their signs.
  Requantization requantization;
};

// A patch is read in runs of neighbouring bytes, each of which has whole words of weights: a line of the kernel if
// there is one group and no dilation along it, and otherwise a tap.
inline int64_t taps_in_run(const Geometry& geometry) {
  return geometry.groups == 1 && geometry.width.dilation == 1 ? geometry.width.kernel : 1;
}
inline int64_t words_in_run(const Geometry& geometry) {
  return divide_up(taps_in_run(geometry) * geometry.in_channels, 4);
}
inline int64_t convolution_steps(const Geometry& geometry) {
  return geometry.taps() / taps_in_run(geometry) * words_in_run(geometry);
}
Scratch byte_convolution_scratch(const Geometry& geometry);
void convolve(const ByteLayer& layer, const Workspace& workspace);

// The geometry's groups are the channels, which are the columns of one matrix. A word has the taps of four lines of the
// kernel, in the order 0, 2, 1, 3, and the steps run over (those fours, width).
inline int64_t depthwise_steps(const Geometry& geometry) {
  return divide_up(geometry.height.kernel, 4) * geometry.width.kernel;
}
Scratch byte_depthwise_scratch(const Geometry& geometry);
void convolve_depthwise(const ByteLayer& layer, const Workspace& workspace);

// As in conv/pooling.h.
void max_pool(const Geometry& geometry, const uint8_t* in, uint8_t* out, const Workspace& workspace);
void average_pixels(int64_t images, int64_t pixels, const uint8_t* in, const Requantization& how,
                    const Workspace& workspace);

}  // namespace rushlight::compute
