#include "runtime/compute/vecmath/halves.h"

#include <cmath>

#define HWY_TARGET_INCLUDE "runtime/compute/vecmath/halves.cpp"
#include "runtime/compute/simd/foreach_target.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

constexpr hn::Rebind<uint16_t, Floats> kBitsTag;
constexpr hn::Rebind<hwy::float16_t, Floats> kHalfTag;

void widen(const uint16_t* x, float* out, int64_t n) {
  for_each_vector(n, [=](auto place) RL_SIMD {
    const auto bits = hn::LoadN(kBitsTag, x + place.offset, static_cast<size_t>(n - place.offset));
    const Vector y = hn::PromoteTo(kFloatTag, hn::BitCast(kHalfTag, bits));
    // Where Highway lacks the instruction, it takes infinity and NaN for numbers from 65536 up.
    place.write(hn::IfThenElse(hn::Ge(hn::Abs(y), splat(65536)), hn::Or(y, splat(INFINITY)), y), out);
  });
}

void narrow(const float* x, uint16_t* out, int64_t n) {
  for_each_vector(n, [=](auto place) RL_SIMD {
    const auto bits = hn::BitCast(kBitsTag, hn::DemoteTo(kHalfTag, place.read(x)));
    hn::StoreN(bits, kBitsTag, out + place.offset, static_cast<size_t>(n - place.offset));
  });
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void widen_halves(const uint16_t* x, float* out, int64_t n) { RL_DISPATCH(widen)(x, out, n); }
void narrow_to_halves(const float* x, uint16_t* out, int64_t n) { RL_DISPATCH(narrow)(x, out, n); }

}  // namespace rushlight::compute
#endif
