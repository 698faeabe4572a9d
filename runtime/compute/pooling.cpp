#include "runtime/compute/pooling.h"

#include "runtime/compute/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/compute/pooling.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include "runtime/compute/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

void max_pool_line(const Geometry& geometry, const float* image, int64_t y, float* out) {
  const Axis height = geometry.height;
  const Axis width = geometry.width;
  const int64_t channels = geometry.groups;
  const Range lines = height.taps_inside(y);
  for (int64_t x = 0; x < width.out; ++x, out += channels) {
    const Range taps = width.taps_inside(x);
    const int64_t corner = (height.source(y, lines.begin) * width.in + width.source(x, taps.begin)) * channels;
    for_each_vector(channels, [&](auto place) RL_SIMD {
      Vector best = splat(-kInfinity);
      for (int64_t line = 0; line < lines.size(); ++line) {
        const int64_t start = corner + line * height.dilation * width.in * channels;
        for (int64_t tap = 0; tap < taps.size(); ++tap) {
          best = maximum(best, place.read(image + start + tap * width.dilation * channels));
        }
      }
      place.write(best, out);
    });
  }
}

// Sums short runs of pixels first, so that the rounding error grows slowly.
void sum_pixels(const float* in, int64_t pixels, int64_t channels, float scale, float* out) {
  constexpr int64_t kRun = 32;
  for (int64_t first = 0; first < pixels; first += kRun) {
    const int64_t end = HWY_MIN(first + kRun, pixels);
    for_each_vector(channels, [=](auto place) RL_SIMD {
      Vector sum = splat(0);
      for (int64_t pixel = first; pixel < end; ++pixel) sum = hn::Add(sum, place.read(in + pixel * channels));
      place.write(hn::MulAdd(sum, splat(scale), first == 0 ? splat(0) : place.read(out)), out);
    });
  }
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {
namespace {

// Each image is summed in at most this many parts, whatever the threads.
constexpr int64_t kMostParts = 16;

}  // namespace

Scratch mean_scratch(int64_t images, int64_t channels) { return {float_bytes(images * kMostParts * channels), 0}; }

void average_pixels(int64_t images, int64_t pixels, int64_t channels, const float* in, float* out,
                    const Workspace& workspace) {
  const int64_t parts = std::min(divide_up(pixels, 100), kMostParts);
  auto* sums = reinterpret_cast<float*>(workspace.shared);
  const int workers = useful_workers(workspace, 8 * static_cast<double>(images * pixels * channels));
  share_out(workspace, workers, images * parts, [&](int64_t task, float*, int64_t&) {
    const Range part = part_of(pixels, parts, task % parts).shifted(task / parts * pixels);
    RL_DISPATCH(sum_pixels)(in + part.begin * channels, part.size(), channels, 1, sums + task * channels);
  });
  for (int64_t image = 0; image < images; ++image) {
    RL_DISPATCH(sum_pixels)(sums + image * parts * channels, parts, channels, 1 / static_cast<float>(pixels),
                            out + image * channels);
  }
}

void max_pool(const Geometry& geometry, const float* in, float* out, const Workspace& workspace) {
  const int64_t channels = geometry.groups;
  const int64_t lines = geometry.height.out;
  const double work = 4 * static_cast<double>(geometry.out_pixels() * channels) * static_cast<double>(geometry.taps());
  share_out(workspace, useful_workers(workspace, work), geometry.images * lines, [&](int64_t line, float*, int64_t&) {
    const float* image = in + line / lines * geometry.height.in * geometry.width.in * channels;
    RL_DISPATCH(max_pool_line)(geometry, image, line % lines, out + line * geometry.width.out * channels);
  });
}

}  // namespace rushlight::compute
#endif
