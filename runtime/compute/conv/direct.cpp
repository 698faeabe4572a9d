#include "runtime/compute/conv/direct.h"

#include <algorithm>

#include "runtime/compute/gemm/gemm.h"
#include "runtime/compute/vecmath/rows.h"

namespace rushlight::compute {
namespace {

// A task's output pixels.
constexpr int64_t kTaskLines = 8;
constexpr int64_t kTaskWidth = 128;
// Limits on the weights and on the padded lines, both of which should stay in L2.
constexpr int64_t kMostDepth = 768;
constexpr int64_t kMostFloats = int64_t{128} * 1024;

// How many input positions that many windows cover.
int64_t span(const Axis& axis, int64_t windows) {
  return axis.source(windows - 1, axis.kernel - 1) - axis.source(0, 0) + 1;
}

// Floats for the largest task of any image, or 0 if the kernel does not apply.
int64_t padded_floats(const Geometry& geometry) {
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  const bool is_flat = geometry.depth.is_identity() && geometry.depth.in == 1;
  if (!is_flat || geometry.taps() == 1 || width.dilation != 1 || geometry.patch_size() > kMostDepth ||
      geometry.out_channels > kStripPanels * kPanel || std::max({height.stride, height.dilation, width.stride}) > 4) {
    return 0;
  }
  return std::min(span(height, kTaskLines) * span(width, kTaskWidth) * geometry.in_channels, kMostFloats);
}

// Copies one group's channels of the input that some windows cover, with its padding. Returns the stride of the lines.
int64_t pad_lines(const Geometry& geometry, const float* image, Range y, Range x, float* to) {
  const int64_t channels = geometry.in_channels;
  const int64_t pixel_stride = geometry.in_stride();
  const int64_t pixels = span(geometry.width, x.size());
  const int64_t left = geometry.width.source(x.begin, 0);
  const int64_t before = std::clamp<int64_t>(-left, 0, pixels);
  const int64_t inside = std::clamp<int64_t>(geometry.width.in - left, before, pixels) - before;
  for (int64_t line = 0; line < span(geometry.height, y.size()); ++line, to += pixels * channels) {
    const int64_t source = geometry.height.source(y.begin, 0) + line;
    const int64_t count = geometry.height.contains(source) ? inside : 0;
    std::fill(to, to + before * channels, 0.0F);
    std::fill(to + (before + count) * channels, to + pixels * channels, 0.0F);
    if (count == 0) continue;
    const float* from = image + (source * geometry.width.in + left + before) * pixel_stride;
    const int64_t rows = pixel_stride == channels ? 1 : count;
    copy_rows(from, pixel_stride, to + before * channels, channels, rows, count / rows * channels);
  }
  return pixels * channels;
}

}  // namespace

bool suits_direct(const Geometry& geometry) {
  if (padded_floats(geometry) == 0 || geometry.width.out < 7) return false;
  return span(geometry.height, std::min(geometry.height.out, kTaskLines)) *
             span(geometry.width, std::min(geometry.width.out, kTaskWidth)) * geometry.in_channels <=
         kMostFloats;
}

// The weights of a group come first, for when they need widening.
Scratch direct_scratch(const Geometry& geometry) {
  const int64_t padded = padded_floats(geometry);
  return {0, padded == 0 ? 0 : float_bytes(packed_size(geometry.patch_size(), geometry.out_channels) + padded)};
}

void convolve_directly(const Geometry& geometry, const float* in, const Weights& panels, const Epilogue& epilogue,
                       float* out, const Workspace& workspace) {
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  const int64_t groups = geometry.groups;
  const int64_t weights = packed_size(geometry.patch_size(), geometry.out_channels);
  const int64_t bands = divide_up(height.out, kTaskLines);
  const int64_t pieces = divide_up(width.out, kTaskWidth);
  const double work = static_cast<double>(geometry.out_pixels()) * static_cast<double>(groups * weights);
  workspace.parallel_for(geometry.images * bands * pieces * groups, work, [&](int64_t task, Worker& worker) {
    const int64_t group = task % groups;
    const Range x = part_of(width.out, pieces, task / groups % pieces);
    const Range y = part_of(height.out, bands, task / groups / pieces % bands);
    const int64_t image = task / groups / pieces / bands;
    const float* pixels = in + image * height.in * width.in * geometry.in_stride() + group * geometry.in_channels;
    float* padded = worker.floats() + weights;
    const int64_t line_stride = pad_lines(geometry, pixels, y, x, padded);

    Strip strip;
    strip.rows = x.size();
    strip.depth = width.kernel * geometry.in_channels;
    strip.runs = height.kernel;
    strip.run_stride = height.dilation * line_stride;
    strip.left_stride = width.stride * geometry.in_channels;
    strip.right = {panels.at(group * weights, group * geometry.out_channels), geometry.patch_size() * kPanel,
                   geometry.out_channels};
    if (panels.is_narrow()) {
      if (worker.memo != group) widen_panels(strip.right, geometry.patch_size(), worker.floats(), strip.right.stride);
      worker.memo = group;
      strip.right.data = worker.floats();
    }
    strip.out_stride = geometry.out_stride();
    for (int64_t line = y.begin; line < y.end; ++line) {
      const int64_t offset =
          ((image * height.out + line) * width.out + x.begin) * strip.out_stride + group * geometry.out_channels;
      strip.left = padded + (line - y.begin) * height.stride * line_stride;
      strip.out = out + offset;
      strip.epilogue = epilogue.at(group * geometry.out_channels, offset);
      run_microkernel(strip);
    }
  });
}

}  // namespace rushlight::compute
