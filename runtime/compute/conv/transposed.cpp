// Along an axis with stride s, every s-th output position is reached by the same taps: they make up a phase. For one
// phase of one line, each such tap is a matrix product of consecutive input pixels.

#include "runtime/compute/conv/transposed.h"

#include <algorithm>

#include "runtime/compute/gemm/microkernel.h"
#include "runtime/compute/vecmath/rows.h"

namespace rushlight::compute {
namespace {

// About how many pixels of a phase pass by a strip of weights.
constexpr int64_t kTaskPixels = 256;

// Calls body(tap, source) for each tap that reaches that output position, from inside the input or not.
template <class Body>
void for_each_tap(const Axis& axis, int64_t position, const Body& body) {
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    const int64_t distance = position - axis.source(0, tap);
    if (distance % axis.stride == 0) body(tap, distance / axis.stride);
  }
}

// One strip of columns in some pixels of one phase of a line.
struct Run {
  int64_t image;
  int64_t y;
  int64_t x;  // The first pixel's.
  int64_t pixels;
  int64_t group;
  Range columns;
};

void compute_run(const Geometry& geometry, const Run& run, const float* in, const Weights& panels,
                 const Epilogue& whole_epilogue, float* out) {
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  const int64_t channel = run.group * geometry.out_channels + run.columns.begin;
  const int64_t offset = ((run.image * height.in + run.y) * width.in + run.x) * geometry.out_stride() + channel;
  const Epilogue epilogue = whole_epilogue.at(channel, offset);
  const int64_t first_column = run.group * round_up(geometry.out_channels, kPanel) + run.columns.begin;
  const Weights weights = panels.at(first_column * geometry.patch_size(), channel);

  Strip strip{run.pixels,
              0,
              in,
              geometry.in_stride(),
              {weights, geometry.patch_size() * kPanel, run.columns.size()},
              out + offset,
              width.stride * geometry.out_stride(),
              {epilogue.bias, epilogue.residual, {}},
              {}};
  strip.is_far = true;
  // Each product waits here until the next is known, so that the last can apply the activation. The first has no
  // terms: it sets the bias and the residual, unless a tap that reaches every pixel takes its place.
  const auto add_product = [&](int64_t tap, int64_t source_line, int64_t source) {
    const Range rows{std::max<int64_t>(-source, 0), std::min(width.out - source, run.pixels)};
    if (rows.size() <= 0) return;
    float* sums = out + offset + rows.begin * strip.out_stride;
    if (strip.depth != 0 || rows.size() != run.pixels) {
      run_microkernel(strip);
      strip.epilogue = {nullptr, sums, {}};
      strip.is_far = false;
    }
    const int64_t pixel = (run.image * height.out + source_line) * width.out + source + rows.begin;
    strip.rows = rows.size();
    strip.depth = geometry.in_channels;
    strip.left = in + pixel * geometry.in_stride() + run.group * geometry.in_channels;
    strip.right.data = weights + tap * geometry.in_channels * kPanel;
    strip.out = sums;
  };
  for_each_tap(height, run.y, [&](int64_t tap_y, int64_t y) {
    if (y < 0 || y >= height.out) return;
    for_each_tap(width, run.x, [&](int64_t tap_x, int64_t x) { add_product(tap_y * width.kernel + tap_x, y, x); });
  });
  if (strip.rows == run.pixels) strip.epilogue.activation = epilogue.activation;
  run_microkernel(strip);
  if (strip.rows != run.pixels)
    activate_rows(epilogue.activation, out + offset, strip.out_stride, run.pixels, run.columns.size());
}

}  // namespace

void convolve_onto(const Geometry& geometry, const float* in, const Weights& panels, const Epilogue& epilogue,
                   float* out, const Workspace& workspace) {
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  if (geometry.images == 0) return;
  // A cell holds one pixel of each phase. A block of cells is a few lines of them, through all images, or part of one.
  const int64_t cells_down = divide_up(height.in, height.stride);
  const int64_t cells_across = divide_up(width.in, width.stride);
  const int64_t lines = geometry.images * cells_down;
  const int64_t pieces = divide_up(cells_across, kTaskPixels);
  const int64_t bands = divide_up(lines, divide_up(kTaskPixels, cells_across));
  const int64_t phases_across = std::min(width.stride, width.in);
  const int64_t phases = std::min(height.stride, height.in) * phases_across;
  const int64_t panel_count = divide_up(geometry.out_channels, kPanel);
  const int64_t strips = divide_up(panel_count, kStripPanels);
  const int64_t block_tasks = geometry.groups * phases * strips;
  const double work = static_cast<double>(geometry.out_pixels()) *
                      static_cast<double>(geometry.groups * panel_count * kPanel * geometry.patch_size());
  workspace.parallel_for(bands * pieces * block_tasks, work, [&](int64_t task, Worker&) {
    const int64_t phase = task / strips % phases;
    const Range own_panels = part_of(panel_count, strips, task % strips);
    const Range cells = part_of(cells_across, pieces, task / block_tasks % pieces);
    const Range band = part_of(lines, bands, task / block_tasks / pieces);
    Run run{};
    run.x = cells.begin * width.stride + phase % phases_across;
    run.pixels = std::min(cells.size(), divide_up(width.in - run.x, width.stride));
    run.group = task / strips / phases % geometry.groups;
    run.columns = {own_panels.begin * kPanel, std::min(own_panels.end * kPanel, geometry.out_channels)};
    for (int64_t line = band.begin; line < band.end && run.pixels > 0; ++line) {
      run.image = line / cells_down;
      run.y = line % cells_down * height.stride + phase / phases_across;
      if (run.y < height.in) compute_run(geometry, run, in, panels, epilogue, out);
    }
  });
}

}  // namespace rushlight::compute
