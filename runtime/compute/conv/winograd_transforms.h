#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/gemm/microkernel.h"

// Between pixels or taps and the 6x6 points of a Winograd tile. Each point's numbers are `point_stride` from the last.
namespace rushlight::compute {

inline constexpr int64_t kTileSide = 4;
inline constexpr int64_t kPointsSide = 6;
inline constexpr int64_t kPoints = kPointsSide * kPointsSide;

// Each point of the tiles is a matrix product: [tiles, in_channels] by [in_channels, out_channels]. It is cut into
// slices of input channels and strips of output channels, so that a line of transformed weights stays near L1.
inline constexpr int64_t kSliceChannels = 64;
inline constexpr int64_t kStripChannels = 2 * kPanel;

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

// With few tiles, storing transformed weights takes longer than using them. This product of one slice and one panel
// transforms them in registers, beside the sums of a line of points in kTileGroup tiles.
inline constexpr int64_t kTileGroup = 4;
inline constexpr int64_t kFewTiles = 5 * kTileGroup;
inline constexpr int64_t kFewTilesStride = kFewTiles * kSliceChannels + kPanel;  // A constant saves registers.
struct FewTiles {
  int64_t tiles;  // A multiple of kTileGroup.
  int64_t depth;
  const float* taps;
  int64_t tap_stride;
  Weights upcoming;  // Other taps, to fetch into the cache meanwhile.
  int64_t upcoming_stride;
  const float* inputs;  // [points, tiles, kSliceChannels], with points kFewTilesStride apart.
  float* sums;          // [points, tiles, kStripChannels]
  int64_t sum_stride;
  bool accumulates;
};
// It needs 32 registers.
bool has_few_tiles_kernel();
void multiply_few_tiles(const FewTiles& few);

// Writes some channels of one tile. Of the activation it applies only the bounds. Returns whether all sums were finite.
bool transform_output(const Geometry& geometry, const float* points, int64_t point_stride, Corner corner,
                      Range channels, const Epilogue& epilogue, float* out);

}  // namespace rushlight::compute
