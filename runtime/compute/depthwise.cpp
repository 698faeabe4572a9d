#include "runtime/compute/convolution.h"
#include "runtime/compute/dispatch.h"
#include "runtime/compute/rows.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/compute/depthwise.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include "runtime/compute/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// Seven sums, a line of seven weights and one input fit in sixteen registers.
constexpr int kRunPixels = 7;

// Up to kRunPixels neighbouring output pixels.
struct Run {
  const float* image;
  const float* weights;
  Epilogue epilogue;  // Its residual starts at the run, as `out` does.
  float* out;
  int64_t y;
  Range x;
};

// Sums one vector of channels. add_line(sums, input line, weights) adds one line of the kernel.
template <class Place, class AddLine>
HWY_INLINE void convolve_channels(const Geometry& geometry, const Run& run, Range lines, Place place,
                                  const AddLine& add_line) {
  const int64_t channels = geometry.groups;
  Vector sums[kRunPixels];
  const Vector start = run.epilogue.bias != nullptr ? place.read(run.epilogue.bias) : splat(0);
  RL_UNROLL for (Vector& sum : sums) sum = start;
  for (int64_t line = lines.begin; line < lines.end; ++line) {
    add_line(sums, run.image + geometry.height.source(run.y, line) * geometry.width.in * channels,
             run.weights + line * geometry.width.kernel * channels);
  }
  const Activation::Bounds bounds = run.epilogue.activation.bounds();
  RL_UNROLL for (int i = 0; i < kRunPixels; ++i) {
    if (i >= run.x.size()) break;
    if (run.epilogue.residual != nullptr) sums[i] = hn::Add(sums[i], place.read(run.epilogue.residual + i * channels));
    place.write(clamp(sums[i], bounds.low, bounds.high), run.out + i * channels);
  }
}

// Loads each input once for all the windows that share it. Needs a whole vector of channels and no dilation.
template <int Kernel, int Stride>
void convolve_fixed(const Geometry& shared_geometry, const Run& shared_run) {
  // The compiler must assume that a vector store changes anything but a local.
  const Geometry geometry = shared_geometry;
  const Run run = shared_run;
  const int64_t channels = geometry.groups;
  const Range lines = geometry.height.taps_inside(run.y);
  const int64_t first = geometry.width.source(run.x.begin, 0);
  constexpr int kSpan = (kRunPixels - 1) * Stride + Kernel;
  uint32_t inside = 0;
  for (int i = 0; i < kSpan; ++i) inside |= static_cast<uint32_t>(geometry.width.contains(first + i)) << i;

  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    const Whole place{HWY_MIN(channel, channels - kLanes)};  // The last vector overlaps the one before it.
    convolve_channels(geometry, run, lines, place, [&](Vector* sums, const float* line, const float* weights) RL_SIMD {
      Vector taps[Kernel];
      RL_UNROLL for (int tap = 0; tap < Kernel; ++tap) taps[tap] = place.read(weights + tap * channels);
      int64_t offset = first * channels;
      RL_UNROLL for (int i = 0; i < kSpan; ++i, offset += channels) {
        if (HWY_UNLIKELY((inside >> i & 1U) == 0)) continue;
        const Vector x = place.read(line + offset);
        RL_UNROLL for (int pixel = 0; pixel < kRunPixels; ++pixel) {
          const int tap = i - pixel * Stride;
          if (0 <= tap && tap < Kernel) sums[pixel] = hn::MulAdd(x, taps[tap], sums[pixel]);
        }
      }
    });
  }
}

void convolve_any(const Geometry& geometry, const Run& run) {
  const Axis width = geometry.width;
  const int64_t channels = geometry.groups;
  const Range lines = geometry.height.taps_inside(run.y);
  for_each_vector(channels, [&](auto place) RL_SIMD {
    convolve_channels(geometry, run, lines, place, [&](Vector* sums, const float* line, const float* weights) RL_SIMD {
      for (int64_t tap = 0; tap < width.kernel; ++tap) {
        const Vector weight = place.read(weights + tap * channels);
        int64_t x = width.source(run.x.begin, tap);
        RL_UNROLL for (int pixel = 0; pixel < kRunPixels; ++pixel, x += width.stride) {
          if (width.contains(x)) sums[pixel] = hn::MulAdd(place.read(line + x * channels), weight, sums[pixel]);
        }
      }
    });
  });
}

auto choose_kernel(const Geometry& geometry) {
  const Axis& width = geometry.width;
  if (geometry.groups < kLanes || width.dilation != 1 || width.stride > 2) return &convolve_any;
  if (width.kernel == 3) return width.stride == 1 ? &convolve_fixed<3, 1> : &convolve_fixed<3, 2>;
  if (width.kernel == 5) return width.stride == 1 ? &convolve_fixed<5, 1> : &convolve_fixed<5, 2>;
  return width.kernel == 7 && width.stride == 1 ? &convolve_fixed<7, 1> : &convolve_any;
}

void convolve_depthwise(const Geometry& geometry, const float* in, const float* weights, const Epilogue& epilogue,
                        float* out, const Workspace& workspace) {
  const auto kernel = choose_kernel(geometry);
  const int64_t channels = geometry.groups;
  const int64_t width = geometry.width.out;
  constexpr int64_t kTaskPixels = int64_t{16} * kRunPixels;
  const int64_t pieces = divide_up(width, kTaskPixels);
  const double work = 4 * static_cast<double>(geometry.out_pixels() * channels) * static_cast<double>(geometry.taps());
  const int64_t tasks = geometry.images * geometry.height.out * pieces;
  share_out(workspace, useful_workers(workspace, work), tasks, [&](int64_t task, float*, int64_t&) {
    const int64_t line = task / pieces;
    const float* image = in + line / geometry.height.out * geometry.height.in * geometry.width.in * channels;
    Run run{image, weights, epilogue, nullptr, line % geometry.height.out, {}};
    const int64_t begin = task % pieces * kTaskPixels;
    for (int64_t x = begin; x < HWY_MIN(begin + kTaskPixels, width); x += kRunPixels) {
      const int64_t offset = (line * width + x) * channels;
      run.x = {x, HWY_MIN(x + kRunPixels, width)};
      run.out = out + offset;
      if (epilogue.residual != nullptr) run.epilogue.residual = epilogue.residual + offset;
      kernel(geometry, run);
      if (!epilogue.activation.only_clamps())
        activate_row(epilogue.activation, run.out, run.out, run.x.size() * channels);
    }
  });
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void convolve_depthwise(const Geometry& geometry, const float* in, const float* weights, const Epilogue& epilogue,
                        float* out, const Workspace& workspace) {
  RL_DISPATCH(convolve_depthwise)(geometry, in, weights, epilogue, out, workspace);
}

}  // namespace rushlight::compute
#endif
