#include "runtime/compute/vecmath/halves.h"

#define HWY_TARGET_INCLUDE "runtime/compute/vecmath/halves.cpp"
#include "runtime/compute/simd/foreach_target.h"
#include "runtime/compute/vecmath/widening.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

constexpr hn::Rebind<uint16_t, Floats> kBitsTag;
constexpr hn::Rebind<hwy::float16_t, Floats> kHalfTag;
constexpr hn::Repartition<uint16_t, Floats> kPairTag;

void widen(const uint16_t* x, float* out, int64_t n) {
  const auto of_bits = [](auto bits) RL_SIMD { return widened(hn::BitCast(kHalfTag, bits)); };
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes <= n; i += kLanes) store(of_bits(hn::LoadU(kBitsTag, x + i)), out + i);
  const auto rest = static_cast<size_t>(n - i);
  if (rest > 0) hn::StoreN(of_bits(hn::LoadN(kBitsTag, x + i, rest)), kFloatTag, out + i, rest);
}

void narrow(const float* x, uint16_t* out, int64_t n) {
  const auto narrowed = [](Vector y) RL_SIMD { return hn::BitCast(kBitsTag, hn::DemoteTo(kHalfTag, y)); };
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes <= n; i += kLanes) hn::StoreU(narrowed(load(x + i)), kBitsTag, out + i);
  const auto rest = static_cast<size_t>(n - i);
  if (rest > 0) hn::StoreN(narrowed(hn::LoadN(kFloatTag, x + i, rest)), kBitsTag, out + i, rest);
}

// The upper half of each lane is the result.
HWY_INLINE auto rounded_to_bfloat16(Vector x) {
  const auto bits = hn::BitCast(kIntTag, x);
  const auto half = hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(kIntTag, 1)), hn::Set(kIntTag, 0x7fff));
  const auto is_nan = hn::RebindMask(kIntTag, hn::IsNaN(x));
  return hn::BitCast(kPairTag, hn::IfThenElse(is_nan, hn::Set(kIntTag, 0x7fc00000), hn::Add(bits, half)));
}

void narrow_to_bfloat16(const float* x, uint16_t* out, int64_t n) {
  int64_t i = 0;
  for (; i + 2 * kLanes <= n; i += 2 * kLanes) {
    const auto low = rounded_to_bfloat16(load_once(x + i));
    hn::StoreU(hn::ConcatOdd(kPairTag, rounded_to_bfloat16(load_once(x + i + kLanes)), low), kPairTag, out + i);
  }
  for (; i < n; i += kLanes) {
    const auto count = static_cast<size_t>(HWY_MIN(n - i, kLanes));
    const auto rounded = rounded_to_bfloat16(hn::LoadN(kFloatTag, x + i, count));
    hn::StoreN(hn::ConcatOdd(kPairTag, rounded, rounded), kPairTag, out + i, count);
  }
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void widen_halves(const uint16_t* x, float* out, int64_t n) { RL_DISPATCH(widen)(x, out, n); }
void narrow_to_halves(const float* x, uint16_t* out, int64_t n) { RL_DISPATCH(narrow)(x, out, n); }
void narrow_to_bfloat16(const float* x, uint16_t* out, int64_t n) { RL_DISPATCH(narrow_to_bfloat16)(x, out, n); }

}  // namespace rushlight::compute
#endif
