#include "runtime/compute/conv/pooling.h"

#include "runtime/compute/conv/pooling_windows.h"

#define HWY_TARGET_INCLUDE "runtime/compute/conv/pooling.cpp"
#include "runtime/compute/simd/foreach_target.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// Processors do not foresee the pixels of a slice of channels.
constexpr int64_t kPixelsAhead = 32;

// Folds each window of a piece of a line, and divides it by divisor(x, how many of its pixels are in the image), if
// any.
template <class Fold, class Divisor>
HWY_INLINE void fold_windows(const Geometry geometry, const float* image, int64_t y, Range xs, float start,
                             const Fold& fold, const Divisor& divisor, float* out) {
  for (int64_t x = xs.begin; x < xs.end; ++x, out += geometry.out_stride()) {
    const PoolingWindow window(geometry, y, x);
    const auto count = static_cast<float>(divisor(x, window.lines * window.taps));
    for_each_vector(geometry.groups, [&](auto place) RL_SIMD {
      Vector result = splat(start);
      for (int64_t line = 0; line < window.lines; ++line) {
        for (int64_t tap = 0; tap < window.taps; ++tap) {
          const float* pixel = image + window.offset_of(line, tap);
          if (geometry.in_gap != 0) __builtin_prefetch(pixel + place.offset + kPixelsAhead * geometry.in_stride());
          result = fold(result, place.read(pixel));
        }
      }
      place.write(count == 1 ? result : hn::Div(result, splat(count)), out);
    });
  }
}

void max_pool_line(const Geometry& geometry, const float* image, int64_t y, Range xs, float* out) {
  const auto larger = [](Vector a, Vector b) RL_SIMD { return maximum(a, b); };
  fold_windows(geometry, image, y, xs, -kInfinity, larger, [](int64_t, int64_t) { return 1; }, out);
}

void average_pool_line(const Geometry& geometry, bool counts_padding, int64_t divisor, const float* image, int64_t y,
                       Range xs, float* out) {
  const auto padded = [](const Axis& axis, int64_t position) {
    return HWY_MIN(axis.kernel, axis.in + axis.padding - axis.source(position, 0));
  };
  const auto count = [&](int64_t x, int64_t inside) {
    return divisor != 0 ? divisor : counts_padding ? padded(geometry.height, y) * padded(geometry.width, x) : inside;
  };
  fold_windows(geometry, image, y, xs, 0, [](Vector a, Vector b) RL_SIMD { return hn::Add(a, b); }, count, out);
}

// Sums short runs of pixels first, so that the rounding error grows slowly.
void sum_pixels(const float* in, int64_t pixels, int64_t channels, int64_t stride, float scale, float* out) {
  constexpr int64_t kRun = 32;
  for (int64_t first = 0; first < pixels; first += kRun) {
    const int64_t end = HWY_MIN(first + kRun, pixels);
    for_each_vector(channels, [=](auto place) RL_SIMD {
      Vector sum = splat(0);
      for (int64_t pixel = first; pixel < end; ++pixel) sum = hn::Add(sum, place.read(in + pixel * stride));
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

void average_pixels(int64_t images, int64_t pixels, int64_t channels, int64_t stride, const float* in, float* out,
                    const Workspace& workspace) {
  const int64_t parts = std::min(divide_up(pixels, 100), kMostParts);
  auto* sums = reinterpret_cast<float*>(workspace.shared);
  const double work = 8 * static_cast<double>(images * pixels * channels);
  workspace.parallel_for(images * parts, work, [&](int64_t task, Worker&) {
    const Range part = part_of(pixels, parts, task % parts).shifted(task / parts * pixels);
    RL_DISPATCH(sum_pixels)(in + part.begin * stride, part.size(), channels, stride, 1, sums + task * channels);
  });
  for (int64_t image = 0; image < images; ++image) {
    RL_DISPATCH(sum_pixels)(sums + image * parts * channels, parts, channels, channels, 1 / static_cast<float>(pixels),
                            out + image * channels);
  }
}

void max_pool(const Geometry& geometry, const float* in, float* out, const Workspace& workspace) {
  for_each_line(geometry, in, out, workspace, [&](const float* image, int64_t y, Range xs, float* line) {
    RL_DISPATCH(max_pool_line)(geometry, image, y, xs, line);
  });
}

void average_pool(const Geometry& geometry, bool counts_padding, int64_t divisor, const float* in, float* out,
                  const Workspace& workspace) {
  for_each_line(geometry, in, out, workspace, [&](const float* image, int64_t y, Range xs, float* line) {
    RL_DISPATCH(average_pool_line)(geometry, counts_padding, divisor, image, y, xs, line);
  });
}

}  // namespace rushlight::compute
#endif
