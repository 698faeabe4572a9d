#pragma once

#include <atomic>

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

// A tile's first output pixel. With dilation d a tile takes every d-th pixel, and so an axis has d phases of tiles.
struct Corner {
  int64_t image;
  int64_t y;
  int64_t x;
};

// How many of every d-th position from `first` on come before `end`.
inline int64_t steps_before(const Axis& axis, int64_t first, int64_t end) {
  return axis.dilation == 1 ? end - first : divide_up(end - first, axis.dilation);
}

inline int64_t tiles_in_phase(const Axis& axis) { return divide_up(steps_before(axis, 0, axis.out), kTileSide); }
inline int64_t tiles_along(const Axis& axis) { return std::min(axis.dilation, axis.out) * tiles_in_phase(axis); }

inline int64_t count_tiles(const Geometry& geometry) {
  return geometry.images * tiles_along(geometry.height) * tiles_along(geometry.width);
}

// Calls body(corner, tiles) for each run of those tiles that lie side by side in one phase. Its tiles count from the
// range's first. The last tile of a short phase may hold no pixel.
template <class Body>
void for_each_run(const Geometry& geometry, Range tiles, const Body& body) {
  const int64_t across = tiles_along(geometry.width);
  const int64_t down = tiles_along(geometry.height);
  const auto start_of = [](const Axis& axis, int64_t tile) {
    const int64_t length = tiles_in_phase(axis);
    return tile / length + tile % length * kTileSide * axis.dilation;
  };
  const int64_t longest = tiles_in_phase(geometry.width);
  for (int64_t tile = tiles.begin; tile < tiles.end;) {
    const int64_t line = tile / across;
    const int64_t count = std::min(longest - tile % longest, tiles.end - tile);
    body(Corner{line / down, start_of(geometry.height, line % down), start_of(geometry.width, tile % across)},
         Range{tile, tile + count}.shifted(-tiles.begin));
    tile += count;
  }
}

// The numbers of one tile after another, at each point.
struct Points {
  float* data;
  int64_t tile_stride;
  int64_t point_stride;
};

// Some channels of the input that those tiles see.
void transform_inputs(const Geometry& geometry, const float* in, Range tiles, Range channels, const Points& points);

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

// Writes some channels of those tiles, and marks each image in which a sum is not finite.
void transform_outputs(const Geometry& geometry, const Points& points, Range tiles, Range channels,
                       const Epilogue& epilogue, float* out, std::atomic<bool>* is_spoilt);

}  // namespace rushlight::compute
