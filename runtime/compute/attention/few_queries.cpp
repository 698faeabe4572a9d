#include "runtime/compute/attention/few_queries.h"

#include <cstring>

#include "runtime/compute/attention/masks.h"
#include "runtime/compute/gemm/gemm.h"
#include "runtime/compute/vecmath/rows.h"

#define HWY_TARGET_INCLUDE "runtime/compute/attention/few_queries.cpp"
#include "runtime/compute/simd/foreach_target.h"
// These must follow foreach_target.h.
#include "runtime/compute/attention/tile.h"
#include "runtime/compute/vecmath/reduce_each.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// An odd number of cache lines, so that the queries' rows do not compete for one set of the cache.
int64_t row_of_scores(const Attention& a) { return round_up(a.keys, kUnit) | kUnit; }

int64_t few_queries_scratch(const Attention& a) {
  return (kQueriesTogether + 1) * row_of_scores(a) + kQueriesTogether * HWY_MAX(a.key_size, a.value_size);
}

// Returns the largest score, and fills the last vector up with -inf. NaN does not count towards the largest, but
// survives in its own place.
float mask_scores(float* scores, int64_t n, float scale, const float* mask, bool fills) {
  Vector top = splat(-kInfinity);
  Vector other_top = top;  // Two take turns, to hide the latency.
  for_each_vector(n, [&](auto place) RL_SIMD {
    Vector x = hn::Mul(load(scores + place.offset), splat(scale));
    if (mask != nullptr) {
      const Vector entry = place.read(mask);
      x = fills ? hn::IfThenElse(hn::Eq(entry, splat(0)), x, entry) : hn::Add(x, entry);
    }
    x = place.pad(x, -kInfinity);
    store(x, scores + place.offset);
    const Vector larger = at_least(other_top, x);
    other_top = top;
    top = larger;
  });
  return hn::ReduceMax(kFloatTag, at_least(top, other_top));
}

// Replaces each score with exp(score - top), and returns their sum.
float exponentiate_scores(float* scores, int64_t n, float top) {
  const Vector shift = splat(top == -kInfinity ? 0 : top);
  Vector sums = splat(0);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector weight = exp2_of_negative(hn::Mul(hn::Sub(load(scores + i), shift), splat(kLog2E)));
    store(weight, scores + i);
    sums = hn::Add(sums, weight);
  }
  return hn::ReduceSum(kFloatTag, sums);
}

// A tile has a sum for each of that many keys and each query, and they share their reduction.
constexpr int kTileKeys = kLanes / kQueriesTogether;

// Each query gets a row of scores, whose end may be overrun up to a whole tile.
void score_together(const float* queries, int64_t size, Rows keys, int64_t count, float* scores, int64_t stride) {
  for (int64_t first = 0; first < count; first += kTileKeys) {
    const float* rows[kTileKeys];
    RL_UNROLL for (int k = 0; k < kTileKeys; ++k) rows[k] = keys.data + HWY_MIN(first + k, count - 1) * keys.stride;
    const int64_t ahead = first + kTileKeys + kRowsAhead <= count ? kRowsAhead * keys.stride : 0;
    Vector sums[kLanes];
    RL_UNROLL for (Vector& sum : sums) sum = splat(0);
    for_each_vector(size, [&](auto place) RL_SIMD {
      Vector factors[kQueriesTogether];
      RL_UNROLL for (int q = 0; q < kQueriesTogether; ++q) factors[q] = place.read(queries + q * size);
      RL_UNROLL for (int k = 0; k < kTileKeys; ++k) {
        __builtin_prefetch(rows[k] + ahead + place.offset);
        const Vector key = place.read(rows[k]);
        RL_UNROLL for (int q = 0; q < kQueriesTogether; ++q) {
          sums[q * kTileKeys + k] = hn::MulAdd(factors[q], key, sums[q * kTileKeys + k]);
        }
      }
    });
    HWY_ALIGN float found[kQueriesTogether][kTileKeys];
    store(reduce_each(sums, [](Vector a, Vector b) RL_SIMD { return hn::Add(a, b); }), found[0]);
    RL_UNROLL for (int q = 0; q < kQueriesTogether; ++q)
        std::memcpy(scores + q * stride + first, found[q], sizeof(found[q]));
  }
}

// Adds a chunk of the values, in that many vectors of columns, to each query's row of `sums`.
template <int Vectors, class Place>
HWY_INLINE void mix_tile(Rows weights, Rows values, Range chunk, int64_t count, Place place, float* sums,
                         int64_t size) {
  Vector totals[kQueriesTogether][Vectors];
  RL_UNROLL for (auto& row : totals) { RL_UNROLL for (Vector& total : row) total = splat(0); }
  for (int64_t key = chunk.begin; key < chunk.end; ++key) {
    const float* value = values.data + key * values.stride;
    const float* coming = values.data + HWY_MIN(key + kRowsAhead, count - 1) * values.stride + place.offset;
    Vector parts[Vectors];
    RL_UNROLL for (int v = 0; v < Vectors; ++v) {
      if (v * kLanes % kUnit == 0) __builtin_prefetch(coming + v * kLanes);
      parts[v] = place.read(value + v * kLanes);
    }
    RL_UNROLL for (int q = 0; q < kQueriesTogether; ++q) {
      const Vector weight = splat(weights.data[q * weights.stride + key]);
      RL_UNROLL for (int v = 0; v < Vectors; ++v) totals[q][v] = hn::MulAdd(weight, parts[v], totals[q][v]);
    }
  }
  RL_UNROLL for (int q = 0; q < kQueriesTogether; ++q) {
    RL_UNROLL for (int v = 0; v < Vectors; ++v) {
      float* row = sums + q * size + v * kLanes;
      place.write(hn::Add(place.read(row), totals[q][v]), row);
    }
  }
}

void mix_together(Rows weights, Rows values, int64_t count, int64_t size, float* sums) {
  constexpr int64_t kValuesInL1 = 32;
  constexpr int kVectors = 2;
  std::fill_n(sums, kQueriesTogether * size, 0.0F);
  for (int64_t first = 0; first < count; first += kValuesInL1) {
    const Range chunk{first, HWY_MIN(first + kValuesInL1, count)};
    int64_t column = 0;
    for (; column + kVectors * kLanes <= size; column += kVectors * kLanes) {
      mix_tile<kVectors>(weights, values, chunk, count, Whole{column}, sums, size);
    }
    for (; column < size; column += kLanes) {
      const Partial place{column, static_cast<size_t>(HWY_MIN(kLanes, size - column))};
      mix_tile<1>(weights, values, chunk, count, place, sums, size);
    }
  }
}

// The block has one query, or up to kQueriesTogether.
void attend_group(const Attention& a, const Block& block, Rows keys, Rows values, float* scratch) {
  const int64_t count = block.queries.size();
  const int64_t stride = row_of_scores(a);
  float* scores = scratch;
  float* mask = scores + kQueriesTogether * stride;
  float* rows = mask + stride;  // The queries, and later their sums.
  const auto seen_by = [&](int64_t i) { return a.causal ? HWY_MIN(a.keys, block.queries.begin + i + 1) : a.keys; };
  copy_matrix({block.first_row_of(a.query), a.query.row_stride, a.query.column_stride}, count, a.key_size, rows,
              a.key_size);
  if (count == 1) {
    dot_rows(rows, keys.data, keys.stride, seen_by(0), a.key_size, scores);
  } else {
    std::fill(rows + count * a.key_size, rows + kQueriesTogether * a.key_size, 0.0F);
    std::fill(scores + count * stride, mask, 0.0F);
    score_together(rows, a.key_size, keys, seen_by(count - 1), scores, stride);
  }
  float shares[kQueriesTogether];
  for (int64_t i = 0; i < count; ++i) {
    float* own = scores + i * stride;
    const int64_t seen = seen_by(i);
    if (has_mask(a))
      copy_mask(a, {block.batch, block.head, Range{i, i + 1}.shifted(block.queries.begin)}, {0, seen}, mask, 0);
    const float top = mask_scores(own, seen, a.scale, has_mask(a) ? mask : nullptr, a.fills);
    const float total = exponentiate_scores(own, seen, top);
    std::fill(own + seen, own + a.keys, 0.0F);
    shares[i] = total == 0 ? share_of_nothing(a) : 1 / total;
  }
  if (count == 1) {
    mix_rows(scores, values.data, values.stride, a.keys, a.value_size, rows);
  } else {
    mix_together({scores, stride}, values, a.keys, a.value_size, rows);
  }
  for (int64_t i = 0; i < count; ++i) {
    float* out = block.first_row_of(a.out) + i * a.out.row_stride;
    binary_row(Binary::Mul, rows + i * a.value_size, shares[i], out, a.value_size);
  }
}

void attend_few_queries(const Attention& a, const Block& block, Rows keys, Rows values, float* scratch) {
  // Fewer cost as much as a full group. With narrow vectors that is nearly as much as four alone.
  constexpr int64_t kFewestTogether = kLanes > 4 ? 2 : kQueriesTogether;
  for (int64_t first = block.queries.begin; first < block.queries.end;) {
    const int64_t left = block.queries.end - first;
    const int64_t count = left < kFewestTogether ? 1 : HWY_MIN(left, kQueriesTogether);
    attend_group(a, {block.batch, block.head, {first, first + count}}, keys, values, scratch);
    first += count;
  }
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

int64_t few_queries_scratch(const Attention& attention) { return RL_DISPATCH(few_queries_scratch)(attention); }

void attend_few_queries(const Attention& attention, const Block& block, Rows keys, Rows values, float* scratch) {
  RL_DISPATCH(attend_few_queries)(attention, block, keys, values, scratch);
}

}  // namespace rushlight::compute
#endif
