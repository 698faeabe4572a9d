#include "runtime/compute/conv/direct.h"

#include <algorithm>

#include "runtime/compute/gemm/gemm.h"
#include "runtime/compute/vecmath/rows.h"

namespace rushlight::compute {
namespace {

// A task's output pixels.
constexpr int64_t kTaskLines = 8;
constexpr int64_t kTaskWidth = 128;
// Limits on a slice of the weights and on the padded lines, both of which should stay in L2.
constexpr int64_t kMostDepth = 768;
constexpr int64_t kMostFloats = int64_t{128} * 1024;

// How many input positions that many windows cover.
int64_t span(const Axis& axis, int64_t windows) {
  return axis.source(windows - 1, axis.kernel - 1) - axis.source(0, 0) + 1;
}

// A patch is a few runs of consecutive floats: the lines of the kernel or, if it has only one, its taps.
struct Runs {
  explicit Runs(const Geometry& geometry)
      : count(geometry.height.kernel == 1 ? geometry.width.kernel : geometry.height.kernel),
        depth(geometry.patch_size() / count) {}

  int64_t count;
  int64_t depth;
};

// Floats for the largest task of any image, or 0 if the kernel does not apply.
int64_t padded_floats(const Geometry& geometry) {
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  const bool is_flat = geometry.depth.is_identity() && geometry.depth.in == 1;
  if (!is_flat || geometry.taps() == 1 || (width.dilation != 1 && height.kernel != 1) ||
      Runs(geometry).depth > kMostDepth || geometry.out_channels > kStripPanels * kPanel ||
      std::max({height.stride, height.dilation, width.stride}) > 4 || span(width, 1) > 4 * kTaskWidth) {
    return 0;
  }
  return std::min(span(height, kTaskLines) * span(width, kTaskWidth) * geometry.in_channels, kMostFloats);
}

int64_t widened_floats(const Geometry& geometry) {
  return packed_size(std::min(geometry.patch_size(), kMostDepth), geometry.out_channels);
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
  // A short line fills few of the microkernel's bands, which costs more than gathering once the patches are deep.
  const int64_t shortest = geometry.patch_size() > kMostDepth ? 24 : 7;
  if (padded_floats(geometry) == 0 || geometry.width.out < shortest) return false;
  return span(geometry.height, std::min(geometry.height.out, kTaskLines)) *
             span(geometry.width, std::min(geometry.width.out, kTaskWidth)) * geometry.in_channels <=
         kMostFloats;
}

// A slice of the weights comes first, for when they need widening.
Scratch direct_scratch(const Geometry& geometry) {
  const int64_t padded = padded_floats(geometry);
  return {0, padded == 0 ? 0 : float_bytes(widened_floats(geometry) + padded)};
}

void convolve_directly(const Geometry& geometry, const float* in, const Weights& panels, const Epilogue& epilogue,
                       float* out, const Workspace& workspace) {
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  const int64_t groups = geometry.groups;
  const int64_t weights = packed_size(geometry.patch_size(), geometry.out_channels);
  // Among many threads, a few tasks for each let the quicker ones take more.
  const int64_t bands =
      std::max(divide_up(height.out, kTaskLines), std::min(height.out, int64_t{3} * (workspace.workers - 1)));
  const int64_t pieces = divide_up(width.out, kTaskWidth);
  const Runs runs(geometry);
  const int64_t slices = divide_up(runs.count, kMostDepth / runs.depth);
  const double work = static_cast<double>(geometry.out_pixels()) * static_cast<double>(groups * weights);
  workspace.parallel_for(geometry.images * bands * pieces * groups, work, [&](int64_t task, Worker& worker) {
    const int64_t group = task % groups;
    const Range x = part_of(width.out, pieces, task / groups % pieces);
    const Range y = part_of(height.out, bands, task / groups / pieces % bands);
    const int64_t image = task / groups / pieces / bands;
    const float* pixels = in + image * height.in * width.in * geometry.in_stride() + group * geometry.in_channels;
    float* padded = worker.floats() + widened_floats(geometry);
    const int64_t line_stride = pad_lines(geometry, pixels, y, x, padded);

    const int64_t run_stride =
        height.kernel == 1 ? width.dilation * geometry.in_channels : height.dilation * line_stride;
    const auto weights_of = [&](int64_t slice) {
      const int64_t offset = group * weights + part_of(runs.count, slices, slice).begin * runs.depth * kPanel;
      return Panels{panels.at(offset, group * geometry.out_channels), geometry.patch_size() * kPanel,
                    geometry.out_channels};
    };
    Strip strip;
    strip.rows = x.size();
    strip.left_stride = width.stride * geometry.in_channels;
    strip.run_stride = run_stride;
    strip.out_stride = geometry.out_stride();
    for (int64_t slice = 0; slice < slices; ++slice) {
      const Range own = part_of(runs.count, slices, slice);
      const int64_t depth = own.size() * runs.depth;
      strip.runs = run_stride == runs.depth ? 1 : own.size();
      strip.depth = depth / strip.runs;
      strip.right = weights_of(slice);
      if (panels.is_narrow()) {
        if (worker.memo != group * slices + slice) widen_panels(strip.right, depth, worker.floats(), depth * kPanel);
        worker.memo = group * slices + slice;
        strip.right = {worker.floats(), depth * kPanel, geometry.out_channels};
      }
      strip.upcoming = slice + 1 < slices ? weights_of(slice + 1) : Panels();
      for (int64_t line = y.begin; line < y.end; ++line) {
        const int64_t offset =
            ((image * height.out + line) * width.out + x.begin) * strip.out_stride + group * geometry.out_channels;
        strip.left = padded + (line - y.begin) * height.stride * line_stride + own.begin * run_stride;
        strip.out = out + offset;
        strip.epilogue = epilogue.at(group * geometry.out_channels, offset);
        if (slice > 0) strip.epilogue = {nullptr, strip.out, strip.epilogue.activation};
        if (slice + 1 < slices) strip.epilogue.activation = {};
        run_microkernel(strip);
        strip.upcoming = {};
      }
    }
  });
}

}  // namespace rushlight::compute
