#include "runtime/training/updates.h"

#include <cmath>

#define HWY_TARGET_INCLUDE "runtime/training/updates.cpp"
#include "runtime/compute/simd/foreach_target.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

void sgd(SgdUpdate update, const float* gradient, float* weight, float* velocity, int64_t n) {
  for_each_vector(n, [&](auto at) RL_SIMD {
    const Vector old = at.read(weight);
    Vector step = hn::Mul(at.read(gradient), splat(update.gradient_scale));
    // Without the test, a weight of minus infinity, which forbids a choice, would become NaN.
    if (update.weight_decay != 0) step = hn::MulAdd(old, splat(update.weight_decay), step);
    if (velocity != nullptr) {
      const Vector momentum = splat(update.momentum);
      const Vector speed = hn::MulAdd(step, splat(update.gradient_share), hn::Mul(at.read(velocity), momentum));
      at.write(speed, velocity);
      step = update.nesterov ? hn::MulAdd(speed, momentum, step) : speed;
    }
    at.write(hn::NegMulAdd(step, splat(update.lr), old), weight);
  });
}

void adam(AdamUpdate update, const float* gradient, float* weight, float* mean, float* square, float* peak, int64_t n) {
  for_each_vector(n, [&](auto at) RL_SIMD {
    const Vector slope = hn::Mul(at.read(gradient), splat(update.gradient_scale));
    const Vector first = hn::MulAdd(hn::Sub(slope, at.read(mean)), splat(update.gradient_share), at.read(mean));
    Vector second =
        hn::MulAdd(hn::Mul(slope, splat(update.square_share)), slope, hn::Mul(at.read(square), splat(update.beta2)));
    at.write(first, mean);
    at.write(second, square);
    if (peak != nullptr) {
      second = hn::Max(second, at.read(peak));
      at.write(second, peak);
    }
    const Vector divisor = hn::MulAdd(hn::Sqrt(second), splat(update.root_correction), splat(update.eps));
    const Vector decayed = hn::Mul(at.read(weight), splat(update.weight_scale));
    at.write(hn::NegMulAdd(hn::Div(first, divisor), splat(update.step_size), decayed), weight);
  });
}

float squares(const float* x, int64_t n) {
  Vector sum = splat(0);
  for_each_vector(n, [&](auto at) RL_SIMD { sum = hn::MulAdd(at.read(x), at.read(x), sum); });
  return hn::ReduceSum(kFloatTag, sum);
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void update_row(const SgdUpdate& update, const float* gradient, float* weight, float* velocity, int64_t n) {
  RL_DISPATCH(sgd)(update, gradient, weight, velocity, n);
}

void update_row(const AdamUpdate& update, const float* gradient, float* weight, float* mean, float* square, float* peak,
                int64_t n) {
  RL_DISPATCH(adam)(update, gradient, weight, mean, square, peak, n);
}

double sum_of_squares(const float* x, int64_t n) {
  double sum = RL_DISPATCH(squares)(x, n);
  if (!std::isinf(sum)) return sum;
  // The squares may have overflowed in float32.
  sum = 0;
  for (int64_t i = 0; i < n; ++i) sum += double{x[i]} * x[i];
  return sum;
}

}  // namespace rushlight::compute
#endif
