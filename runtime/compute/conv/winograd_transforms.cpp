#include "runtime/compute/conv/winograd_transforms.h"

#include "runtime/compute/vecmath/rows.h"
#define HWY_TARGET_INCLUDE "runtime/compute/conv/winograd_transforms.cpp"
#include "runtime/compute/simd/foreach_target.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// Polynomials are evaluated at 0, a, -a, b, -b and infinity. These lose fewer digits than the usual 1 and 2.
constexpr double kA = 2.0 / 3;
constexpr double kB = 1 / kA;
// Lagrange's denominators. The output takes them, so that the weights, which are transformed most often, need not.
// It also takes a factor of b * b, without which the weights need only the constants a and a * a.
constexpr double kShareA = 1 / (2 * kA * kA * (kA * kA - kB * kB));
constexpr double kShareB = 1 / (2 * (kB * kB - kA * kA));

HWY_INLINE Vector times(double factor, Vector x) { return hn::Mul(splat(static_cast<float>(factor)), x); }
HWY_INLINE Vector plus(Vector sum, double factor, Vector x) {
  return hn::MulAdd(splat(static_cast<float>(factor)), x, sum);
}
HWY_INLINE Vector minus(Vector sum, double factor, Vector x) {
  return hn::NegMulAdd(splat(static_cast<float>(factor)), x, sum);
}

// The three transforms along one axis. Each calls emit(index, value) for its results.

template <class Emit>
HWY_INLINE void input_to_points(const Vector* d, const Emit& emit) {
  const Vector even_a = plus(d[4], -kB * kB, d[2]);
  const Vector odd_a = plus(d[3], -kB * kB, d[1]);
  const Vector even_b = plus(d[4], -kA * kA, d[2]);
  const Vector odd_b = plus(d[3], -kA * kA, d[1]);
  emit(0, plus(hn::Add(d[0], d[4]), -kA * kA - kB * kB, d[2]));
  emit(1, plus(even_a, kA, odd_a));
  emit(2, plus(even_a, -kA, odd_a));
  emit(3, plus(even_b, kB, odd_b));
  emit(4, plus(even_b, -kB, odd_b));
  emit(5, plus(hn::Add(d[1], d[5]), -kA * kA - kB * kB, d[3]));
}

template <class Emit>
HWY_INLINE void taps_to_points(const Vector* g, const Emit& emit) {
  const Vector even_a = plus(g[0], kA * kA, g[2]);
  const Vector even_b = plus(g[2], kA * kA, g[0]);
  emit(0, g[0]);
  emit(1, plus(even_a, kA, g[1]));
  emit(2, minus(even_a, kA, g[1]));
  emit(3, plus(even_b, kA, g[1]));
  emit(4, minus(even_b, kA, g[1]));
  emit(5, g[2]);
}

template <class Emit>
HWY_INLINE void points_to_output(const Vector* m, const Emit& emit) {
  const Vector even_a = hn::Add(m[1], m[2]);
  const Vector odd_a = hn::Sub(m[1], m[2]);
  const Vector even_b = hn::Add(m[3], m[4]);
  const Vector odd_b = hn::Sub(m[3], m[4]);
  emit(0, plus(plus(m[0], kShareA, even_a), kShareB, even_b));
  emit(1, plus(times(kShareA * kA, odd_a), kShareB * kB, odd_b));
  emit(2, plus(times(kShareA * kA * kA, even_a), kShareB * kB * kB, even_b));
  emit(3, plus(plus(m[5], kShareA * kA * kA * kA, odd_a), kShareB * kB * kB * kB, odd_b));
}

// One vector of channels in one tile, where read(y, x) gives a pixel's.
template <class Read>
HWY_INLINE void transform_tile(const Read& read, float* points, int64_t point_stride) {
  Vector halfway[kPointsSide][kPointsSide];
  RL_UNROLL for (int y = 0; y < kPointsSide; ++y) {
    Vector d[kPointsSide];
    RL_UNROLL for (int x = 0; x < kPointsSide; ++x) d[x] = read(y, x);
    input_to_points(d, [&](int x, Vector v) RL_SIMD { halfway[x][y] = v; });
  }
  RL_UNROLL for (int x = 0; x < kPointsSide; ++x, points += point_stride) {
    input_to_points(halfway[x], [&](int y, Vector v) RL_SIMD { store(v, points + y * kPointsSide * point_stride); });
  }
}

// Which of every d-th position from `first` on are inside the input.
Range steps_inside(const Axis& axis, int64_t first) {
  return {steps_before(axis, first, 0), steps_before(axis, first, axis.in)};
}

void transform_inputs(const Geometry& geometry, const float* in, Range tiles, Range channels, const Points& points) {
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  const int64_t pixel_stride = width.dilation * geometry.in_stride();
  const int64_t line_stride = height.dilation * width.in * geometry.in_stride();
  const int64_t point_stride = points.point_stride;
  for_each_run(geometry, tiles, [&](Corner corner, Range run) HWY_ATTR {
    const int64_t top = height.source(corner.y, 0);
    const int64_t left = width.source(corner.x, 0);
    const Range lines = steps_inside(height, top);
    Range columns = steps_inside(width, left);
    int64_t start = ((corner.image * height.in + top) * width.in + left) * geometry.in_stride() + channels.begin;
    for (int64_t tile = run.begin; tile < run.end; ++tile) {
      float* to = points.data + tile * points.tile_stride;
      int64_t done = 0;
      if (HWY_MAX(lines.begin, columns.begin) <= 0 && HWY_MIN(lines.end, columns.end) >= kPointsSide) {
        for (; done + kLanes <= channels.size(); done += kLanes) {
          const float* from = in + start + done;
          transform_tile([=](int y, int x) RL_SIMD { return load(from + y * line_stride + x * pixel_stride); },
                         to + done, point_stride);
        }
      }
      for (; done < channels.size(); done += kLanes) {
        const Partial place{done, static_cast<size_t>(channels.size() - done)};
        const auto read = [=](int y, int x) RL_SIMD {
          const bool is_inside = lines.begin <= y && y < lines.end && columns.begin <= x && x < columns.end;
          return HWY_LIKELY(is_inside) ? place.read(in + (start + y * line_stride + x * pixel_stride)) : splat(0);
        };
        transform_tile(read, to + done, point_stride);
      }
      columns = columns.shifted(-kTileSide);
      start += kTileSide * pixel_stride;
    }
  });
}

// Calls body(down_column), where down_column(top) is one line's point of the column of taps that starts at `top`.
template <class Body>
HWY_INLINE void for_line(int64_t line, int64_t tap_stride, const Body& body) {
  const int64_t near = line <= 2 ? 0 : 6 * tap_stride;
  const int64_t far = 6 * tap_stride - near;
  if (line == 0 || line == kPointsSide - 1) return body([=](const float* top) RL_SIMD { return load(top + near); });
  const double at = line % 2 == 1 ? kA : -kA;
  body([=](const float* top)
           RL_SIMD { return plus(plus(load(top + near), kA * kA, load(top + far)), at, load(top + 3 * tap_stride)); });
}

void transform_weights(int64_t line, const float* taps, int64_t tap_stride, int64_t count, float* points,
                       int64_t point_stride) {
  for_line(line, tap_stride, [=](auto down_column) RL_SIMD {
    for (int64_t i = 0; i < count; i += kLanes) {
      Vector g[3];
      RL_UNROLL for (int x = 0; x < 3; ++x) g[x] = down_column(taps + x * tap_stride + i);
      taps_to_points(g, [&](int x, Vector v) RL_SIMD { store(v, points + x * point_stride + i); });
    }
  });
}

bool has_few_tiles_kernel() { return kRegisters == 32; }

[[maybe_unused]] HWY_INLINE void multiply_line(const FewTiles& few, int64_t line, int64_t tile, int64_t lane) {
  const int64_t tap_stride = few.tap_stride;
  const int64_t sum_stride = few.sum_stride;
  float* out = few.sums + line * kPointsSide * sum_stride + tile * kStripChannels + lane;
  // Each line fetches one and a half of the nine upcoming taps, and each of its calls a share of those.
  const int64_t step = kPanel * kTileGroup / few.tiles * few.upcoming.weight_bytes();
  const int64_t tap_weights = few.depth * kPanel;
  const int64_t into_half = (line % 2 * few.tiles + tile) * tap_weights / (2 * few.tiles);
  const std::byte* whole = (few.upcoming + (line * few.upcoming_stride + tile * tap_weights / few.tiles)).bytes();
  const std::byte* half = (few.upcoming + ((6 + line / 2) * few.upcoming_stride + into_half)).bytes();

  for_line(line, tap_stride, [&](auto down_column) RL_SIMD {
    Vector sums[kPointsSide][kTileGroup];
    RL_UNROLL for (int x = 0; x < kPointsSide; ++x) {
      RL_UNROLL for (int i = 0; i < kTileGroup; ++i) {
        sums[x][i] = few.accumulates ? load(out + x * sum_stride + i * kStripChannels) : splat(0);
      }
    }
    const float* taps = few.taps + lane;
    const float* inputs = few.inputs + line * kPointsSide * kFewTilesStride + tile * kSliceChannels;
    for (const float* end = inputs + few.depth; inputs != end; ++inputs, taps += kPanel) {
      __builtin_prefetch(whole += step, 0, 2);
      __builtin_prefetch(half += (step + 1) / 2, 0, 2);
      Vector g[3];
      RL_UNROLL for (int x = 0; x < 3; ++x) g[x] = down_column(taps + x * tap_stride);
      taps_to_points(g, [&](int x, Vector weight) RL_SIMD {
        RL_UNROLL for (int i = 0; i < kTileGroup; ++i) {
          sums[x][i] = hn::MulAdd(splat(inputs[x * kFewTilesStride + i * kSliceChannels]), weight, sums[x][i]);
        }
      });
    }
    RL_UNROLL for (int x = 0; x < kPointsSide; ++x) {
      RL_UNROLL for (int i = 0; i < kTileGroup; ++i) store(sums[x][i], out + x * sum_stride + i * kStripChannels);
    }
  });
}

void multiply_few_tiles(const FewTiles& few) {
  if constexpr (kRegisters == 32) {
    for (int64_t line = 0; line < kPointsSide; ++line) {
      for (int64_t tile = 0; tile < few.tiles; tile += kTileGroup) {
        for (int64_t lane = 0; lane < kPanel; lane += kLanes) multiply_line(few, line, tile, lane);
      }
    }
  }
}

// Where a tile lies in the output.
struct Results {
  int64_t start;
  int64_t lines;
  int64_t line_stride;
  int64_t columns;  // To the end of the line.
  int64_t pixel_stride;
};

// Of the activation it applies only the bounds. Returns whether all sums were finite.
HWY_INLINE bool transform_output(const float* points, int64_t point_stride, Results tile, Range channels,
                                 const Epilogue& epilogue, float* out) {
  const Activation::Bounds bounds = epilogue.activation.bounds();
  const float* residual = epilogue.residual;
  Vector total = splat(0);
  for_each_vector(channels.size(), [&](auto place) RL_SIMD {
    Vector halfway[kTileSide][kPointsSide];
    RL_UNROLL for (int x = 0; x < kPointsSide; ++x) {
      Vector m[kPointsSide];
      RL_UNROLL for (int y = 0; y < kPointsSide; ++y) m[y] = place.read(points + (y * kPointsSide + x) * point_stride);
      points_to_output(m, [&](int y, Vector v) RL_SIMD { halfway[y][x] = v; });
    }
    const Vector bias = epilogue.bias != nullptr ? place.read(epilogue.bias + channels.begin) : splat(0);
    RL_UNROLL for (int y = 0; y < kTileSide; ++y) {
      if (y >= tile.lines) break;
      points_to_output(halfway[y], [&](int x, Vector sum) RL_SIMD {
        if (x >= tile.columns) return;
        const int64_t offset = tile.start + y * tile.line_stride + x * tile.pixel_stride;
        total = hn::Add(total, sum);
        sum = hn::Add(sum, bias);
        if (residual != nullptr) sum = hn::Add(sum, place.read(residual + offset));
        place.write(clamp(sum, bounds.low, bounds.high), out + offset);
      });
    }
  });
  return hn::AllTrue(kFloatTag, hn::IsFinite(total));
}

void transform_outputs(const Geometry& geometry, const Points& points, Range tiles, Range channels,
                       const Epilogue& epilogue, float* out, std::atomic<bool>* is_spoilt) {
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  const int64_t stride = geometry.out_stride();
  for_each_run(geometry, tiles, [&](Corner corner, Range run) HWY_ATTR {
    const Results first{((corner.image * height.out + corner.y) * width.out + corner.x) * stride + channels.begin,
                        HWY_MIN(steps_before(height, corner.y, height.out), kTileSide),
                        height.dilation * width.out * stride, steps_before(width, corner.x, width.out),
                        width.dilation * stride};
    Results results = first;
    for (int64_t tile = run.begin; tile < run.end; ++tile) {
      const float* sums = points.data + tile * points.tile_stride;
      if (!transform_output(sums, points.point_stride, results, channels, epilogue, out))
        is_spoilt[corner.image] = true;
      results.start += kTileSide * results.pixel_stride;
      results.columns -= kTileSide;
    }
    const int64_t pixels = HWY_MIN(first.columns, run.size() * kTileSide);
    for (int64_t y = 0; y < first.lines && pixels > 0 && !epilogue.activation.only_clamps(); ++y) {
      const int64_t offset = first.start + y * first.line_stride;
      activate_rows(epilogue.activation.at(channels.begin, offset), out + offset, first.pixel_stride, pixels,
                    channels.size());
    }
  });
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void transform_inputs(const Geometry& geometry, const float* in, Range tiles, Range channels, const Points& points) {
  RL_DISPATCH(transform_inputs)(geometry, in, tiles, channels, points);
}

void transform_weights(int64_t line, const float* taps, int64_t tap_stride, int64_t count, float* points,
                       int64_t point_stride) {
  RL_DISPATCH(transform_weights)(line, taps, tap_stride, count, points, point_stride);
}

void transform_outputs(const Geometry& geometry, const Points& points, Range tiles, Range channels,
                       const Epilogue& epilogue, float* out, std::atomic<bool>* is_spoilt) {
  RL_DISPATCH(transform_outputs)(geometry, points, tiles, channels, epilogue, out, is_spoilt);
}

bool has_few_tiles_kernel() { return RL_DISPATCH(has_few_tiles_kernel)(); }
void multiply_few_tiles(const FewTiles& few) { RL_DISPATCH(multiply_few_tiles)(few); }

}  // namespace rushlight::compute
#endif
