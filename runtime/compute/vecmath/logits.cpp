#include "runtime/compute/vecmath/logits.h"

#include <cmath>

#define HWY_TARGET_INCLUDE "runtime/compute/vecmath/logits.cpp"
#include "runtime/compute/simd/foreach_target.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

void mask_logits(const uint32_t* allowed, float* x, int64_t n) {
  static_assert(32 % kLanes == 0);
  const hn::RebindToUnsigned<Floats> tag;
  const auto lane_bits = hn::Shl(hn::Set(tag, 1), hn::Iota(tag, 0));
  for_each_vector(n, [&](auto place) RL_SIMD {
    const auto bits = hn::Set(tag, allowed[place.offset / 32] >> place.offset % 32);
    const auto is_allowed = hn::RebindMask(kFloatTag, hn::TestBit(bits, lane_bits));
    place.write(hn::IfThenElse(is_allowed, place.read(x), splat(-INFINITY)), x);
  });
}

int64_t find_at_least(const float* x, int64_t start, int64_t n, float least) {
  while (start + kLanes <= n && hn::AllTrue(kFloatTag, hn::Lt(load(x + start), splat(least)))) start += kLanes;
  while (start < n && x[start] < least) ++start;
  return start;
}

void weigh_logits(float* x, int64_t n, float largest, float scale, float least) {
  const Vector lowest = splat(-80);  // Denormal numbers are slow.
  for_each_vector(n, [&](auto place) RL_SIMD {
    const Vector logit = place.read(x);
    const Vector power = hn::Mul(hn::Sub(logit, splat(largest)), splat(scale));
    const Vector weight = exp2_of_small(hn::Mul(hn::Max(power, lowest), splat(kLog2E)));
    place.write(hn::IfThenElseZero(hn::And(hn::Ge(logit, splat(least)), hn::Gt(power, lowest)), weight), x);
  });
}

double sum_at_least(const float* x, int64_t n, float least) {
  constexpr int64_t kBlock = 32 * kLanes;  // Short, so that float32 rounds little.
  double total = 0;
  for (int64_t start = 0; start < n; start += kBlock) {
    Vector sum = splat(0);
    for_each_vector(HWY_MIN(kBlock, n - start), [&](auto place) RL_SIMD {
      const Vector v = place.read(x + start);
      sum = hn::Add(sum, hn::IfThenElseZero(hn::Ge(v, splat(least)), v));
    });
    total += hn::ReduceSum(kFloatTag, sum);
  }
  return total;
}

void zero_below(float* x, int64_t n, float least) {
  for_each_vector(n, [&](auto place) RL_SIMD {
    const Vector v = place.read(x);
    place.write(hn::IfThenElseZero(hn::Ge(v, splat(least)), v), x);
  });
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void mask_logits(const uint32_t* allowed, float* x, int64_t n) { RL_DISPATCH(mask_logits)(allowed, x, n); }

int64_t find_at_least(const float* x, int64_t start, int64_t n, float least) {
  return RL_DISPATCH(find_at_least)(x, start, n, least);
}

void weigh_logits(float* x, int64_t n, float largest, float scale, float least) {
  RL_DISPATCH(weigh_logits)(x, n, largest, scale, least);
}

double sum_at_least(const float* x, int64_t n, float least) { return RL_DISPATCH(sum_at_least)(x, n, least); }

void zero_below(float* x, int64_t n, float least) { RL_DISPATCH(zero_below)(x, n, least); }

}  // namespace rushlight::compute
#endif
