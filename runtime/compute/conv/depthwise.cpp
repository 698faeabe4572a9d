#include "runtime/compute/conv/convolution.h"
#include "runtime/compute/vecmath/rows.h"
#define HWY_TARGET_INCLUDE "runtime/compute/conv/depthwise.cpp"
#include "runtime/compute/simd/foreach_target.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// Part of one line of the output.
struct Line {
  const float* in;        // The first line of the image that its windows see,
  const float* weights;   // and the line of the kernel for that.
  int64_t kernel_planes;  // How many of the kernel's planes,
  int64_t kernel_lines;   // and how many lines of each, fall inside the image.
  Epilogue epilogue;      // Its residual starts at the line's first pixel, as `out` does.
  float* out;
  Range x;
};

// Adds the residual to one vector of channels in `count` pixels from `offset`, clamps them and stores them.
template <int Pixels, class Place>
HWY_INLINE void finish(Vector (&sums)[Pixels], int64_t count, const Line& line, Activation::Bounds bounds,
                       int64_t offset, int64_t stride, Place place) {
  if (line.epilogue.residual != nullptr) {
    RL_UNROLL for (int i = 0; i < Pixels; ++i) {
      if (i < count) sums[i] = hn::Add(sums[i], place.read(line.epilogue.residual + offset + i * stride));
    }
  }
  RL_UNROLL for (int i = 0; i < Pixels; ++i) {
    if (i < count) place.write(clamp(sums[i], bounds.low, bounds.high), line.out + offset + i * stride);
  }
}

// Takes runs of `Pixels`, and loads each input once for all the windows that share it. The last run and the last vector
// of channels overlap the ones before them.
template <int Kernel, int Stride, int Pixels>
void convolve_fixed(const Geometry& geometry, const Line& shared_line) {
  // The compiler must assume that a vector store changes anything but a local.
  const Line line = shared_line;
  const Axis width = geometry.width;
  const int64_t channels = geometry.groups;
  const int64_t in_stride = geometry.in_stride();
  const int64_t out_stride = geometry.out_stride();
  const int64_t line_stride = geometry.height.dilation * width.in * in_stride;
  const Activation::Bounds bounds = line.epilogue.activation.bounds();
  constexpr int kSpan = (Pixels - 1) * Stride + Kernel;

  for (int64_t run = line.x.begin; run < line.x.end; run += Pixels) {
    const int64_t x = HWY_MIN(run, line.x.end - Pixels);
    const int64_t first = x * Stride - width.padding;
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      const Whole place{HWY_MIN(channel, channels - kLanes)};
      Vector sums[Pixels];
      const Vector bias = line.epilogue.bias != nullptr ? place.read(line.epilogue.bias) : splat(0);
      RL_UNROLL for (Vector& sum : sums) sum = bias;
      const float* in = line.in + first * in_stride + place.offset;
      const float* weights = line.weights + place.offset;
      for (int64_t y = 0; y < line.kernel_lines; ++y, in += line_stride, weights += Kernel * channels) {
        Vector taps[Kernel];
        RL_UNROLL for (int tap = 0; tap < Kernel; ++tap) taps[tap] = load(weights + tap * channels);
        RL_UNROLL for (int i = 0; i < kSpan; ++i) {
          if (i < Kernel / 2 ? first + i < 0 : i >= kSpan - Kernel / 2 && first + i >= width.in) continue;
          const Vector input = load_once(in + i * in_stride);
          RL_UNROLL for (int pixel = 0; pixel < Pixels; ++pixel) {
            const int tap = i - pixel * Stride;
            if (0 <= tap && tap < Kernel) sums[pixel] = hn::MulAdd(input, taps[tap], sums[pixel]);
          }
        }
      }
      finish(sums, Pixels, line, bounds, x * out_stride, out_stride, place);
    }
  }
}

void convolve_any(const Geometry& geometry, const Line& shared_line) {
  constexpr int kPixels = 8;
  const Line line = shared_line;
  const Axis width = geometry.width;
  const int64_t channels = geometry.groups;
  const int64_t in_stride = geometry.in_stride();
  const int64_t out_stride = geometry.out_stride();
  const int64_t line_stride = geometry.height.dilation * width.in * in_stride;
  const Activation::Bounds bounds = line.epilogue.activation.bounds();
  const int64_t plane_stride = geometry.depth.dilation * geometry.height.in * width.in * in_stride;
  for (int64_t run = line.x.begin; run < line.x.end; run += kPixels) {
    for_each_vector(channels, [&](auto place) RL_SIMD {
      Vector sums[kPixels];
      const Vector bias = line.epilogue.bias != nullptr ? place.read(line.epilogue.bias) : splat(0);
      RL_UNROLL for (Vector& sum : sums) sum = bias;
      for (int64_t z = 0; z < line.kernel_planes; ++z) {
        for (int64_t y = 0; y < line.kernel_lines; ++y) {
          const float* in = line.in + z * plane_stride + y * line_stride;
          const float* weights = line.weights + (z * geometry.height.kernel + y) * width.kernel * channels;
          for (int64_t tap = 0; tap < width.kernel; ++tap) {
            const Vector weight = place.read(weights + tap * channels);
            int64_t x = width.source(run, tap);
            RL_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel, x += width.stride) {
              if (width.contains(x)) sums[pixel] = hn::MulAdd(place.read(in + x * in_stride), weight, sums[pixel]);
            }
          }
        }
      }
      finish(sums, line.x.end - run, line, bounds, run * out_stride, out_stride, place);
    });
  }
}

// Eight sums, a line of seven weights and one input fit in sixteen registers. Most widths divide by seven or by eight.
template <int Kernel, int Stride>
auto fixed_kernel(int64_t width) {
  return round_up(width, 7) < round_up(width, 8) ? &convolve_fixed<Kernel, Stride, 7>
                                                 : &convolve_fixed<Kernel, Stride, 8>;
}

auto choose_kernel(const Geometry& geometry) {
  const Axis& width = geometry.width;
  const int64_t overhang = HWY_MAX(width.padding, width.source(width.out - 1, width.kernel - 1) + 1 - width.in);
  if (!geometry.depth.is_identity() || geometry.groups < kLanes || width.out < 7 || width.dilation != 1 ||
      width.stride > 2 || overhang > width.kernel / 2) {
    return &convolve_any;
  }
  if (width.kernel == 3) return width.stride == 1 ? fixed_kernel<3, 1>(width.out) : fixed_kernel<3, 2>(width.out);
  if (width.kernel == 5) return width.stride == 1 ? fixed_kernel<5, 1>(width.out) : fixed_kernel<5, 2>(width.out);
  return width.kernel == 7 && width.stride == 1 ? fixed_kernel<7, 1>(width.out) : &convolve_any;
}

void convolve_depthwise(const Geometry& geometry, const float* in, const float* weights, const Epilogue& epilogue,
                        float* out, const Workspace& workspace) {
  const auto kernel = choose_kernel(geometry);
  const Axis& depth = geometry.depth;
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  const int64_t channels = geometry.groups;
  for_each_piece(geometry, workspace, [&](int64_t index, Range xs) {
    const int64_t plane = index / height.out;
    const int64_t y = index % height.out;
    const Range planes = depth.taps_inside(plane % depth.out);
    const Range lines = height.taps_inside(y);
    const int64_t offset = index * width.out * geometry.out_stride();
    Line line{in, weights, planes.size(), lines.size(), epilogue.at(0, offset), out + offset, xs};
    if (planes.size() > 0 && lines.size() > 0) {
      const int64_t first_plane = plane / depth.out * depth.in + depth.source(plane % depth.out, planes.begin);
      line.in += (first_plane * height.in + height.source(y, lines.begin)) * width.in * geometry.in_stride();
      line.weights += (planes.begin * height.kernel + lines.begin) * width.kernel * channels;
    }
    kernel(geometry, line);
    const int64_t start = offset + xs.begin * geometry.out_stride();
    if (!epilogue.activation.only_clamps()) {
      activate_rows(epilogue.activation.at(0, start), out + start, geometry.out_stride(), xs.size(), channels);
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
