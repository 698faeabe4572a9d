// The vector type of the target that is being compiled, and loops over rows of it. Included once for each target.
#if defined(RUSHLIGHT_COMPUTE_VECTOR_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_COMPUTE_VECTOR_H
#undef RUSHLIGHT_COMPUTE_VECTOR_H
#else
#define RUSHLIGHT_COMPUTE_VECTOR_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>

// Unrolls the loop that follows completely, so that the arrays which it indexes can live in registers.
// The portable target's vectors are arrays themselves, so there it would only make the code longer.
#undef RL_UNROLL
#if HWY_TARGET == HWY_EMU128
#define RL_UNROLL
#else
#define RL_UNROLL _Pragma("GCC unroll 32")
#endif

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {

#if RL_NEON32 || HWY_TARGET == HWY_EMU128
// Highway refines 32-bit NEON's estimates, which misses the last bits and makes NaN of infinity, and its portable
// target gives 0 for a division by zero. These two hide its own.
namespace hn {

using namespace hwy::HWY_NAMESPACE;

template <class V>
HWY_INLINE V Div(V a, V b) {
  for (size_t i = 0; i < MaxLanes(DFromV<V>()); ++i) a.raw[i] /= b.raw[i];
  return a;
}

template <class V>
HWY_INLINE V Sqrt(V x) {
  for (size_t i = 0; i < MaxLanes(DFromV<V>()); ++i) x.raw[i] = std::sqrt(x.raw[i]);
  return x;
}

}  // namespace hn
#elif RL_RELAXED_WASM
// Highway knows no relaxed SIMD. These two hide its own.
namespace hn {

using namespace hwy::HWY_NAMESPACE;

template <class V>
HWY_INLINE V MulAdd(V a, V b, V sum) {
  if constexpr (std::is_same_v<TFromV<V>, float>) return V{wasm_f32x4_relaxed_madd(a.raw, b.raw, sum.raw)};
  return hwy::HWY_NAMESPACE::MulAdd(a, b, sum);
}

template <class V>
HWY_INLINE V NegMulAdd(V a, V b, V sum) {
  if constexpr (std::is_same_v<TFromV<V>, float>) return V{wasm_f32x4_relaxed_nmadd(a.raw, b.raw, sum.raw)};
  return hwy::HWY_NAMESPACE::NegMulAdd(a, b, sum);
}

}  // namespace hn
#else
namespace hn = hwy::HWY_NAMESPACE;
#endif

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloatTag;
inline constexpr hn::RebindToSigned<Floats> kIntTag;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloatTag);
inline constexpr int kRegisters = RL_NEON64 || kLanes == 16 ? 32 : 16;
// On x86 a browser keeps one for itself, and needs another to move values with. Short of that, it keeps a sum on its
// stack, which is aligned only to 8 bytes: where that sum straddles two cache lines, the tile takes three times as
// long.
inline constexpr int kUsableRegisters = RL_WASM ? kRegisters - 2 : kRegisters;
// A vector then takes four registers, and flash may be scarce, so kernels have few and small tiles.
inline constexpr bool kIsPortable = HWY_TARGET == HWY_EMU128;

HWY_INLINE Vector splat(float x) { return hn::Set(kFloatTag, x); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloatTag, from); }
HWY_INLINE void store(Vector v, float* to) { hn::StoreU(v, kFloatTag, to); }

// For a vector with several uses. GCC would rather load it again for each, and loads are the scarcer resource.
HWY_INLINE Vector load_once(const float* from) {
  Vector v = load(from);
#if RL_X86 && HWY_COMPILER_GCC_ACTUAL
  asm("" : "+v"(v.raw));
#endif
  return v;
}

// A place in a row at which a whole vector fits.
struct Whole {
  int64_t offset;

  HWY_INLINE Vector read(const float* row, float /*filler*/ = 0) const { return load(row + offset); }
  HWY_INLINE void write(Vector v, float* row) const { store(v, row + offset); }
  HWY_INLINE static Vector pad(Vector v, float /*filler*/) { return v; }
};

// The end of a row, where only `count` lanes fit. The others read as `filler`.
struct Partial {
  int64_t offset;
  size_t count;

  HWY_INLINE Vector read(const float* row) const { return hn::LoadN(kFloatTag, row + offset, count); }
  HWY_INLINE Vector read(const float* row, float filler) const {
    return hn::LoadNOr(splat(filler), kFloatTag, row + offset, count);
  }
  HWY_INLINE void write(Vector v, float* row) const { hn::StoreN(v, kFloatTag, row + offset, count); }
  HWY_INLINE Vector pad(Vector v, float filler) const {
    return hn::IfThenElse(hn::FirstN(kFloatTag, count), v, splat(filler));
  }
};

// Calls body(place) for each vector of a row of `n` floats.
template <class Body>
HWY_INLINE void for_each_vector(int64_t n, const Body& body) {
  int64_t offset = 0;
  for (; offset + kLanes <= n; offset += kLanes) body(Whole{offset});
  if (offset < n) body(Partial{offset, static_cast<size_t>(n - offset)});
}

// The attributes of a lambda that handles vectors.
#undef RL_SIMD
#if HWY_TARGET == HWY_EMU128
#define RL_SIMD
#else
#define RL_SIMD HWY_ATTR __attribute__((always_inline))
#endif

}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
