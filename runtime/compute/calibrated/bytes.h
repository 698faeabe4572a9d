// Between vectors of floats or sums, and bytes in memory. Included once for each target.
#if defined(RUSHLIGHT_COMPUTE_BYTES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_COMPUTE_BYTES_H
#undef RUSHLIGHT_COMPUTE_BYTES_H
#else
#define RUSHLIGHT_COMPUTE_BYTES_H
#endif

#include "runtime/compute/calibrated/requantization.h"
#include "runtime/compute/quant/dot_products.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {

inline constexpr int64_t kByteLanes = 4 * kLanes;
// Elsewhere, part of a vector of bytes is read and written piece by piece.
inline constexpr bool kMasksBytes = HWY_TARGET == HWY_AVX3;

template <class Place>
HWY_INLINE Ints widen(const uint8_t* row, Place place) {
  const hn::Rebind<uint8_t, Floats> tag;
  if constexpr (std::is_same_v<Place, Whole>) {
    return hn::PromoteTo(kIntTag, hn::LoadU(tag, row + place.offset));
  } else {
    return hn::PromoteTo(kIntTag, hn::LoadN(tag, row + place.offset, place.count));
  }
}

HWY_INLINE Vector to_floats(Ints x) { return hn::ConvertTo(kFloatTag, x); }

// What is below 0 is left for `narrowed` to saturate.
HWY_INLINE Ints to_levels(Vector x) {
#if RL_X86
  return hn::NearestIntInRange(kIntTag, hn::Min(x, splat(255)));
#elif RL_WASM
  // Its conversion takes seven instructions on x86. After this sum, the bits of a float count its whole numbers.
  const Vector rounder = splat(0x1.8p23F);
  return hn::Sub(hn::BitCast(kIntTag, hn::Max(hn::Add(x, rounder), rounder)), hn::BitCast(kIntTag, rounder));
#else
  return hn::NearestInt(x);
#endif
}

// The levels of up to four vectors, in order, from the start of one vector of bytes.
template <int Vectors>
HWY_INLINE auto narrowed(const Ints (&levels)[Vectors]) {
  const auto pair = [&](int v) RL_SIMD {
    return hn::ReorderDemote2To(kPairTag, levels[HWY_MIN(v, Vectors - 1)], levels[HWY_MIN(v + 1, Vectors - 1)]);
  };
  const auto bytes = hn::ReorderDemote2To(kByteTag, pair(0), pair(Vectors > 2 ? 2 : 0));
  if constexpr (kLanes == 4) return bytes;
  // x86 narrows within each block of 16 bytes, so one shuffle at the end stands in for three.
  const Ints lanes = hn::Iota(kIntTag, 0);
  const Ints blocks = hn::And(lanes, hn::Set(kIntTag, kLanes / 4 - 1));
  const Ints order = hn::Add(hn::ShiftLeft<2>(blocks), hn::ShiftRight<kLanes / 8>(lanes));
  return hn::BitCast(kByteTag, hn::TableLookupLanes(hn::BitCast(kIntTag, bytes), hn::IndicesFromVec(kIntTag, order)));
}

// Requantizes tiles of sums, all of the same channels: in registers, if that takes only a residual of bytes and
// rounding.
template <int Vectors>
class TileWriter {
 public:
  HWY_INLINE TileWriter(const Requantization& how, Range channels)
      : how_(how),
        channels_(channels),
        stride_(how.channels),
        out_(how.out.bytes),
        residual_(how.residual.bytes),
        is_plain_(out_ != nullptr && how.residual.floats == nullptr && how.multipliers == nullptr &&
                  how.activation.kind == Activation::Kind::None && (kMasksBytes || channels.size() == kColumns)) {
    if (!is_plain_) return;
    const Partial last{kColumns - kLanes, static_cast<size_t>(channels.size() - (kColumns - kLanes))};
    const auto fetch = [&](const float* from, float* to) RL_SIMD {
      RL_UNROLL for (int v = 0; v < Vectors - 1; ++v) store(load(from + channels.begin + v * kLanes), to + v * kLanes);
      store(kMasksBytes ? last.read(from + channels.begin) : load(from + channels.begin + last.offset),
            to + last.offset);
    };
    fetch(how.scales, scales_);
    fetch(how.bias, bias_);
    if (residual_ != nullptr) fetch(how.residual_scales, residual_scales_);
  }

  // The first `count` rows are those of consecutive pixels.
  template <int Rows>
  HWY_INLINE void write(const Ints (&sums)[Rows][Vectors], int64_t pixel, int64_t count) const {
    if (HWY_UNLIKELY(!is_plain_ || count != Rows)) {
      HWY_ALIGN float values[Rows][kColumns];
      RL_UNROLL for (int r = 0; r < Rows; ++r) {
        RL_UNROLL for (int v = 0; v < Vectors; ++v) store(to_floats(sums[r][v]), values[r] + v * kLanes);
      }
      return requantize(how_, values[0], kColumns, {pixel, pixel + count}, channels_);
    }
    const int64_t stride = stride_;
    const int64_t offset = pixel * stride + channels_.begin;
    const auto columns = static_cast<size_t>(kMasksBytes ? channels_.size() : kColumns);
    Vector values[Rows][Vectors];
    RL_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Vector scale = load_once(scales_ + v * kLanes);
      const Vector bias = load_once(bias_ + v * kLanes);
      RL_UNROLL for (int r = 0; r < Rows; ++r) values[r][v] = hn::MulAdd(to_floats(sums[r][v]), scale, bias);
    }
    if (residual_ != nullptr) {
      RL_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Vector scale = load_once(residual_scales_ + v * kLanes);
        RL_UNROLL for (int r = 0; r < Rows; ++r) {
          const uint8_t* row = residual_ + offset + r * stride;
          const Ints levels = kMasksBytes && v == Vectors - 1
                                  ? widen(row, Partial{v * kLanes, columns - v * size_t{kLanes}})
                                  : widen(row, Whole{v * kLanes});
          values[r][v] = hn::MulAdd(to_floats(levels), scale, values[r][v]);
        }
      }
    }
    uint8_t* out = out_ + offset;
    RL_UNROLL for (int r = 0; r < Rows; ++r, out += stride) {
      Ints levels[Vectors];
      RL_UNROLL for (int v = 0; v < Vectors; ++v) levels[v] = to_levels(values[r][v]);
      hn::StoreN(narrowed(levels), kByteTag, out, columns);
    }
  }

 private:
  static constexpr int64_t kColumns = Vectors * kLanes;

  HWY_ALIGN float scales_[kColumns];
  HWY_ALIGN float bias_[kColumns];
  HWY_ALIGN float residual_scales_[kColumns];
  const Requantization& how_;
  Range channels_;
  int64_t stride_;
  uint8_t* out_;
  const uint8_t* residual_;
  bool is_plain_;
};

}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
