#include "runtime/compute/attention/pages.h"

#include <algorithm>
#include <cmath>

#define HWY_TARGET_INCLUDE "runtime/compute/attention/pages.cpp"
#include "runtime/compute/simd/foreach_target.h"
// This must follow foreach_target.h.
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

bool is_finite(const float* row, int64_t n) {
  Vector poison = splat(0);
  for_each_vector(n, [&](auto place) RL_SIMD { poison = hn::Add(poison, hn::Sub(place.read(row), place.read(row))); });
  return hn::ReduceSum(kFloatTag, poison) == 0;
}

// Returns the scale, which is NaN if the row is not finite.
float round_to_int16(const float* row, int64_t n, int16_t* out, int64_t stride) {
  constexpr float kLargest = 32767;
  constexpr float kLeastScale = 0x1p-100F;  // Its inverse is finite.
  if (!is_finite(row, n)) return kNan;
  Vector top = splat(0);
  for_each_vector(n, [&](auto place) RL_SIMD { top = hn::Max(top, hn::Abs(place.read(row))); });
  const float scale = std::max(hn::ReduceMax(kFloatTag, top) / kLargest, kLeastScale);
  const Vector inverse = splat(1 / scale);
  for_each_vector(n, [&](auto place) RL_SIMD {
    const hn::Rebind<int16_t, Floats> tag;
    const auto rounded = hn::DemoteTo(tag, hn::NearestInt(hn::Mul(place.read(row), inverse)));
    const int64_t count = HWY_MIN(kLanes, n - place.offset);
    if (stride == 1 && count == kLanes) return hn::StoreU(rounded, tag, out + place.offset);
    HWY_ALIGN int16_t numbers[kLanes];
    hn::Store(rounded, tag, numbers);
    for (int64_t i = 0; i < count; ++i) out[(place.offset + i) * stride] = numbers[i];
  });
  return scale;
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void PageFormat::write(const float* key, const float* value, int64_t slot, std::byte* page) const {
  std::byte* const key_place = page + slot * item_bytes();
  std::byte* const value_place = page + values_offset() + slot * value_size * item_bytes();
  if (!is_narrow) {
    for (int64_t i = 0; i < key_size; ++i) reinterpret_cast<float*>(key_place)[i * kPageTokens] = key[i];
    std::copy_n(value, value_size, reinterpret_cast<float*>(value_place));
    if (RL_DISPATCH(is_finite)(value, value_size)) return;
    // Even with a weight of 0 it would spoil earlier tokens, which other sequences may share. A key spoils only those
    // that see it.
    std::fill_n(reinterpret_cast<float*>(value_place), value_size, 0.0F);
    *reinterpret_cast<float*>(key_place) = NAN;
    return;
  }
  const auto round = RL_DISPATCH(round_to_int16);
  auto* const scales = reinterpret_cast<float*>(page + scales_offset());
  scales[slot] = round(key, key_size, reinterpret_cast<int16_t*>(key_place), kPageTokens);
  scales[kPageTokens + slot] = round(value, value_size, reinterpret_cast<int16_t*>(value_place), 1);
}

}  // namespace rushlight::compute
#endif
