#pragma once

#include "runtime/compute/conv/geometry.h"

// The walk of pooling over flat images, whatever their elements are.
namespace rushlight::compute {

// The pixels of one window that are in the image.
struct PoolingWindow {
  PoolingWindow(const Geometry& geometry, int64_t y, int64_t x) {
    const Axis& height = geometry.height;
    const Axis& width = geometry.width;
    const Range down = height.taps_inside(y);
    const Range across = width.taps_inside(x);
    lines = down.size();
    taps = across.size();
    corner = (height.source(y, down.begin) * width.in + width.source(x, across.begin)) * geometry.in_stride();
    line_step = height.dilation * width.in * geometry.in_stride();
    tap_step = width.dilation * geometry.in_stride();
  }

  int64_t offset_of(int64_t line, int64_t tap) const { return corner + line * line_step + tap * tap_step; }

  int64_t lines;
  int64_t taps;
  int64_t corner;
  int64_t line_step;
  int64_t tap_step;
};

// Calls body(image, y, xs, results) for each piece of each line of the output.
template <class T, class Body>
void for_each_line(const Geometry& geometry, const T* in, T* out, const Workspace& workspace, const Body& body) {
  const int64_t lines = geometry.height.out;
  for_each_piece(geometry, workspace, [&](int64_t line, Range xs) {
    const T* image = in + line / lines * geometry.height.in * geometry.width.in * geometry.in_stride();
    body(image, line % lines, xs, out + (line * geometry.width.out + xs.begin) * geometry.out_stride());
  });
}

}  // namespace rushlight::compute
