#include "runtime/compute/vecmath/rows.h"

#include <type_traits>

#define HWY_TARGET_INCLUDE "runtime/compute/vecmath/reductions.cpp"
#include "runtime/compute/simd/foreach_target.h"
#include "runtime/compute/vecmath/reduce_each.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// Folds a row into one vector with fold(accumulator, place). Four accumulators hide the latency of each step.
template <class Fold, class Merge>
HWY_INLINE Vector reduce(int64_t begin, int64_t end, Vector start, const Fold& fold, const Merge& merge) {
  Vector a = start;
  Vector b = start;
  Vector c = start;
  Vector d = start;
  int64_t i = begin;
  for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
    a = fold(a, Whole{i});
    b = fold(b, Whole{i + kLanes});
    c = fold(c, Whole{i + 2 * kLanes});
    d = fold(d, Whole{i + 3 * kLanes});
  }
  for (; i + kLanes <= end; i += kLanes) a = fold(a, Whole{i});
  if (i < end) b = fold(b, Partial{i, static_cast<size_t>(end - i)});
  return merge(merge(a, b), merge(c, d));
}

// The sum of term(place) over a row. No float32 accumulator takes more than about 16 terms.
template <class Term>
HWY_INLINE double sum_of(int64_t n, const Term& term) {
  constexpr int64_t kBlock = 64 * kLanes;
  const auto fold = [&](Vector sum, auto place) RL_SIMD { return hn::Add(sum, term(place)); };
  const auto merge = [](Vector a, Vector b) RL_SIMD { return hn::Add(a, b); };
  double total = 0;
  for (int64_t i = 0; i < n; i += kBlock) {
    total += hn::ReduceSum(kFloatTag, reduce(i, HWY_MIN(i + kBlock, n), splat(0), fold, merge));
  }
  return total;
}

double sum(const float* x, int64_t n) {
  return sum_of(n, [=](auto place) RL_SIMD { return place.read(x); });
}

double squared_distance(const float* x, float center, int64_t n) {
  return sum_of(n, [=](auto place) RL_SIMD {
    const Vector distance = hn::Sub(place.read(x, center), splat(center));
    return hn::Mul(distance, distance);
  });
}

template <bool Largest>
float extreme(const float* x, int64_t n) {
  constexpr float kStart = Largest ? -kInfinity : kInfinity;
  const auto merge = [](Vector a, Vector b) RL_SIMD { return Largest ? maximum(a, b) : minimum(a, b); };
  const auto fold = [=](Vector best, auto place) RL_SIMD { return merge(best, place.read(x, kStart)); };
  const Vector best = reduce(0, n, splat(kStart), fold, merge);
  if (!hn::AllFalse(kFloatTag, hn::IsNaN(best))) return kNan;
  return Largest ? hn::ReduceMax(kFloatTag, best) : hn::ReduceMin(kFloatTag, best);
}

// Around a float near the mean. Distances from that are small, so their sums lose little.
Moments moments_around(float center, const float* x, int64_t n) {
  if (!std::isfinite(center)) return {center, kNan};
  double distances = 0;
  double squares = 0;
  // No float32 accumulator takes more than 16 terms.
  for (int64_t i = 0; i < n; i += 16 * kLanes) {
    Vector sums[2] = {splat(0), splat(0)};
    for_each_vector(HWY_MIN(16 * kLanes, n - i), [&](auto place) RL_SIMD {
      const Vector distance = hn::Sub(place.read(x + i, center), splat(center));
      sums[0] = hn::Add(sums[0], distance);
      sums[1] = hn::MulAdd(distance, distance, sums[1]);
    });
    distances += hn::ReduceSum(kFloatTag, sums[0]);
    squares += hn::ReduceSum(kFloatTag, sums[1]);
  }
  const double share = 1 / static_cast<double>(n);
  const double offset = distances * share;
  return {center + offset, HWY_MAX(squares * share - offset * offset, 0.0)};
}

float rough_mean(const float* x, int64_t n) { return static_cast<float>(sum(x, n) / static_cast<double>(n)); }

Moments moments(const float* x, int64_t n) { return moments_around(rough_mean(x, n), x, n); }

// ((x - center) * scale + shift) * weight + bias
void normalize(const float* x, float center, float scale, float shift, const float* weight, const float* bias,
               float* out, int64_t n) {
  for_each_vector(n, [=](auto place) RL_SIMD {
    Vector y = hn::MulAdd(hn::Sub(place.read(x), splat(center)), splat(scale), splat(shift));
    if (weight != nullptr) y = hn::Mul(y, place.read(weight));
    if (bias != nullptr) y = hn::Add(y, place.read(bias));
    place.write(y, out);
  });
}

// Each step waits for the last, so several rows go through the steps together.
void layer_norm(const float* x, const float* weight, const float* bias, float eps, float* out, int64_t rows,
                int64_t n) {
  constexpr int64_t kTogether = 4;
  for (int64_t first = 0; first < rows; first += kTogether, x += kTogether * n, out += kTogether * n) {
    const int64_t count = HWY_MIN(kTogether, rows - first);
    float centers[kTogether];
    Moments found[kTogether];
    float scales[kTogether];
    for (int64_t i = 0; i < count; ++i) centers[i] = rough_mean(x + i * n, n);
    for (int64_t i = 0; i < count; ++i) found[i] = moments_around(centers[i], x + i * n, n);
    for (int64_t i = 0; i < count; ++i) scales[i] = 1 / std::sqrt(static_cast<float>(found[i].variance) + eps);
    for (int64_t i = 0; i < count; ++i) {
      const auto center = static_cast<float>(found[i].mean);
      const float shift = static_cast<float>(center - found[i].mean) * scales[i];
      normalize(x + i * n, center, scales[i], shift, weight, bias, out + i * n, n);
    }
  }
}

void rms_norm(const float* x, const float* weight, float eps, float* out, int64_t n) {
  const auto mean_square = static_cast<float>(squared_distance(x, 0, n) / static_cast<double>(n));
  normalize(x, 0, 1 / std::sqrt(mean_square + eps), -0.0F, weight, nullptr, out, n);
}

void softmax(const float* x, float* out, int64_t n) {
  const float top = extreme<true>(x, n);
  for_each_vector(n, [=](auto place) RL_SIMD { place.write(exp(hn::Sub(place.read(x, top), splat(top))), out); });
  normalize(out, 0, static_cast<float>(1 / sum(out, n)), 0, nullptr, nullptr, out, n);
}

void log_softmax(const float* x, float* out, int64_t n) {
  const float top = extreme<true>(x, n);
  const double total =
      sum_of(n, [=](auto place) RL_SIMD { return exp(hn::Sub(place.read(x, -kInfinity), splat(top))); });
  normalize(x, top, 1, static_cast<float>(-std::log(total)), nullptr, nullptr, out, n);
}

// Rows no longer than this, such as a head's keys and values, are too short for the processor to foresee the next.
constexpr int64_t kShortRow = 256;
constexpr int64_t kRowsAhead = 16;

HWY_INLINE void prefetch_ahead(const float* place, int64_t stride) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may pass the end of the matrix.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(place) + kRowsAhead * stride * 4));
}

// A vector's worth of rows at a time, which share their reduction.
void dot_short_rows(const float* x, const float* matrix, int64_t stride, int64_t rows, int64_t n, float* out) {
  for_each_vector(rows, [=](auto some) RL_SIMD {
    const float* first = matrix + some.offset * stride;
    const int64_t count = HWY_MIN(rows - some.offset, kLanes);
    Vector sums[kLanes];
    RL_UNROLL for (Vector& sum : sums) sum = splat(0);
    for_each_vector(n, [&](auto place) RL_SIMD {
      const Vector factor = place.read(x);
      const float* row = first;
      RL_UNROLL for (int i = 0; i < kLanes; ++i) {
        prefetch_ahead(row + place.offset, stride);
        sums[i] = hn::MulAdd(factor, place.read(row), sums[i]);
        if (std::is_same_v<decltype(some), Whole> || i + 1 < count) row += stride;
      }
    });
    some.write(reduce_each(sums, [](Vector a, Vector b) RL_SIMD { return hn::Add(a, b); }), out);
  });
}

void dot_rows(const float* x, const float* matrix, int64_t stride, int64_t rows, int64_t n, float* out) {
  if (n <= kShortRow) return dot_short_rows(x, matrix, stride, rows, n, out);
  for (int64_t row = 0; row < rows; ++row, matrix += stride) {
    out[row] =
        static_cast<float>(sum_of(n, [=](auto place) RL_SIMD { return hn::Mul(place.read(x), place.read(matrix)); }));
  }
}

// Takes a few rows at a time, each from end to end, which suits the prefetcher. Unless it `Continues` the sums in
// `out`, those rows are summed by themselves first, which keeps the rounding error down.
template <bool Continues>
void mix_rows(const float* weights, const float* matrix, int64_t stride, int64_t rows, int64_t n, float* out) {
  constexpr int64_t kTogether = 16;
  constexpr int64_t kVectors = 4;
  for (int64_t first = 0; first == 0 || first < rows; first += kTogether) {
    const int64_t end = HWY_MIN(first + kTogether, rows);
    const auto start = [](auto place, const float* from) RL_SIMD { return Continues ? place.read(from) : splat(0); };
    const auto deliver = [=](Vector sum, auto place, float* to)
                             RL_SIMD { place.write(Continues || first == 0 ? sum : hn::Add(sum, place.read(to)), to); };
    int64_t i = 0;
    for (; i + kVectors * kLanes <= n; i += kVectors * kLanes) {
      Vector sums[kVectors];
      RL_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = start(Whole{v * kLanes}, out + i);
      for (int64_t row = first; row < end; ++row) {
        const float* from = matrix + row * stride + i;
        RL_UNROLL for (int v = 0; v < kVectors; ++v) {
          if (v * kLanes % 16 == 0 && n <= kShortRow) prefetch_ahead(from + v * kLanes, stride);
          sums[v] = hn::MulAdd(splat(weights[row]), load(from + v * kLanes), sums[v]);
        }
      }
      RL_UNROLL for (int v = 0; v < kVectors; ++v) deliver(sums[v], Whole{v * kLanes}, out + i);
    }
    for_each_vector(n - i, [=](auto place) RL_SIMD {
      Vector sum = start(place, out + i);
      for (int64_t row = first; row < end; ++row)
        sum = hn::MulAdd(splat(weights[row]), place.read(matrix + row * stride + i), sum);
      deliver(sum, place, out + i);
    });
  }
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

double sum_row(const float* x, int64_t n) { return RL_DISPATCH(sum)(x, n); }
float max_row(const float* x, int64_t n) { return RL_DISPATCH(extreme<true>)(x, n); }
float min_row(const float* x, int64_t n) { return RL_DISPATCH(extreme<false>)(x, n); }

Moments moments_row(const float* x, int64_t n) {
  const Moments quick = RL_DISPATCH(moments)(x, n);
  if (quick.variance > 1e-30 && std::isfinite(quick.variance)) return quick;
  // The squares may have overflowed or vanished in float32.
  Moments sums;
  for (int64_t i = 0; i < n; ++i) sums.mean += x[i];
  const double mean = sums.mean / static_cast<double>(n);
  for (int64_t i = 0; i < n; ++i) sums.variance += (x[i] - mean) * (x[i] - mean);
  return {mean, sums.variance / static_cast<double>(n)};
}

void softmax_row(const float* x, float* out, int64_t n) { RL_DISPATCH(softmax)(x, out, n); }
void log_softmax_row(const float* x, float* out, int64_t n) { RL_DISPATCH(log_softmax)(x, out, n); }

void layer_norm_rows(const float* x, const float* weight, const float* bias, float eps, float* out, int64_t rows,
                     int64_t n) {
  RL_DISPATCH(layer_norm)(x, weight, bias, eps, out, rows, n);
}
void rms_norm_row(const float* x, const float* weight, float eps, float* out, int64_t n) {
  RL_DISPATCH(rms_norm)(x, weight, eps, out, n);
}

void dot_rows(const float* x, const float* matrix, int64_t stride, int64_t rows, int64_t n, float* out) {
  RL_DISPATCH(dot_rows)(x, matrix, stride, rows, n, out);
}
void mix_rows(const float* weights, const float* matrix, int64_t stride, int64_t rows, int64_t n, float* out) {
  RL_DISPATCH(mix_rows<false>)(weights, matrix, stride, rows, n, out);
}
void add_mixed_rows(const float* weights, const float* matrix, int64_t stride, int64_t rows, int64_t n, float* out) {
  RL_DISPATCH(mix_rows<true>)(weights, matrix, stride, rows, n, out);
}

}  // namespace rushlight::compute
#endif
