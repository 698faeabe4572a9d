#pragma once

#include "runtime/compute/geometry.h"
#include "runtime/compute/strip.h"

// Between pixels or taps and the 6x6 points of a Winograd tile. Each point's numbers are `point_stride` from the last.
namespace rushlight::compute {

inline constexpr int64_t kTileSide = 4;
inline constexpr int64_t kPointsSide = 6;
inline constexpr int64_t kPoints = kPointsSide * kPointsSide;

// A tile's first output pixel.
struct Corner {
  int64_t image;
  int64_t y;
  int64_t x;
};

// Some channels of the input that one tile sees.
void transform_input(const Geometry& geometry, const float* in, Corner corner, Range channels, float* points,
                     int64_t point_stride);

// One line of points, from `count` consecutive floats of each of the nine taps. `count` is a multiple of kPanel.
void transform_weights(int64_t line, const float* taps, int64_t tap_stride, int64_t count, float* points,
                       int64_t point_stride);

// Writes some channels of one tile. Of the activation it applies only the bounds. Returns whether all sums were finite.
bool transform_output(const Geometry& geometry, const float* points, int64_t point_stride, Corner corner,
                      Range channels, const Epilogue& epilogue, float* out);

}  // namespace rushlight::compute
