#include "runtime/compute/conv/gradients.h"

#include "runtime/compute/conv/im2col.h"
#include "runtime/compute/vecmath/rows.h"
#define HWY_TARGET_INCLUDE "runtime/compute/conv/gradients.cpp"
#include "runtime/compute/simd/foreach_target.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// sums += a * b for each of `count` rows of `n`, where each of the three has its own step from row to row.
void add_products(float* sums, int64_t sums_step, const float* a, int64_t a_step, const float* b, int64_t b_step,
                  int64_t count, int64_t n) {
  for (; count > 0; --count, sums += sums_step, a += a_step, b += b_step) {
    for_each_vector(n, [&](auto at) RL_SIMD { at.write(hn::MulAdd(at.read(a), at.read(b), at.read(sums)), sums); });
  }
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {
namespace {

// One strip's patches for this many pixels stay in L1.
constexpr int64_t kBlockPixels = 128;
constexpr int64_t kStripColumns = kStripPanels * kPanel;

int64_t weight_size(const Geometry& geometry) {
  return geometry.groups * geometry.out_channels * geometry.patch_size();
}

void add_parts(const Geometry& geometry, float* sums) {
  const int64_t size = weight_size(geometry);
  for (int64_t part = 1; part < gradient_parts(geometry); ++part)
    binary_row(Binary::Add, sums, sums + part * size, sums, size);
}

// Calls body(tap, first input pixel, first output pixel, count) for each run of products in one line of the output.
template <class Body>
void for_each_run(const Geometry& geometry, int64_t line, const Workspace& workspace, const Body& body) {
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  const Range rows = height.taps_inside(line % height.out);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t source = line / height.out * height.in + height.source(line % height.out, row);
    for (int64_t tap = 0; tap < width.kernel; ++tap) {
      if (tap % 64 == 0 && workspace.must_stop()) return;
      const int64_t begin = divide_up(std::max<int64_t>(-width.source(0, tap), 0), width.stride);
      const int64_t room = std::max<int64_t>(width.in - width.source(0, tap), 0);
      const int64_t count = std::min(divide_up(room, width.stride), width.out) - begin;
      if (count > 0)
        body(row * width.kernel + tap, source * width.in + width.source(begin, tap), line * width.out + begin, count);
    }
  }
}

double multiply_adds(const Geometry& geometry) {
  return static_cast<double>(geometry.out_pixels()) * static_cast<double>(weight_size(geometry));
}

}  // namespace

int64_t gradient_parts(const Geometry& geometry) {
  // A large weight has strips enough to share out, and its parts would not stay in the cache.
  constexpr int64_t kMostFloats = int64_t{1} << 20;
  const int64_t most = std::min(geometry.out_pixels() / (4 * kBlockPixels), kMostFloats / weight_size(geometry));
  int64_t parts = 1;
  while (2 * parts <= std::min<int64_t>(most, 32)) parts *= 2;
  return parts;
}

Scratch weight_gradient_scratch(const Geometry& geometry) {
  return {0, float_bytes((kStripColumns + geometry.out_channels) * kBlockPixels)};
}

void weight_gradient(const Geometry& geometry, const float* in, const float* out_gradient, float* sums,
                     const Workspace& workspace) {
  const Im2col patches(geometry, in);
  const int64_t size = geometry.patch_size();
  const int64_t pixel_size = geometry.groups * geometry.out_channels;
  const int64_t parts = gradient_parts(geometry);
  // With few parts, each is also cut into bands of columns.
  const double work = multiply_adds(geometry);
  const int64_t panels = divide_up(size, kPanel);
  const int64_t bands = std::min(divide_up(workspace.useful_workers(work), parts * geometry.groups), panels);
  workspace.parallel_for(parts * geometry.groups * bands, work, [&](int64_t task, Worker& worker) {
    const int64_t group = task / bands % geometry.groups;
    const Range part = part_of(geometry.out_pixels(), parts, task / bands / geometry.groups);
    const Range band = part_of(panels, bands, task % bands);
    float* const left = worker.floats() + kStripColumns * kBlockPixels;
    const int64_t blocks = std::max<int64_t>(divide_up(part.size(), kBlockPixels), 1);
    const int64_t strips = divide_up(band.size(), kStripPanels);
    for (int64_t block = 0; block < blocks && !workspace.must_stop(); ++block) {
      const Range within = part_of(part.size(), blocks, block);
      const Range pixels = {part.begin + within.begin, part.begin + within.end};
      const int64_t depth = pixels.size();
      transpose(out_gradient + pixels.begin * pixel_size + group * geometry.out_channels, pixel_size, left, depth,
                depth, geometry.out_channels);
      for (int64_t index = 0; index < strips; ++index) {
        const Range own = part_of(band.size(), strips, index);
        const Range columns = {(band.begin + own.begin) * kPanel, std::min((band.begin + own.end) * kPanel, size)};
        for (int64_t column = columns.begin; column < columns.end && depth > 0; column += kPanel) {
          float* const panel = worker.floats() + (column - columns.begin) * depth;
          if (column + kPanel > size) std::fill_n(panel, depth * kPanel, 0.0F);
          patches.gather(group, pixels, {column, std::min(column + kPanel, size)}, panel, kPanel);
        }
        float* const out = sums + task / bands * geometry.out_channels * size + columns.begin;
        Strip strip;
        strip.rows = geometry.out_channels;
        strip.depth = strip.left_stride = depth;
        strip.left = left;
        strip.right = {worker.floats(), depth * kPanel, columns.size()};
        strip.out = out;
        strip.out_stride = size;
        strip.epilogue.residual = block == 0 ? nullptr : out;
        run_microkernel(strip);
      }
    }
  });
  add_parts(geometry, sums);
}

void depthwise_weight_gradient(const Geometry& geometry, const float* in, const float* out_gradient, float* sums,
                               const Workspace& workspace) {
  const auto add = RL_DISPATCH(add_products);
  const int64_t n = geometry.groups;
  const int64_t parts = gradient_parts(geometry);
  workspace.parallel_for(parts, 4 * multiply_adds(geometry), [&](int64_t part, Worker&) {
    float* const own = sums + part * weight_size(geometry);
    std::fill_n(own, weight_size(geometry), 0.0F);
    const Range lines = part_of(geometry.images * geometry.height.out, parts, part);
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      for_each_run(geometry, line, workspace, [&](int64_t tap, int64_t source, int64_t pixel, int64_t count) {
        add(own + tap * n, 0, in + source * n, geometry.width.stride * n, out_gradient + pixel * n, n, count, n);
      });
    }
  });
  add_parts(geometry, sums);
}

void convolve_depthwise_transposed(const Geometry& geometry, const float* in, const float* weights, const float* bias,
                                   float* out, const Workspace& workspace) {
  const auto add = RL_DISPATCH(add_products);
  const int64_t n = geometry.groups;
  const int64_t pixels = geometry.height.in * geometry.width.in;
  workspace.parallel_for(geometry.images, 4 * multiply_adds(geometry), [&](int64_t image, Worker&) {
    if (bias != nullptr) {
      copy_rows(bias, 0, out + image * pixels * n, n, pixels, n);
    } else {
      std::fill_n(out + image * pixels * n, pixels * n, 0.0F);
    }
    for (int64_t line = image * geometry.height.out; line < (image + 1) * geometry.height.out; ++line) {
      for_each_run(geometry, line, workspace, [&](int64_t tap, int64_t source, int64_t pixel, int64_t count) {
        add(out + source * n, geometry.width.stride * n, in + pixel * n, n, weights + tap * n, 0, count, n);
      });
    }
  });
}

}  // namespace rushlight::compute
#endif
