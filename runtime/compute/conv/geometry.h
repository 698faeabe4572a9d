#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/core/workspace.h"

namespace rushlight::compute {

// How a window slides along one axis of an image.
struct Axis {
  int64_t in = 1;
  int64_t out = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;  // Before the first position. What lies after the last follows from `out`.
  int64_t dilation = 1;

  // The input position that a tap reads for an output position.
  int64_t source(int64_t position, int64_t tap) const { return position * stride - padding + tap * dilation; }
  bool contains(int64_t source) const { return 0 <= source && source < in; }
  // The taps that fall inside the input.
  Range taps_inside(int64_t position) const {
    const int64_t first = source(position, 0);
    const int64_t begin = first >= 0 ? 0 : std::min(divide_up(-first, dilation), kernel);
    if (source(position, kernel - 1) < in) return {begin, kernel};
    return {begin, first >= in ? begin : std::max(begin, divide_up(in - first, dilation))};
  }
  bool is_identity() const { return kernel == 1 && stride == 1 && padding == 0 && in == out; }
};

// Windows over images of [images, depth, height, width, channels]. An axis that they lack has size 1.
struct Geometry {
  int64_t images = 1;
  Axis depth;
  Axis height;
  Axis width;
  int64_t groups = 1;
  int64_t in_channels = 1;  // These two count one group.
  int64_t out_channels = 1;
  // Floats that belong to others after each pixel's channels, in a slice of wider images. Only the forward kernels in
  // float32 take any. A residual has the output's.
  int64_t in_gap = 0;
  int64_t out_gap = 0;

  // From one pixel to the next.
  int64_t in_stride() const { return groups * in_channels + in_gap; }
  int64_t out_stride() const { return groups * out_channels + out_gap; }
  int64_t taps() const { return depth.kernel * height.kernel * width.kernel; }
  int64_t patch_size() const { return taps() * in_channels; }
  int64_t in_pixels() const { return images * depth.in * height.in * width.in; }
  int64_t out_pixels() const { return images * depth.out * height.out * width.out; }
};

// For a window over each channel: calls body(line, xs) for each piece of each line of the output.
template <class Body>
void for_each_piece(const Geometry& geometry, const Workspace& workspace, const Body& body) {
  constexpr int64_t kTaskPixels = 128;
  const int64_t pieces = divide_up(geometry.width.out, kTaskPixels);
  const double work =
      4 * static_cast<double>(geometry.out_pixels() * geometry.groups) * static_cast<double>(geometry.taps());
  const int64_t lines = geometry.images * geometry.depth.out * geometry.height.out;
  workspace.parallel_for(lines * pieces, work, [&](int64_t task, Worker&) {
    body(task / pieces, part_of(geometry.width.out, pieces, task % pieces));
  });
}

}  // namespace rushlight::compute
