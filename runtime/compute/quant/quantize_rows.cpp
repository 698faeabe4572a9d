#include "runtime/compute/quant/quantize_rows.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

#define HWY_TARGET_INCLUDE "runtime/compute/quant/quantize_rows.cpp"
#include "runtime/compute/simd/foreach_target.h"
// These must follow foreach_target.h.
#include "runtime/compute/quant/dot_products.h"
#include "runtime/compute/vecmath/reduce_each.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

using Pairs = hn::Vec<decltype(kPairTag)>;
using Bytes = hn::Vec<decltype(kSignedByteTag)>;

// A smaller group is scaled as if it were this large, so that its scale has a finite inverse.
constexpr float kLeastMagnitude = 0x1p-110F;
// For the norm, magnitudes are rounded up to this many levels. Their squares then add up exactly, and can neither
// overflow nor vanish.
constexpr float kNormLevels = 256;
// Rounding to integers adds at most sqrt(128) / 2 to this.
constexpr double kLargestNorm = 46300;
// Twice this, and 2 for the rounding, is below the 181 of bounded weights.
constexpr float kLargestHalfNorm = 89.375F;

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

// Part of each of some rows, cut into equal pieces.
struct Rows {
  const float* floats;  // Null if there are only the integers.
  int64_t stride;
  int64_t count;
  int64_t depth;
  IntegerRows out;
  int64_t first_piece = 0;
  int64_t piece = 0;
};

// Pieces go through each stage a vector's worth at a time, one in each lane. A Size that is not 0 is theirs, and
// unrolls their loops.
template <int64_t Size>
struct Batch {
  static constexpr int64_t kSize = Size;

  int64_t size() const { return Size != 0 ? Size : piece; }

  int64_t piece;
  int count;
  const float* floats[kLanes];
  std::byte* integers[kLanes];
  int64_t index[kLanes];  // Of its scale or offset.
};

template <class T, int64_t Size, class Body>
HWY_INLINE void for_each_batch(const Rows rows, const Body& body) {
  Batch<Size> batch;
  batch.piece = rows.piece;
  const float* floats = rows.floats;
  std::byte* integers = rows.out.data;
  const int64_t first = rows.first_piece * rows.out.scale_stride;
  for (int64_t row = 0, begin = 0, index = first; row < rows.count;) {
    int lane = 0;
    for (; lane < kLanes && row < rows.count; ++lane) {
      if (floats != nullptr) batch.floats[lane] = floats + begin;
      batch.integers[lane] = integers + begin * sizeof(T);
      batch.index[lane] = index;
      begin += batch.size();
      index += rows.out.scale_stride;
      if (begin < rows.depth) continue;
      begin = 0;
      index = first + ++row;
      integers += rows.out.stride;
      if (floats != nullptr) floats += rows.stride;
    }
    batch.count = lane;
    body(batch);
  }
}

// Lane i of the result combines all the lanes of total_of(i).
template <class AnyBatch, class TotalOf, class Combine>
HWY_INLINE auto total_each(const AnyBatch& batch, const TotalOf& total_of, const Combine& combine) {
  using V = decltype(total_of(0));
  V totals[kLanes];
  RL_UNROLL for (int i = 0; i < kLanes; ++i) totals[i] = i < batch.count ? total_of(i) : hn::Zero(hn::DFromV<V>());
  return reduce_each(totals, combine);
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

// Calls body(vector) for `n` bytes. Zeros fill the last one.
template <class Body>
HWY_INLINE void for_each_of_bytes(const std::byte* from, int64_t n, const Body& body) {
  const auto* bytes = reinterpret_cast<const int8_t*>(from);
  int64_t k = 0;
  for (; k + 4 * kLanes <= n; k += 4 * kLanes) body(hn::LoadU(kSignedByteTag, bytes + k));
  if (k < n) body(hn::LoadN(kSignedByteTag, bytes + k, n - k));
}

HWY_INLINE Pairs sum_pairs(Bytes bytes) { return hn::SatWidenMulPairwiseAdd(kPairTag, hn::Set(kByteTag, 1), bytes); }

// Ways to combine.
struct Sum {
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return hn::Add(a, b);
  }
};
struct Larger {
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return hn::Max(a, b);
  }
};
// Treats the halves of each lane as unsigned numbers of their own.
template <class Combine>
struct InHalves {
  HWY_INLINE Ints operator()(Ints a, Ints b) const {
    const hn::RebindToUnsigned<decltype(kPairTag)> halves;
    return hn::BitCast(kIntTag, Combine()(hn::BitCast(halves, a), hn::BitCast(halves, b)));
  }
};

HWY_INLINE Vector larger_half(Ints halves) {
  const Ints mask = hn::Set(kIntTag, 0xFFFF);
  return hn::ConvertTo(kFloatTag, hn::Max(hn::And(halves, mask), hn::And(hn::ShiftRight<16>(halves), mask)));
}

template <class AnyBatch, class V, class T>
HWY_INLINE void scatter(const AnyBatch& batch, V values, T* out) {
  T lanes[kLanes];
  hn::StoreU(values, hn::DFromV<V>(), lanes);
  for (int i = 0; i < batch.count; ++i) out[batch.index[i]] = lanes[i];
}

// As integers, the magnitudes keep their order and NaN is the largest.
template <class AnyBatch>
HWY_INLINE Vector largest_magnitudes(const AnyBatch& batch) {
  const auto largest_of = [&](int i) RL_SIMD {
    Ints largest = hn::BitCast(kIntTag, splat(kLeastMagnitude));
    for_each_in_group(batch.size(), [&](auto place) RL_SIMD {
      largest = hn::Max(largest, hn::BitCast(kIntTag, hn::Abs(place.read(batch.floats[i]))));
    });
    return largest;
  };
  const Ints least = hn::BitCast(kIntTag, splat(kLeastMagnitude));  // For the lanes that have no group.
  return hn::BitCast(kFloatTag, hn::Max(total_each(batch, largest_of, Larger()), least));
}

HWY_INLINE void prefetch_beyond(const float* place, int64_t floats) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may pass the end of the rows.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(place) + floats * sizeof(float)));
}

template <class T, class AnyBatch>
HWY_INLINE void round_groups(const AnyBatch& batch, Vector scales) {
  float inverses[kLanes];
  store(hn::Div(splat(1), scales), inverses);
  for (int i = 0; i < batch.count; ++i) {
    const Vector inverse = splat(inverses[i]);
    const float* group = batch.floats[i];
    // Rows mostly follow each other, so this is the next batch. Its first pass would do nothing but wait.
    RL_UNROLL for (int64_t k = 0; k < AnyBatch::kSize; k += kPanel) prefetch_beyond(group, kLanes * batch.size() + k);
    narrow_row<T>(batch.size(), batch.integers[i],
                  [&](auto place) RL_SIMD { return to_ints(hn::Mul(place.read(group), inverse)); });
  }
}

// The scales for 16 bits, as shares of the largest magnitudes.
template <class AnyBatch>
HWY_INLINE Vector wide_shares(const AnyBatch& batch, Vector largest) {
  float to_levels[kLanes];
  store(hn::Div(splat(kNormLevels), largest), to_levels);
  const auto squares_of = [&](int i) RL_SIMD {
    Vector squares = splat(0);
    for_each_in_group(batch.size(), [&](auto place) RL_SIMD {
      const Vector level = hn::Ceil(hn::Mul(hn::Abs(place.read(batch.floats[i])), splat(to_levels[i])));
      squares = hn::MulAdd(level, level, squares);
    });
    return squares;
  };
  const Vector norms = hn::Sqrt(total_each(batch, squares_of, Sum()));
  return hn::Max(hn::Mul(norms, splat(static_cast<float>(1 / (kNormLevels * kLargestNorm)))), splat(1.0F / 32767));
}

// By how much the scales must grow for groups, now rounded to 8 bits, to keep the bounds. Each rounding, that one and
// the next, moves a pair's sum by at most 1 and the norm of 16 terms by at most 2.
template <class AnyBatch>
HWY_INLINE Vector growth_to_bounds(const AnyBatch& batch) {
  const auto largest_pairs_of = [&](int i) RL_SIMD {
    Pairs largest = hn::Zero(kPairTag);
    for_each_of_bytes(batch.integers[i], batch.size(),
                      [&](Bytes bytes) RL_SIMD { largest = hn::Max(largest, hn::Abs(sum_pairs(bytes))); });
    return hn::BitCast(kIntTag, largest);
  };
  const Vector pairs = larger_half(total_each(batch, largest_pairs_of, InHalves<Larger>()));

  // A quarter of each pair's squares, so that eight of them fit 16 bits.
  Ints quarters = hn::Zero(kIntTag);
  for (int64_t begin = 0; begin < batch.size(); begin += kGroupUnit) {
    const auto quarters_of = [&](int i) RL_SIMD {
      Pairs sums = hn::Zero(kPairTag);
      const int64_t size = batch.size() % kGroupUnit == 0 ? kGroupUnit : HWY_MIN(batch.size() - begin, kGroupUnit);
      for_each_of_bytes(batch.integers[i] + begin, size, [&](Bytes bytes) RL_SIMD {
        const Bytes sizes = hn::Abs(bytes);
        sums =
            hn::Add(sums, hn::ShiftRight<2>(hn::SatWidenMulPairwiseAdd(kPairTag, hn::BitCast(kByteTag, sizes), sizes)));
      });
      return hn::BitCast(kIntTag, sums);
    };
    quarters = InHalves<Larger>()(quarters, total_each(batch, quarters_of, InHalves<Sum>()));
  }
  const Vector by_pairs = hn::Mul(hn::Add(pairs, splat(1)), splat(1.0F / 127));
  const Vector by_norm = hn::Mul(hn::Add(hn::Sqrt(larger_half(quarters)), splat(1)), splat(1 / kLargestHalfNorm));
  return hn::Max(hn::Max(by_pairs, by_norm), splat(1));
}

void fill_last_step(const QuantizedWeights& weights, int64_t rows, const IntegerRows& out) {
  const int64_t size = weights.format->activation_bytes;
  const int64_t missing = weights.steps() * weights.step_depth() - weights.depth;
  if (missing == 0) return;
  for (int64_t row = 0; row < rows; ++row)
    std::memset(out.data + row * out.stride + weights.depth * size, 0, missing * size);
}

template <class T, int64_t Group>
void quantize_to(const QuantizedWeights& weights, const Rows& rows) {
  const bool is_bounded = weights.is_bounded;
  const float share = 1 / headroom(*weights.format);
  for_each_batch<T, Group>(rows, [&](const auto& batch) RL_SIMD {
    const Vector largest = largest_magnitudes(batch);
    Vector scales = hn::Mul(largest, splat(1.0F / 127));
    if constexpr (sizeof(T) == 2) {
      scales = hn::Mul(largest, wide_shares(batch, largest));
    } else if (is_bounded) {
      round_groups<T>(batch, scales);
      scales = hn::Mul(scales, growth_to_bounds(batch));
    }
    round_groups<T>(batch, scales);
    const Vector not_a_number = splat(std::numeric_limits<float>::quiet_NaN());
    scatter(batch, hn::IfThenElse(hn::IsFinite(largest), hn::Mul(scales, splat(share)), not_a_number), rows.out.scales);
  });
}

// With a NaN the integers are anything, and so are these.
template <int64_t Span>
void write_offsets(const QuantizedWeights& weights, const Rows& rows) {
  const bool is_narrow = weights.accumulation() == Accumulation::Narrow;
  const int zero = weights.are_made_signed() ? 0 : weights.format->zero;
  for_each_batch<int8_t, Span>(rows, [&](const auto& batch) RL_SIMD {
    const auto sums = [&](const auto& to_lanes, const auto& add) RL_SIMD {
      const auto sums_of = [&](int i) RL_SIMD {
        Ints sum = hn::Zero(kIntTag);
        for_each_of_bytes(batch.integers[i], batch.size(),
                          [&](Bytes bytes) RL_SIMD { sum = add(sum, to_lanes(sum_pairs(bytes))); });
        return sum;
      };
      return total_each(batch, sums_of, add);
    };
    if (is_narrow) {
      const Ints halves = sums([](Pairs pairs) RL_SIMD { return hn::BitCast(kIntTag, pairs); }, InHalves<Sum>());
      const Pairs offsets = hn::Mul(hn::BitCast(kPairTag, halves), hn::Set(kPairTag, static_cast<int16_t>(-zero)));
      scatter(batch, hn::BitCast(kIntTag, offsets), rows.out.offsets);
    } else {
      const auto widen = [](Pairs pairs) RL_SIMD { return add_halves(hn::BitCast(kIntTag, pairs)); };
      scatter(batch, hn::Mul(sums(widen, Sum()), hn::Set(kIntTag, -zero)), rows.out.offsets);
    }
  });
}

// Calls body(size, part) for the whole pieces of the rows and then for the rest, with their Size for a Batch.
template <class T, int64_t... Sizes, class Body>
void for_each_size(const Rows& rows, int64_t piece, const Body& body) {
  const auto with_size = [&](int64_t size, Rows part) {
    part.piece = size;
    if constexpr (!kIsPortable) {
      if (((size == Sizes && (body(std::integral_constant<int64_t, Sizes>(), part), true)) || ...)) return;
    }
    body(std::integral_constant<int64_t, 0>(), part);
  };
  const int64_t pieces = rows.depth / piece;
  Rows whole = rows;
  whole.depth = pieces * piece;
  if (whole.depth > 0) with_size(piece, whole);
  Rows rest = rows;
  rest.depth -= whole.depth;
  if (rest.depth == 0) return;
  if (rest.floats != nullptr) rest.floats += whole.depth;
  rest.out.data += whole.depth * sizeof(T);
  rest.first_piece = pieces;
  with_size(rest.depth, rest);
}

// In place, and so from the end.
void widen_row(std::byte* row, int64_t size) {
  constexpr int64_t kBytes = 4 * kLanes;
  for (int64_t at = round_up(size, kBytes) - kBytes; at >= 0; at -= kBytes) {
    const Ints bytes = load_words(row + at);
    const Ints evens = hn::BitCast(kIntTag, even_bytes<int16_t>(bytes));
    const Ints odds = hn::BitCast(kIntTag, odd_bytes<int16_t>(bytes));
    hn::StoreInterleaved2(evens, odds, kIntTag, reinterpret_cast<int32_t*>(row + 2 * at));
  }
}

void complete_rows(const QuantizedWeights& weights, int64_t count, const IntegerRows& out) {
  fill_last_step(weights, count, out);
  if (weights.format->zero == 0) return;
  for_each_size<int8_t, 32, 64, 128, 256>({nullptr, 0, count, weights.depth, out}, weights.span(),
                                          [&](auto size, const Rows& part) { write_offsets<size>(weights, part); });
  if (!RL_WASM || !weights.widens_rows()) return;
  for (int64_t row = 0; row < count; ++row) widen_row(out.from_row(row).data, weights.steps() * weights.step_depth());
}

void quantize_rows(const QuantizedWeights& weights, const float* x, int64_t stride, int64_t count,
                   const IntegerRows& out) {
  const Rows rows{x, stride, count, weights.depth, out};
  if (weights.format->activation_bytes == 2) {
    for_each_size<int16_t, 128>(rows, weights.group,
                                [&](auto size, const Rows& part) { quantize_to<int16_t, size>(weights, part); });
  } else {
    for_each_size<int8_t, 32, 64, 128, 256>(
        rows, weights.group, [&](auto size, const Rows& part) { quantize_to<int8_t, size>(weights, part); });
  }
  complete_rows(weights, count, out);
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
  for (int64_t group = 0; group < weights.groups(); ++group) {
    std::fill_n(out.scales + group * out.scale_stride, rows, 1 / headroom(*weights.format));
  }
  complete_rows(weights, rows, out);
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
