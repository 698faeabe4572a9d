// The vector type of the target that is being compiled, and loops over rows of it. Included once for each target.
#if defined(RUSHLIGHT_COMPUTE_VECTOR_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_COMPUTE_VECTOR_H
#undef RUSHLIGHT_COMPUTE_VECTOR_H
#else
#define RUSHLIGHT_COMPUTE_VECTOR_H
#endif

#include <hwy/highway.h>

#include <cstdint>

// Unrolls the loop that follows completely, so that the arrays which it indexes can live in registers.
#define RL_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloatTag;
inline constexpr hn::RebindToSigned<Floats> kIntTag;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloatTag);
inline constexpr int kRegisters = HWY_ARCH_X86 && kLanes < 16 ? 16 : 32;

HWY_INLINE Vector splat(float x) { return hn::Set(kFloatTag, x); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloatTag, from); }
HWY_INLINE void store(Vector v, float* to) { hn::StoreU(v, kFloatTag, to); }

// For a vector with several uses. GCC would rather load it again for each, and loads are the scarcer resource.
HWY_INLINE Vector load_once(const float* from) {
  Vector v = load(from);
#if HWY_ARCH_X86 && HWY_COMPILER_GCC_ACTUAL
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
#define RL_SIMD HWY_ATTR __attribute__((always_inline))

}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
