#include "runtime/compute/conv/winograd_strided.h"

#include "runtime/compute/conv/winograd_blocks.h"
#include "runtime/compute/vecmath/rows.h"
#define HWY_TARGET_INCLUDE "runtime/compute/conv/winograd_strided.cpp"
#include "runtime/compute/simd/foreach_target.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// Polynomials are evaluated at 0, 1, -1, 1/2 and infinity. A point for each odd column follows those.
constexpr int kEvenPoints = 5;
constexpr int kTileColumns = kEvenPoints + kTileSide;

HWY_INLINE Vector plus(Vector sum, float factor, Vector x) { return hn::MulAdd(splat(factor), x, sum); }

// A point's depth runs over the kernel's lines and the channels.
void transform_weights(const Geometry& geometry, const float* panel, float* to, int64_t stride) {
  const int64_t tap = geometry.in_channels * kPanel;
  for (int64_t line = 0; line < geometry.height.kernel; ++line, panel += 3 * tap, to += tap) {
    for (int64_t i = 0; i < tap; i += kLanes) {
      const Vector left = load(panel + i);
      const Vector right = load(panel + 2 * tap + i);
      const Vector points[] = {left,  hn::Add(left, right), hn::Sub(left, right), plus(left, 0.5F, right),
                               right, load(panel + tap + i)};
      RL_UNROLL for (int point = 0; point <= kEvenPoints; ++point) store(points[point], to + point * stride + i);
    }
  }
}

// Calls body(line, x, tile) for each, with its line counted through all images, and its place in the range.
template <class Body>
HWY_INLINE void for_each_tile(const Geometry& geometry, Range tiles, const Body& body) {
  const int64_t across = divide_up(geometry.width.out, kTileSide);
  int64_t line = tiles.begin / across;
  int64_t x = tiles.begin % across * kTileSide;
  for (int64_t tile = 0; tile < tiles.size(); ++tile, x += kTileSide) {
    if (x >= geometry.width.out) {
      x = 0;
      ++line;
    }
    body(line, x, tile);
  }
}

void transform_inputs(const Geometry& geometry, const float* in, Range tiles, const Points& points) {
  const Axis height = geometry.height;
  const Axis width = geometry.width;
  const int64_t channels = geometry.in_channels;
  const int64_t stride = geometry.in_stride();
  const int64_t point_stride = points.point_stride;
  for_each_tile(geometry, tiles, [&](int64_t line, int64_t x, int64_t tile) RL_SIMD {
    const int64_t left = width.source(x, 0);
    float* to = points.data + tile * points.tile_stride;
    for (int64_t tap = 0; tap < height.kernel; ++tap, to += channels) {
      const int64_t y = height.source(line % height.out, tap);
      const Range columns = height.contains(y) ? Range{-left, width.in - left} : Range();
      const int64_t start = columns.size() == 0 ? 0 : ((line / height.out * height.in + y) * width.in + left) * stride;
      for_each_vector(channels, [&](auto place) RL_SIMD {
        Vector even[kEvenPoints];
        RL_UNROLL for (int i = 0; i < kTileColumns; ++i) {
          const Vector v =
              HWY_LIKELY(columns.begin <= i && i < columns.end) ? place.read(in + (start + i * stride)) : splat(0);
          if (i % 2 == 0) even[i / 2] = v;
          if (i % 2 != 0) place.write(v, to + (kEvenPoints + i / 2) * point_stride);
        }
        // Lagrange's denominators at -1 and 1/2 are left to the output.
        const Vector outer = hn::Sub(even[3], even[1]);
        place.write(plus(hn::Sub(even[0], even[2]), 2, outer), to);
        place.write(plus(even[3], 0.5F, hn::Sub(even[2], even[1])), to + point_stride);
        place.write(plus(plus(even[3], -1.5F, even[2]), 0.5F, even[1]), to + 2 * point_stride);
        place.write(outer, to + 3 * point_stride);
        place.write(plus(hn::Sub(even[4], even[2]), -0.5F, outer), to + 4 * point_stride);
      });
    }
  });
}

void transform_outputs(const Geometry& geometry, const Points& points, Range tiles, const Epilogue& shared_epilogue,
                       float* out, std::atomic<bool>* is_spoilt) {
  // The compiler must assume that a vector store changes anything but a local.
  const Epilogue epilogue = shared_epilogue;
  const int64_t stride = geometry.out_stride();
  const int64_t point_stride = points.point_stride;
  const Activation::Bounds bounds = epilogue.activation.bounds();
  Range pixels;
  for_each_tile(geometry, tiles, [&](int64_t line, int64_t x, int64_t tile) RL_SIMD {
    const int64_t first = line * geometry.width.out + x;
    const int64_t count = HWY_MIN(geometry.width.out - x, kTileSide);
    const float* from = points.data + tile * points.tile_stride;
    pixels = {tile == 0 ? first : pixels.begin, first + count};
    Vector total = splat(0);
    for_each_vector(geometry.out_channels, [&](auto place) RL_SIMD {
      const auto at = [&](int point) RL_SIMD { return place.read(from + point * point_stride); };
      const Vector even = plus(at(1), -1.0F / 3, at(2));
      const Vector odd = plus(at(1), 1.0F / 3, at(2));
      const Vector sums[] = {plus(hn::Add(even, at(0)), -8.0F / 3, at(3)), plus(odd, -4.0F / 3, at(3)),
                             plus(even, -2.0F / 3, at(3)), plus(hn::Add(odd, at(4)), -1.0F / 3, at(3))};
      const Vector bias = epilogue.bias != nullptr ? place.read(epilogue.bias) : splat(0);
      RL_UNROLL for (int i = 0; i < kTileSide; ++i) {
        if (i >= count) break;
        Vector sum = hn::Add(sums[i], at(kEvenPoints + i));
        total = hn::Add(total, sum);
        sum = hn::Add(sum, bias);
        if (epilogue.residual != nullptr) sum = hn::Add(sum, place.read(epilogue.residual + (first + i) * stride));
        place.write(clamp(sum, bounds.low, bounds.high), out + (first + i) * stride);
      }
    });
    if (!hn::AllTrue(kFloatTag, hn::IsFinite(total))) is_spoilt[line / geometry.height.out] = true;
  });
  const int64_t offset = pixels.begin * stride;
  if (!epilogue.activation.only_clamps())
    activate_rows(epilogue.activation.at(0, offset), out + offset, stride, pixels.size(), geometry.out_channels);
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {
namespace {

PointProducts products_of(const Geometry& geometry) {
  const int64_t tiles = geometry.images * geometry.height.out * divide_up(geometry.width.out, kTileSide);
  return {9, 6, tiles, geometry.height.kernel * geometry.in_channels, geometry.out_channels};
}

bool applies(const Geometry& geometry) {
  const Axis& width = geometry.width;
  // With fewer channels or features, the transforms take what the products save.
  return width.kernel == 3 && width.stride == 2 && width.dilation == 1 && geometry.depth.is_identity() &&
         geometry.depth.in == 1 && geometry.groups == 1 && std::min(geometry.in_channels, geometry.out_channels) >= 64;
}

}  // namespace

bool suits_strided_winograd(const Geometry& geometry) {
  if (!applies(geometry)) return false;
  const PointProducts products = products_of(geometry);
  return products.suit_blocks() && products.tiles * (products.points + 1) < 3 * geometry.out_pixels();
}

Scratch strided_winograd_scratch(const Geometry& geometry) {
  return applies(geometry) ? products_of(geometry).scratch() : Scratch();
}

void convolve_strided_winograd(const Geometry& geometry, const float* in, const Weights& panels,
                               const Epilogue& epilogue, float* out, std::atomic<bool>* is_spoilt,
                               const Workspace& workspace) {
  convolve_in_blocks(
      products_of(geometry), panels, geometry.patch_size(),
      {[&](const float* panel, float* to, int64_t stride) {
         RL_DISPATCH(transform_weights)(geometry, panel, to, stride);
       },
       [&](Range tiles, const Points& points) { RL_DISPATCH(transform_inputs)(geometry, in, tiles, points); },
       [](Range, Range, int64_t) {},
       [&](Range tiles, const Points& points) {
         RL_DISPATCH(transform_outputs)(geometry, points, tiles, epilogue, out, is_spoilt);
       }},
      workspace);
}

}  // namespace rushlight::compute
#endif
