#include "runtime/compute/attention/scores.h"

#define HWY_TARGET_INCLUDE "runtime/compute/attention/scores.cpp"
#include "runtime/compute/simd/foreach_target.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

void additive_mask(const uint8_t* allowed, int64_t stride, int64_t n, float* out) {
  const hn::Rebind<uint8_t, Floats> byte_tag;
  int64_t i = 0;
  for (; stride == 1 && i + kLanes <= n; i += kLanes) {
    const auto hidden = hn::Eq(hn::PromoteTo(kIntTag, hn::LoadU(byte_tag, allowed + i)), hn::Zero(kIntTag));
    store(hn::IfThenElseZero(hn::RebindMask(kFloatTag, hidden), splat(-kInfinity)), out + i);
  }
  for (; i < n; ++i) out[i] = allowed[i * stride] != 0 ? 0 : -kInfinity;
}

// Fills the last vector up with -inf. NaN does not count towards the largest, but survives in its own place.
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

float exponentiate_scores(float* scores, int64_t n, float top) {
  const Vector shift = splat(top == -kInfinity ? 0 : top);
  Vector sums = splat(0);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector weight = exp2_of_negative(hn::Mul(hn::Sub(load(scores + i), shift), splat(kLog2E)));
    store(weight, scores + i);
    sums = hn::Add(sums, weight);
  }
  const float sum = hn::ReduceSum(kFloatTag, sums);
  return sum == 0 ? 0 : 1 / sum;
}

void scale_rows(float* x, int64_t stride, int64_t rows, int64_t n, const float* factors) {
  for (int64_t row = 0; row < rows; ++row, x += stride) {
    const Vector factor = splat(factors[row]);
    for_each_vector(n, [=](auto place) RL_SIMD { place.write(hn::Mul(place.read(x), factor), x); });
  }
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void additive_mask(const uint8_t* allowed, int64_t stride, int64_t n, float* out) {
  RL_DISPATCH(additive_mask)(allowed, stride, n, out);
}
float mask_scores(float* scores, int64_t n, float scale, const float* mask, bool fills) {
  return RL_DISPATCH(mask_scores)(scores, n, scale, mask, fills);
}
float exponentiate_scores(float* scores, int64_t n, float top) {
  return RL_DISPATCH(exponentiate_scores)(scores, n, top);
}
void scale_rows(float* x, int64_t stride, int64_t rows, int64_t n, const float* factors) {
  RL_DISPATCH(scale_rows)(x, stride, rows, n, factors);
}

}  // namespace rushlight::compute
#endif
