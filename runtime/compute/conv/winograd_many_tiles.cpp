#include "runtime/compute/conv/winograd_many_tiles.h"

#include <algorithm>

#include "runtime/compute/conv/winograd_blocks.h"

namespace rushlight::compute {
namespace {

// Images of more floats than this may well not be in L3.
constexpr int64_t kNearFloats = int64_t{1024} * 1024;

PointProducts products_of(const Geometry& geometry) {
  return {kPoints, kPoints, count_tiles(geometry), geometry.in_channels, geometry.out_channels};
}

// Fetches the pixels at `xs` of one line of some images, as far as they exist.
void prefetch_pixels(const float* images, int64_t image, int64_t y, Range xs, int64_t height, int64_t width,
                     int64_t stride, int64_t channels) {
  if (images == nullptr || y < 0 || y >= height) return;
  asm volatile("");  // GCC drops the calls of a function that only prefetches.
  const int64_t line = (image * height + y) * width;
  for (int64_t x = std::max<int64_t>(xs.begin, 0); x < std::min(xs.end, width); ++x) {
    for (int64_t i = 0; i < channels; i += kPanel) __builtin_prefetch(images + (line + x) * stride + i, 0, 2);
  }
}

// The transforms would wait on memory, so each point's product first asks for a share of what they will touch: the
// output of its own tiles, and the input of the next.
void prefetch_share(const Geometry& geometry, Range own, Range next, int64_t point, const float* in,
                    const float* residual, const float* out) {
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  const int64_t line = point % kPointsSide;
  const auto share = [=](Range tiles) {
    return part_of(tiles.size(), kPointsSide, point / kPointsSide).shifted(tiles.begin);
  };
  for_each_run(geometry, share(next), [&](Corner corner, Range run) {
    const Range xs = Range{0, run.size() * kTileSide + 2}.shifted(width.source(corner.x, 0));
    prefetch_pixels(in, corner.image, height.source(corner.y, line), xs, height.in, width.in, geometry.in_stride(),
                    geometry.in_channels);
  });
  if (line >= kTileSide) return;
  for_each_run(geometry, share(own), [&](Corner corner, Range run) {
    for (const float* images : {residual, out}) {
      prefetch_pixels(images, corner.image, corner.y + line, {corner.x, corner.x + run.size() * kTileSide}, height.out,
                      width.out, geometry.out_stride(), geometry.out_channels);
    }
  });
}

}  // namespace

bool has_many_tiles(const Geometry& geometry) { return geometry.groups == 1 && products_of(geometry).suit_blocks(); }
Scratch many_tiles_scratch(const Geometry& geometry) {
  return geometry.groups == 1 ? products_of(geometry).scratch() : Scratch();
}

void convolve_many_tiles(const Geometry& geometry, const float* in, const Weights& panels, const Epilogue& epilogue,
                         float* out, std::atomic<bool>* is_spoilt, const Workspace& workspace) {
  const int64_t tap_size = geometry.in_channels * kPanel;
  const bool prefetches = geometry.height.dilation == 1 && geometry.width.dilation == 1 &&
                          geometry.out_pixels() * (geometry.in_channels + geometry.out_channels) > kNearFloats;
  const auto weights = [&](const float* panel, float* to, int64_t stride) {
    for (int64_t line = 0; line < kPointsSide; ++line) {
      transform_weights(line, panel, tap_size, tap_size, to + line * kPointsSide * stride, stride);
    }
  };
  const auto inputs = [&](Range tiles, const Points& points) {
    transform_inputs(geometry, in, tiles, {0, geometry.in_channels}, points);
  };
  const auto prefetch = [&](Range tiles, Range next, int64_t point) {
    if (prefetches) prefetch_share(geometry, tiles, next, point, in, epilogue.residual, out);
  };
  const auto outputs = [&](Range tiles, const Points& points) {
    transform_outputs(geometry, points, tiles, {0, geometry.out_channels}, epilogue, out, is_spoilt);
  };
  convolve_in_blocks(products_of(geometry), panels, geometry.patch_size(), {weights, inputs, prefetch, outputs},
                     workspace);
}

}  // namespace rushlight::compute
