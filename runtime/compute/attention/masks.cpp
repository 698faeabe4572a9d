#include "runtime/compute/attention/masks.h"

#include "runtime/compute/gemm/gemm.h"

#define HWY_TARGET_INCLUDE "runtime/compute/attention/masks.cpp"
#include "runtime/compute/simd/foreach_target.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToUnsigned<Floats> kBitsTag;

HWY_INLINE Vector entries_of(const float* added) { return load(added); }

HWY_INLINE Vector entries_of(const uint8_t* allowed) {
  const auto flags = hn::PromoteTo(kIntTag, hn::LoadU(hn::Rebind<uint8_t, Floats>(), allowed));
  return hn::IfThenElseZero(hn::RebindMask(kFloatTag, hn::Eq(flags, hn::Zero(kIntTag))), splat(-kInfinity));
}

// The least and the largest bits in each of a vector's worth of columns, of which `columns` exist. As unsigned numbers,
// the floats that hide lie in one range, and NaN outside it.
template <class T>
HWY_INLINE void find_extremes(const T* mask, int64_t stride, int64_t rows, int64_t columns, T* least, T* largest) {
  const hn::ScalableTag<T> tag;
  const hn::RebindToUnsigned<decltype(tag)> bits_tag;
  const auto down_the_rows = [&](const auto& read) RL_SIMD {
    auto low = hn::BitCast(bits_tag, read(mask));
    auto high = low;
    for (int64_t row = 1; row < rows; ++row) {
      const auto bits = hn::BitCast(bits_tag, read(mask + row * stride));
      low = hn::Min(low, bits);
      high = hn::Max(high, bits);
    }
    hn::StoreU(hn::BitCast(tag, low), tag, least);
    hn::StoreU(hn::BitCast(tag, high), tag, largest);
  };
  if (columns >= static_cast<int64_t>(hn::Lanes(tag))) {
    down_the_rows([=](const T* from) RL_SIMD { return hn::LoadU(tag, from); });
  } else {
    down_the_rows([=](const T* from) RL_SIMD { return hn::LoadN(tag, from, columns); });
  }
}

template <class T>
MaskSummary summarize(const Heads<const T>& mask, const Block& block, int64_t keys, float* entries) {
  constexpr int64_t kColumns = hn::MaxLanes(hn::ScalableTag<T>());
  const int64_t rows = mask.row_stride == 0 ? 1 : block.queries.size();
  MaskSummary summary;
  Vector weakest = splat(-kInfinity);
  for (int64_t first = 0; first < keys; first += kColumns) {
    T least[kColumns];
    T largest[kColumns];
    find_extremes(block.first_row_of(mask) + first, mask.row_stride, rows, keys - first, least, largest);
    for (int64_t i = 0; i < kColumns && first + i < keys; i += kLanes) {
      const Vector one = entries_of(least + i);
      const Vector other = entries_of(largest + i);
      const auto exists = hn::FirstN(kFloatTag, keys - first - i);
      const auto is_hidden =
          hn::And(exists, hn::And(hn::Le(one, splat(kHidingEntry)), hn::Le(other, splat(kHidingEntry))));
      // Between 0 and -0 lie the bits of all positive numbers, so equal values are not enough.
      const auto is_shared =
          hn::RebindMask(kFloatTag, hn::Eq(hn::BitCast(kBitsTag, one), hn::BitCast(kBitsTag, other)));
      const Vector entry = hn::IfThenElse(hn::Or(is_hidden, is_shared), one, splat(kNan));
      store(entry, entries + first + i);
      weakest = hn::IfThenElse(is_hidden, hn::Max(weakest, entry), weakest);
      summary.hides_keys |= !hn::AllFalse(kFloatTag, is_hidden);
      summary.varies |= !hn::AllFalse(kFloatTag, hn::And(exists, hn::IsNaN(entry)));
    }
  }
  summary.weakest_hiding = hn::ReduceMax(kFloatTag, weakest);
  return summary;
}

// For a mask whose keys are not next to each other. It does not look for hidden keys among differing queries.
MaskSummary summarize_strided(const Attention& a, const Block& block, int64_t keys, float* entries) {
  const int64_t row_stride = a.added.data != nullptr ? a.added.row_stride : a.allowed.row_stride;
  if (row_stride == 0) {
    compute::copy_mask(a, {block.batch, block.head, {0, 1}}, {0, keys}, entries, 0);
  } else {
    std::fill_n(entries, keys, kNan);
  }
  return summarize(Heads<const float>{entries}, block, keys, entries);
}

MaskSummary summarize_mask(const Attention& a, const Block& block, float* entries) {
  const int64_t keys = a.causal ? HWY_MIN(a.keys, block.queries.end) : a.keys;
  MaskSummary summary;
  if (!has_mask(a)) {
    for (int64_t key = 0; key < keys; key += kLanes) store(splat(0), entries + key);
  } else if (a.added.data != nullptr && a.added.column_stride == 1) {
    summary = summarize(a.added, block, keys, entries);
  } else if (a.allowed.data != nullptr && a.allowed.column_stride == 1) {
    summary = summarize(a.allowed, block, keys, entries);
  } else {
    summary = summarize_strided(a, block, keys, entries);
  }
  for (int64_t key = keys; key < a.keys; key += kLanes) store(splat(-kInfinity), entries + key);
  summary.hides_keys |= keys < a.keys;
  return summary;
}

void widen_flags(const uint8_t* allowed, int64_t stride, int64_t n, float* out) {
  if (stride != 1 || n < kLanes) {
    for (int64_t i = 0; i < n; ++i) out[i] = allowed[i * stride] != 0 ? 0 : -kInfinity;
    return;
  }
  // The last vector overlaps the one before it.
  for (int64_t i = 0; i < n - kLanes; i += kLanes) store(entries_of(allowed + i), out + i);
  store(entries_of(allowed + n - kLanes), out + n - kLanes);
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

MaskSummary summarize_mask(const Attention& attention, const Block& block, float* entries) {
  return RL_DISPATCH(summarize_mask)(attention, block, entries);
}

void copy_mask(const Attention& a, const Block& block, Range keys, float* out, int64_t stride) {
  if (a.added.data != nullptr) {
    const float* first = block.first_row_of(a.added) + keys.begin * a.added.column_stride;
    return copy_matrix({first, a.added.row_stride, a.added.column_stride}, block.queries.size(), keys.size(), out,
                       stride);
  }
  const auto widen = RL_DISPATCH(widen_flags);
  const uint8_t* first = block.first_row_of(a.allowed) + keys.begin * a.allowed.column_stride;
  for (int64_t i = 0; i < block.queries.size(); ++i) {
    widen(first + i * a.allowed.row_stride, a.allowed.column_stride, keys.size(), out + i * stride);
  }
}

}  // namespace rushlight::compute
#endif
