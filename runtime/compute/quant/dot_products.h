// How each kind of weight is multiplied, with and without dot product instructions. Included once for each target.
#if defined(RUSHLIGHT_COMPUTE_DOT_PRODUCTS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_COMPUTE_DOT_PRODUCTS_H
#undef RUSHLIGHT_COMPUTE_DOT_PRODUCTS_H
#else
#define RUSHLIGHT_COMPUTE_DOT_PRODUCTS_H
#endif

#include "runtime/compute/gemm/microkernel.h"
#include "runtime/compute/quant/weight_formats.h"
#include "runtime/compute/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {

using Ints = hn::Vec<decltype(kIntTag)>;
inline constexpr hn::Repartition<int16_t, Floats> kPairTag;
inline constexpr hn::Repartition<int8_t, Floats> kSignedByteTag;
inline constexpr hn::Repartition<uint8_t, Floats> kByteTag;

HWY_INLINE Ints load_words(const void* from) {
  return hn::BitCast(kIntTag, hn::LoadU(kByteTag, static_cast<const uint8_t*>(from)));
}

HWY_INLINE Ints splat_word(const void* from) {
  int32_t word = 0;
  hwy::CopyBytes<4>(static_cast<const uint8_t*>(from), &word);
  return hn::Set(kIntTag, word);
}

// Vector v of a tile lies that many bytes into a row of panels, whose columns have `size` bytes each.
constexpr int64_t place_of(int64_t v, int64_t panel_stride, int64_t size = 4) {
  return v * kLanes / kPanel * panel_stride + v * kLanes % kPanel * size;
}

// Highway would need two more targets for these instructions, and so two more copies of every kernel. In assembly
// they can live in the ordinary targets, behind a check at run time.
#undef RL_DOT_PRODUCT
#if HWY_TARGET == HWY_AVX3
#define RL_DOT_PRODUCT(name, sum, w, x) asm(name " %2, %1, %0" : "+v"((sum).raw) : "v"((w).raw), "v"((x).raw))
#elif HWY_TARGET == HWY_AVX2
#define RL_DOT_PRODUCT(name, sum, w, x) \
  asm("%{vex%} " name " %2, %1, %0" : "+x"((sum).raw) : "x"((w).raw), "x"((x).raw))
#elif RL_NEON64
// This is `sdot sum.4s, w.16b, x.16b`, encoded from the registers' numbers. An assembler knows the name only after an
// `.arch` line, which would take from the rest of the file whatever else -mcpu or -march allows.
#define RL_DOT_PRODUCT(name, sum, w, x)                                                                     \
  asm(".irp number,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
      ".set .Lv\\number, \\number\n"                                                                        \
      ".endr\n"                                                                                             \
      ".inst 0x4e809400 | (.L%2 << 16) | (.L%1 << 5) | .L%0"                                                \
      : "+w"((sum).raw)                                                                                     \
      : "w"((w).raw), "w"((x).raw))
#elif RL_RELAXED_WASM
// The host decides whether `w` has a sign: see dot_product_is_signed.
#define RL_DOT_PRODUCT(name, sum, w, x) \
  (sum) = pinned(Ints{wasm_i32x4_relaxed_dot_i8x16_i7x16_add((x).raw, (w).raw, (sum).raw)})
#else
#define RL_DOT_PRODUCT(name, sum, w, x) static_cast<void>(0)
#endif
// NOLINTNEXTLINE(misc-redundant-expression): on any one processor, most of these are 0.
inline constexpr bool kMayHaveDot = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || RL_NEON64 || RL_RELAXED_WASM;

// Pins a vector to a register, here and now. GCC would otherwise load a weight again for each use, and work out all of
// a step's products before it adds any, for which it has too few registers. For WebAssembly, clang would take one sum
// through several steps before the next.
HWY_INLINE Ints pinned(Ints v) {
#if RL_X86 && HWY_COMPILER_GCC_ACTUAL
  asm volatile("" : "+v"(v.raw));
#elif RL_WASM
  asm volatile("" : "+r"(v.raw));
#endif
  return v;
}

// sum + x, in lanes of x's type and pinned. With assembly GCC keeps a sum in one register, and does not copy it about.
template <class V>
HWY_INLINE Ints add_in_place(Ints sum, V x) {
#if RL_X86 && HWY_TARGET <= HWY_AVX2
  if constexpr (sizeof(hn::TFromV<V>) == 2) {
    asm volatile("vpaddw %1, %0, %0" : "+v"(sum.raw) : "v"(x.raw));
  } else {
    asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(x.raw));
  }
  return sum;
#else
  return pinned(hn::BitCast(kIntTag, hn::Add(hn::BitCast(hn::DFromV<V>(), sum), x)));
#endif
}

// Adds the two int16s of each lane.
HWY_INLINE Ints add_halves(Ints v) {
  return hn::WidenMulPairwiseAdd(kIntTag, hn::BitCast(kPairTag, v), hn::Set(kPairTag, 1));
}

// These two widen every other byte to T, which is int16_t or uint16_t.
template <class T>
HWY_INLINE auto odd_bytes(Ints bytes) {
  return hn::BitCast(kPairTag, hn::ShiftRight<8>(hn::BitCast(hn::Repartition<T, Floats>(), bytes)));
}

template <class T>
HWY_INLINE auto even_bytes(Ints bytes) {
  return odd_bytes<T>(hn::ShiftLeft<8>(bytes));
}

// What to flip in unsigned bytes, for a dot product whose kind is known only at run time.
HWY_INLINE Ints sign_flips(bool is_signed) { return hn::BitCast(kIntTag, hn::Set(kByteTag, is_signed ? 128 : 0)); }

// Unsigned bytes by signed ones, four to a lane. Each pair of products must fit 16 bits.
HWY_INLINE Ints add_small_products(Ints sum, Ints unsigned_bytes, Ints signed_bytes) {
  if constexpr (RL_WASM) {
    // Plain WebAssembly multiplies nothing narrower than 16 bits.
    const Ints evens =
        hn::WidenMulPairwiseAdd(kIntTag, even_bytes<uint16_t>(unsigned_bytes), even_bytes<int16_t>(signed_bytes));
    const Ints odds =
        hn::WidenMulPairwiseAdd(kIntTag, odd_bytes<uint16_t>(unsigned_bytes), odd_bytes<int16_t>(signed_bytes));
    return hn::Add(hn::Add(sum, evens), odds);
  }
  const auto pairs = hn::SatWidenMulPairwiseAdd(kPairTag, hn::BitCast(kByteTag, unsigned_bytes),
                                                hn::BitCast(kSignedByteTag, signed_bytes));
  return add_in_place(sum, add_halves(hn::BitCast(kIntTag, pairs)));
}

// The same with two sums of 16 bits in each lane, which saves the second multiplication. They may wrap on their way.
HWY_INLINE Ints add_narrow_products(Ints sum, Ints unsigned_bytes, Ints signed_bytes) {
  const auto pairs = hn::SatWidenMulPairwiseAdd(kPairTag, hn::BitCast(kByteTag, unsigned_bytes),
                                                hn::BitCast(kSignedByteTag, signed_bytes));
  return add_in_place(sum, pairs);
}

// NEON's dot product can take four bytes from any lane of a register, which spares an operation to copy them.
template <int Bits, Accumulation How>
constexpr bool kReadsLanes = RL_NEON64 && How == Accumulation::Dot && Bits <= 8;

HWY_INLINE Ints add_lane_products(Ints sum, [[maybe_unused]] Ints w, [[maybe_unused]] Ints x,
                                  [[maybe_unused]] size_t lane) {
#if RL_NEON64
  // `sdot sum.4s, w.16b, x.4b[lane]`, encoded as above. The lane is a constant once this is inlined.
#define RL_LANE_DOT(bits)                                                                                   \
  asm volatile(                                                                                             \
      ".irp number,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
      ".set .Lv\\number, \\number\n"                                                                        \
      ".endr\n"                                                                                             \
      ".inst 0x4f80e000 | " #bits " | (.L%2 << 16) | (.L%1 << 5) | .L%0"                                    \
      : "+w"(sum.raw)                                                                                       \
      : "w"(w.raw), "w"(x.raw))
  if (lane == 0) RL_LANE_DOT(0);
  if (lane == 1) RL_LANE_DOT(0x200000);
  if (lane == 2) RL_LANE_DOT(0x800);
  if (lane == 3) RL_LANE_DOT(0x200800);
#undef RL_LANE_DOT
#endif
  return sum;
}

// A step of weights has kParts parts, each of which meets four bytes of activations, copied to every lane. `weights`
// takes out one part, still unsigned if kNeedsOffset. kRegistersSpared are not available for sums.
template <int Bits, Accumulation How>
struct Step;

template <Accumulation How>
struct Step<16, How> {
  static constexpr int kParts = 1;
  static constexpr bool kNeedsOffset = false;
  static constexpr bool kDot = How == Accumulation::Dot && RL_X86;
  static constexpr int kRegistersSpared = kDot ? 1 : 2;

  HWY_INLINE static Ints weights(Ints step, int /*part*/) { return step; }
  HWY_INLINE static Ints add_products(Ints sum, Ints w, Ints x) {
    if constexpr (kDot) {
      RL_DOT_PRODUCT("vpdpwssd", sum, w, x);
      return sum;
    }
    return add_in_place(sum, hn::WidenMulPairwiseAdd(kIntTag, hn::BitCast(kPairTag, w), hn::BitCast(kPairTag, x)));
  }
};

template <Accumulation How>
struct Step<8, How> {
  static constexpr int kParts = 1;
  static constexpr bool kNeedsOffset = How == Accumulation::Narrow || (How == Accumulation::Dot && !RL_NEON64);
  static constexpr int kRegistersSpared = How == Accumulation::Wide ? 5 : 2;

  HWY_INLINE static Ints weights(Ints step, int /*part*/) {
    return kNeedsOffset ? step : hn::Xor(step, hn::BitCast(kIntTag, hn::Set(kByteTag, 128)));
  }
  HWY_INLINE static Ints add_products(Ints sum, Ints w, Ints x) {
    if constexpr (How == Accumulation::Dot) {
      RL_DOT_PRODUCT("vpdpbusd", sum, w, x);
      return sum;
    }
    if constexpr (How == Accumulation::Narrow) return add_narrow_products(sum, w, x);
    // With the sign of x moved to w, two products are at most 2 * 128 * 127 and so cannot saturate.
    const auto bytes = hn::BitCast(kSignedByteTag, x);
    const auto flipped = hn::IfNegativeThenNegOrUndefIfZero(bytes, hn::BitCast(kSignedByteTag, w));
    return add_small_products(sum, hn::BitCast(kIntTag, hn::Abs(bytes)), hn::BitCast(kIntTag, flipped));
  }
};

template <Accumulation How>
struct Step<4, How> {
  static constexpr int kParts = 2;
  static constexpr bool kNeedsOffset = true;
  static constexpr int kRegistersSpared = How == Accumulation::Dot ? 2 : 4;

  HWY_INLINE static Ints weights(Ints step, int part) {
    return hn::And(part == 0 ? step : hn::ShiftRight<4>(step), hn::Set(kIntTag, 0x0F0F0F0F));
  }
  HWY_INLINE static Ints add_products(Ints sum, Ints w, Ints x) {
    if constexpr (How == Accumulation::Dot) {
      RL_DOT_PRODUCT("vpdpbusd", sum, w, x);
      return sum;
    }
    return add_narrow_products(sum, w, x);
  }
};

// For rows that were widened to 16 bits: see QuantizedWeights::widens_rows.
template <int Bits>
struct WidenedStep : Step<16, Accumulation::Wide> {
  static constexpr int kParts = 16 / Bits;
  static constexpr bool kNeedsOffset = true;
  static constexpr int kRegistersSpared = 4;

  HWY_INLINE static Ints weights(Ints step, int part) {
    // Two shifts are quicker than a mask, which V8 would make anew in each step.
    const auto halves = hn::BitCast(hn::Repartition<uint16_t, Floats>(), step);
    const int above = 16 - Bits - (part % 2 * 8 + part / 2 * 4);
    return hn::BitCast(kIntTag, hn::ShiftRight<16 - Bits>(hn::ShiftLeftSame(halves, above)));
  }
};

template <int Bits, Accumulation How>
using StepFor = std::conditional_t<RL_WASM && Bits <= 8 && How == Accumulation::Wide, WidenedStep<HWY_MIN(Bits, 8)>,
                                   Step<Bits, How>>;

}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
