#include "runtime/compute/quant/quantize_rows.h"

#include <cstring>
#include <limits>
#include <type_traits>

#define HWY_TARGET_INCLUDE "runtime/compute/quant/quantize_rows.cpp"
#include "runtime/compute/simd/foreach_target.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

using Ints = hn::Vec<decltype(kIntTag)>;

// A smaller group is scaled as if it were this large, so that its scale has a finite inverse.
constexpr float kLeastMagnitude = 0x1p-110F;
// For the norm, magnitudes are rounded up to this many levels. Their squares then add up exactly, and can neither
// overflow nor vanish.
constexpr float kNormLevels = 256;
// Rounding to integers adds at most sqrt(128) / 2 to this.
constexpr double kLargestNorm = 46300;

// To the nearest, for magnitudes below 2^22.
HWY_INLINE Ints to_ints(Vector x) {
  const Vector rounder = splat(0x1.8p23F);
  return hn::Sub(hn::BitCast(kIntTag, hn::Add(x, rounder)), hn::BitCast(kIntTag, rounder));
}

template <class T, class Place>
HWY_INLINE void write_narrowed(Ints values, Place place, std::byte* row) {
  const hn::Rebind<T, Floats> tag;
  T* out = reinterpret_cast<T*>(row) + place.offset;
  if constexpr (std::is_same_v<Place, Whole>) {
    hn::StoreU(hn::DemoteTo(tag, values), tag, out);
  } else {
    hn::StoreN(hn::DemoteTo(tag, values), tag, out, place.count);
  }
}

// Narrows value_at(place) for each vector of `n` floats. Four at a time, they make whole vectors of integers.
template <class T, class ValueAt>
HWY_INLINE void narrow_row(int64_t n, std::byte* row, const ValueAt& value_at) {
  const hn::Repartition<int16_t, Floats> pairs;
  const hn::Repartition<T, Floats> tag;
  int64_t offset = 0;
  for (; offset + 4 * kLanes <= n; offset += 4 * kLanes) {
    Ints v[4];
    RL_UNROLL for (int i = 0; i < 4; ++i) v[i] = value_at(Whole{offset + i * kLanes});
    const auto low = hn::OrderedDemote2To(pairs, v[0], v[1]);
    const auto high = hn::OrderedDemote2To(pairs, v[2], v[3]);
    T* out = reinterpret_cast<T*>(row) + offset;
    if constexpr (sizeof(T) == 1) {
      hn::StoreU(hn::OrderedDemote2To(tag, low, high), tag, out);
    } else {
      hn::StoreU(low, tag, out);
      hn::StoreU(high, tag, out + 2 * kLanes);
    }
  }
  for (; offset + kLanes <= n; offset += kLanes) write_narrowed<T>(value_at(Whole{offset}), Whole{offset}, row);
  const Partial rest{offset, static_cast<size_t>(n - offset)};
  if (offset < n) write_narrowed<T>(value_at(rest), rest, row);
}

// Lane i of the result combines all the lanes of vectors[i]: far cheaper than reducing each vector by itself.
template <class V, class Combine>
HWY_INLINE V reduce_each(V (&vectors)[kLanes], const Combine& combine) {
  const hn::DFromV<V> tag;
  RL_UNROLL for (int count = kLanes / 2; count > 0; count /= 2) {
    RL_UNROLL for (int i = 0; i < count; ++i) {
      const V low = vectors[2 * i];
      const V high = vectors[2 * i + 1];
      vectors[i] = combine(hn::ConcatEven(tag, high, low), hn::ConcatOdd(tag, high, low));
    }
  }
  return vectors[0];
}

template <class V>
HWY_INLINE V sum_each(V (&vectors)[kLanes]) {
  return reduce_each(vectors, [](V a, V b) RL_SIMD { return hn::Add(a, b); });
}

// Groups go through each stage a vector's worth at a time, one in each lane.
struct Batch {
  int count = 0;
  int64_t row[kLanes];
  int64_t group[kLanes];
  int64_t begin[kLanes];
  int64_t size[kLanes];
};

template <class Body>
HWY_INLINE void for_each_batch(const QuantizedWeights weights, int64_t rows, const Body& body) {
  for (int64_t row = 0, group = 0; row < rows;) {
    Batch batch;
    for (int& i = batch.count; i < kLanes && row < rows; ++i) {
      batch.row[i] = row;
      batch.group[i] = group;
      batch.begin[i] = group * weights.group;
      batch.size[i] = HWY_MIN(weights.group, weights.depth - batch.begin[i]);
      if (++group * weights.group >= weights.depth) {
        group = 0;
        ++row;
      }
    }
    body(batch);
  }
}

// A vector for each group, from total_of(lane).
template <class V, class TotalOf>
HWY_INLINE void total_each(const Batch& batch, V (&totals)[kLanes], const TotalOf& total_of) {
  RL_UNROLL for (V& total : totals) total = hn::Zero(hn::DFromV<V>());
  for (int i = 0; i < batch.count; ++i) totals[i] = total_of(i);
}

// As for_each_vector, four at a time while there is room.
template <class Body>
HWY_INLINE void for_each_in_group(int64_t n, const Body& body) {
  int64_t offset = 0;
  for (; offset + 4 * kLanes <= n; offset += 4 * kLanes) {
    RL_UNROLL for (int i = 0; i < 4; ++i) body(Whole{offset + i * kLanes});
  }
  for (; offset + kLanes <= n; offset += kLanes) body(Whole{offset});
  if (offset < n) body(Partial{offset, static_cast<size_t>(n - offset)});
}

// For each group, folds step(total, vector, lane) over its vectors, from zero.
template <class V, class Step>
HWY_INLINE void fold_each(const Batch& batch, const float* x, int64_t stride, V (&totals)[kLanes], const Step& step) {
  total_each(batch, totals, [&](int i) RL_SIMD {
    const float* group = x + batch.row[i] * stride + batch.begin[i];
    V total = hn::Zero(hn::DFromV<V>());
    for_each_in_group(batch.size[i], [&](auto place) RL_SIMD { total = step(total, place.read(group), i); });
    return total;
  });
}

// `sums` are those of each group's integers. With a NaN they are anything, and may wrap.
HWY_INLINE void write_scales(const Batch& batch, int zero, Vector scales, Ints sums, const IntegerRows& out) {
  float scale[kLanes];
  int32_t offset[kLanes];
  store(scales, scale);
  hn::StoreU(hn::Mul(sums, hn::Set(kIntTag, -zero)), kIntTag, offset);
  for (int i = 0; i < batch.count; ++i)
    out.scales[batch.group[i] * out.scale_stride + batch.row[i]] = {scale[i], offset[i]};
}

// As integers, the magnitudes keep their order and NaN is the largest.
HWY_INLINE Vector largest_magnitudes(const Batch& batch, const float* x, int64_t stride) {
  const auto larger = [](Ints a, Ints b) RL_SIMD { return hn::Max(a, b); };
  Ints largest[kLanes];
  fold_each(batch, x, stride, largest, [&](Ints total, Vector v, int /*lane*/) RL_SIMD {
    return larger(total, hn::BitCast(kIntTag, hn::Abs(v)));
  });
  return hn::BitCast(kFloatTag, larger(reduce_each(largest, larger), hn::BitCast(kIntTag, splat(kLeastMagnitude))));
}

// The scales for 16 bits, as shares of the largest magnitudes.
HWY_INLINE Vector wide_shares(const Batch& batch, const float* x, int64_t stride, Vector largest) {
  float to_levels[kLanes];
  store(hn::Div(splat(kNormLevels), largest), to_levels);
  Vector squares[kLanes];
  fold_each(batch, x, stride, squares, [&](Vector total, Vector v, int lane) RL_SIMD {
    const Vector level = hn::Ceil(hn::Mul(hn::Abs(v), splat(to_levels[lane])));
    return hn::MulAdd(level, level, total);
  });
  const Vector by_norm =
      hn::Mul(hn::Sqrt(sum_each(squares)), splat(static_cast<float>(1 / (kNormLevels * kLargestNorm))));
  return hn::Max(by_norm, splat(1.0F / 32767));
}

void fill_last_step(const QuantizedWeights& weights, int64_t rows, const IntegerRows& out) {
  const int64_t size = weights.format->activation_bytes;
  const int64_t missing = weights.steps() * weights.step_depth() - weights.depth;
  if (missing == 0) return;
  for (int64_t row = 0; row < rows; ++row)
    std::memset(out.data + row * out.stride + weights.depth * size, 0, missing * size);
}

template <class T>
void quantize_to(const QuantizedWeights& weights, const float* x, int64_t stride, int64_t rows, const IntegerRows out) {
  constexpr bool kIsWide = sizeof(T) == 2;
  const int zero = weights.format->zero;
  for_each_batch(weights, rows, [&](const Batch& batch) RL_SIMD {
    const Vector largest = largest_magnitudes(batch, x, stride);
    const Vector scales = hn::Mul(largest, kIsWide ? wide_shares(batch, x, stride, largest) : splat(1.0F / 127));
    float inverses[kLanes];
    store(hn::Div(splat(1), scales), inverses);
    Ints sums[kLanes];
    total_each(batch, sums, [&](int i) RL_SIMD {
      const float* group = x + batch.row[i] * stride + batch.begin[i];
      std::byte* integers = out.data + batch.row[i] * out.stride + batch.begin[i] * sizeof(T);
      const Vector inverse = splat(inverses[i]);
      Ints sum = hn::Zero(kIntTag);
      narrow_row<T>(batch.size[i], integers, [&](auto place) RL_SIMD {
        const Ints values = to_ints(hn::Mul(place.read(group), inverse));
        if constexpr (!kIsWide) sum = hn::Add(sum, values);
        return values;
      });
      return sum;
    });
    const Vector not_a_number = splat(std::numeric_limits<float>::quiet_NaN());
    write_scales(batch, zero, hn::IfThenElse(hn::IsFinite(largest), scales, not_a_number),
                 kIsWide ? hn::Zero(kIntTag) : sum_each(sums), out);
  });
}

void quantize_rows(const QuantizedWeights& weights, const float* x, int64_t stride, int64_t rows,
                   const IntegerRows& out) {
  (weights.format->activation_bytes == 2 ? quantize_to<int16_t> : quantize_to<int8_t>)(weights, x, stride, rows, out);
  fill_last_step(weights, rows, out);
}

bool round_rows(const Calibration& calibration, const float* x, int64_t stride, int64_t rows, int64_t n, std::byte* out,
                int64_t out_stride) {
  const float* multipliers = calibration.multipliers;
  const Ints zero_point = hn::Set(kIntTag, calibration.zero_point);
  // Only a finite number less itself is 0.
  Vector differences = splat(0);
  for (int64_t row = 0; row < rows; ++row, x += stride, out += out_stride) {
    narrow_row<int8_t>(n, out, [&](auto place) RL_SIMD {
      const Vector values = place.read(x);
      differences = hn::Or(differences, hn::Sub(values, values));
      // Narrowing does the rest of the clamping.
      const Vector bounded = hn::Clamp(hn::Mul(values, place.read(multipliers)), splat(-256), splat(256));
      return hn::Add(to_ints(bounded), zero_point);
    });
  }
  return hn::AllTrue(kFloatTag, hn::Eq(differences, splat(0)));
}

void join_runs(const std::byte* from, int64_t stride, Runs runs, int64_t rows, std::byte* out, int64_t out_stride) {
  const hn::Repartition<uint8_t, Floats> tag;
  for (int64_t row = 0; row < rows; ++row, from += stride, out += out_stride) {
    for (int64_t run = 0; run < runs.count; ++run) {
      const auto* source = reinterpret_cast<const uint8_t*>(from + run * runs.stride);
      auto* target = reinterpret_cast<uint8_t*>(out + run * runs.bytes);
      for (int64_t i = 0; i < runs.bytes; i += 4 * kLanes) hn::StoreU(hn::LoadU(tag, source + i), tag, target + i);
    }
  }
}

void sum_rows(const QuantizedWeights& weights, int64_t rows, const IntegerRows& out) {
  fill_last_step(weights, rows, out);
  const hn::Repartition<int8_t, Floats> bytes;
  const hn::Repartition<int16_t, Floats> pairs;
  const auto ones = hn::Set(hn::RebindToUnsigned<decltype(bytes)>(), 1);
  const auto sum_fours = [&](auto v) RL_SIMD {
    return hn::WidenMulPairwiseAdd(kIntTag, hn::SatWidenMulPairwiseAdd(pairs, ones, v), hn::Set(pairs, 1));
  };
  for_each_batch(weights, rows, [&](const Batch& batch) RL_SIMD {
    Ints sums[kLanes];
    total_each(batch, sums, [&](int i) RL_SIMD {
      const auto* group = reinterpret_cast<const int8_t*>(out.data + batch.row[i] * out.stride + batch.begin[i]);
      Ints sum = hn::Zero(kIntTag);
      int64_t k = 0;
      for (; k + 4 * kLanes <= batch.size[i]; k += 4 * kLanes)
        sum = hn::Add(sum, sum_fours(hn::LoadU(bytes, group + k)));
      if (k < batch.size[i]) sum = hn::Add(sum, sum_fours(hn::LoadN(bytes, group + k, batch.size[i] - k)));
      return sum;
    });
    write_scales(batch, weights.format->zero, splat(1), sum_each(sums), out);
  });
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void quantize_rows(const QuantizedWeights& weights, const float* x, int64_t stride, int64_t rows,
                   const IntegerRows& out) {
  RL_DISPATCH(quantize_rows)(weights, x, stride, rows, out);
}

bool round_rows(const Calibration& calibration, const float* x, int64_t stride, int64_t rows, int64_t n, std::byte* out,
                int64_t out_stride) {
  return RL_DISPATCH(round_rows)(calibration, x, stride, rows, n, out, out_stride);
}

void join_runs(const std::byte* from, int64_t stride, Runs runs, int64_t rows, std::byte* out, int64_t out_stride) {
  RL_DISPATCH(join_runs)(from, stride, runs, rows, out, out_stride);
}

void sum_rows(const QuantizedWeights& weights, int64_t rows, const IntegerRows& out) {
  RL_DISPATCH(sum_rows)(weights, rows, out);
}

}  // namespace rushlight::compute
#endif
