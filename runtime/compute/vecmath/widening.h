// Widens a vector of 16-bit floats. Included once for each target.
#if defined(RUSHLIGHT_COMPUTE_WIDENING_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_COMPUTE_WIDENING_H
#undef RUSHLIGHT_COMPUTE_WIDENING_H
#else
#define RUSHLIGHT_COMPUTE_WIDENING_H
#endif

#include <cmath>
#include <type_traits>

#include "runtime/compute/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {

template <class Narrow>
HWY_INLINE Vector widened(Narrow x) {
  const Vector y = hn::PromoteTo(kFloatTag, x);
  if constexpr (std::is_same_v<hn::TFromV<Narrow>, hwy::bfloat16_t> || (RL_X86 && HWY_TARGET <= HWY_AVX2)) return y;
  // AVX2 brought the instruction for float16. Without it Highway takes infinity and NaN for numbers from 65536 up.
  return hn::IfThenElse(hn::Ge(hn::Abs(y), splat(65536)), hn::Or(y, splat(INFINITY)), y);
}

}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
