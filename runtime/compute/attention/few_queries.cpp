#include "runtime/compute/attention/few_queries.h"

#include "runtime/compute/attention/masks.h"
#include "runtime/compute/gemm/gemm.h"
#include "runtime/compute/vecmath/rows.h"

#define HWY_TARGET_INCLUDE "runtime/compute/attention/few_queries.cpp"
#include "runtime/compute/simd/foreach_target.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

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

void attend_one(const Attention& a, const Block& block, Rows keys, Rows values, float* scratch) {
  float* scores = scratch;
  float* mask = scores + round_up(a.keys, kUnit);
  float* query = mask + round_up(a.keys, kUnit);
  const int64_t seen = a.causal ? HWY_MIN(a.keys, block.queries.end) : a.keys;
  copy_matrix({block.first_row_of(a.query), 0, a.query.column_stride}, 1, a.key_size, query, 0);
  dot_rows(query, keys.data, keys.stride, seen, a.key_size, scores);
  if (has_mask(a)) copy_mask(a, block, {0, seen}, mask, 0);
  const float top = mask_scores(scores, seen, a.scale, has_mask(a) ? mask : nullptr, a.fills);
  const float total = exponentiate_scores(scores, seen, top);
  std::fill(scores + seen, scores + a.keys, 0.0F);
  float* out = block.first_row_of(a.out);
  mix_rows(scores, values.data, values.stride, a.keys, a.value_size, out);
  binary_row(Binary::Mul, out, total == 0 ? share_of_nothing(a) : 1 / total, out, a.value_size);
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

int64_t few_queries_scratch(const Attention& a) { return 2 * round_up(a.keys, kUnit) + a.key_size; }

void attend_one_by_one(const Attention& attention, const Block& block, Rows keys, Rows values, float* scratch) {
  for (int64_t query = block.queries.begin; query < block.queries.end; ++query) {
    RL_DISPATCH(attend_one)(attention, {block.batch, block.head, {query, query + 1}}, keys, values, scratch);
  }
}

}  // namespace rushlight::compute
#endif
