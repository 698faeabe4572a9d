#include "runtime/compute/vecmath/folds.h"

#include <cmath>
#include <type_traits>

#define RL_NEEDS_IEEE_754
#define HWY_TARGET_INCLUDE "runtime/compute/vecmath/folds.cpp"
#include "runtime/compute/simd/foreach_target.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// `neutral` leaves any number as it is. Several accumulators hide the latency of each step.
template <class T, class Element, class Step>
HWY_INLINE T fold(const Element* x, int64_t n, Element neutral, const Step& step) {
  constexpr int kAccumulators = 8;
  const hn::ScalableTag<T> tag;
  const hn::Rebind<Element, decltype(tag)> given;
  constexpr int64_t kCount = hn::MaxLanes(tag);
  const auto widened = [&](auto elements) RL_SIMD {
    if constexpr (std::is_same_v<T, Element>) {
      return elements;
    } else {
      return hn::PromoteTo(tag, elements);
    }
  };
  hn::Vec<decltype(tag)> totals[kAccumulators];
  RL_UNROLL for (auto& total : totals) total = hn::Set(tag, neutral);
  int64_t i = 0;
  for (; i + kAccumulators * kCount <= n; i += kAccumulators * kCount) {
    RL_UNROLL for (int k = 0; k < kAccumulators; ++k) {
      totals[k] = step(totals[k], widened(hn::LoadU(given, x + i + k * kCount)));
    }
  }
  for (; i < n; i += kCount) {
    totals[0] = step(totals[0], widened(hn::LoadNOr(hn::Set(given, neutral), given, x + i, n - i)));
  }
  RL_UNROLL for (int count = kAccumulators / 2; count > 0; count /= 2) {
    RL_UNROLL for (int k = 0; k < count; ++k) totals[k] = step(totals[k], totals[k + count]);
  }
  auto total = totals[0];
  RL_UNROLL for (int64_t count = kCount; count > 1; count /= 2) {
    total = step(hn::ConcatEven(tag, total, total), hn::ConcatOdd(tag, total, total));
  }
  return hn::GetLane(total);
}

template <class T>
T sum(const T* x, int64_t n) {
  return fold<T>(x, n, T(0), [](auto a, auto b) RL_SIMD { return hn::Add(a, b); });
}

template <class Element>
double product(const Element* x, int64_t n) {
  return fold<double>(x, n, Element(1), [](auto a, auto b) RL_SIMD { return hn::Mul(a, b); });
}

template <bool Largest, class T>
T extreme(const T* x, int64_t n) {
  const T worst = Largest ? hwy::NegativeInfOrLowestValue<T>() : hwy::PositiveInfOrHighestValue<T>();
  return fold<T>(x, n, worst, [](auto best, auto y) RL_SIMD {
    if constexpr (std::is_same_v<T, double>) {
      return hn::IfThenElse(hn::Or(Largest ? hn::Gt(y, best) : hn::Lt(y, best), hn::IsNaN(y)), y, best);
    } else {
      return Largest ? hn::Max(best, y) : hn::Min(best, y);
    }
  });
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

double sum_row(const double* x, int64_t n) { return RL_DISPATCH(sum<double>)(x, n); }
int64_t sum_row(const int64_t* x, int64_t n) { return RL_DISPATCH(sum<int64_t>)(x, n); }
double product_row(const float* x, int64_t n) { return RL_DISPATCH(product<float>)(x, n); }
double product_row(const double* x, int64_t n) { return RL_DISPATCH(product<double>)(x, n); }
double max_row(const double* x, int64_t n) { return RL_DISPATCH(extreme<true, double>)(x, n); }
double min_row(const double* x, int64_t n) { return RL_DISPATCH(extreme<false, double>)(x, n); }
int64_t max_row(const int64_t* x, int64_t n) { return RL_DISPATCH(extreme<true, int64_t>)(x, n); }
int64_t min_row(const int64_t* x, int64_t n) { return RL_DISPATCH(extreme<false, int64_t>)(x, n); }

}  // namespace rushlight::compute
#endif
