// Elementary functions of a vector. Included once for each target.
//
// The polynomials are minimax fits on the intervals named, highest power first. The bounds hold on every target,
// against float64, and tests/rows_test.cpp checks them.
#if defined(RUSHLIGHT_COMPUTE_VECTOR_MATH_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_COMPUTE_VECTOR_MATH_H
#undef RUSHLIGHT_COMPUTE_VECTOR_MATH_H
#else
#define RUSHLIGHT_COMPUTE_VECTOR_MATH_H
#endif

#include <cmath>
#include <limits>

#include "runtime/compute/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kLog2E = 1.44269504F;  // NOLINT(modernize-use-std-numbers): C++17 has none.
// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;
// Adding this to a small number rounds it to an integer, which is then in the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;

template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float highest, Rest... rest) {
  Vector sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

// NaN in x passes through these. x86's own minimum and maximum give their second operand if either is NaN, and so do
// those that Highway takes in WebAssembly.
#if RL_X86 || RL_WASM
HWY_INLINE Vector at_least(Vector x, Vector low) { return hn::Max(low, x); }
HWY_INLINE Vector at_most(Vector x, Vector high) { return hn::Min(high, x); }
#else
HWY_INLINE Vector at_least(Vector x, Vector low) { return hn::IfThenElse(hn::Lt(x, low), low, x); }
HWY_INLINE Vector at_most(Vector x, Vector high) { return hn::IfThenElse(hn::Gt(x, high), high, x); }
#endif
HWY_INLINE Vector clamp(Vector x, float low, float high) { return at_most(at_least(x, splat(low)), splat(high)); }
// NaN on either side passes through these.
HWY_INLINE Vector maximum(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE Vector minimum(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

// 2^n, for n in [-126, 127].
HWY_INLINE Vector power_of_two(hn::Vec<decltype(kIntTag)> n) {
  return hn::BitCast(kFloatTag, hn::ShiftLeft<23>(hn::Add(n, hn::Set(kIntTag, 127))));
}

// Within 1.5 ulp, denormal results included.
HWY_INLINE Vector exp(Vector x) {
  x = clamp(x, -104, 89);  // Beyond these the result is 0 or infinite.
  const Vector shifted = hn::MulAdd(x, splat(kLog2E), splat(kRounder));
  const Vector n = hn::Sub(shifted, splat(kRounder));
  const Vector r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  // On |r| <= ln(2) / 2.
  const Vector e = polynomial(r, 0.0013819824F, 0.008368687F, 0.041668277F, 0.16666521F, 0.49999994F, 1.0F, 1.0F);
#if RL_X86 && HWY_TARGET <= HWY_AVX3
  return hn::MulByFloorPow2(e, n);  // One instruction.
#else
  // 2^n itself may not be a normal float, but its two halves are.
  const auto exponent = hn::Sub(hn::BitCast(kIntTag, shifted), hn::BitCast(kIntTag, splat(kRounder)));
  const auto half = hn::ShiftRight<1>(exponent);
  return hn::Mul(hn::Mul(e, power_of_two(half)), power_of_two(hn::Sub(exponent, half)));
#endif
}

// 2^x for x in [-126, 0], within 3 ulp, in half the steps of exp().
HWY_INLINE Vector exp2_of_small(Vector x) {
  const Vector rounder = splat(kRounder + 127);  // The sum's low bits are then an exponent with its bias.
  const Vector shifted = hn::Add(x, rounder);
  const Vector r = hn::Sub(x, hn::Sub(shifted, rounder));
  // On |r| <= 1/2.
  const Vector e = polynomial(r, 0.0013269406F, 0.009671294F, 0.055507112F, 0.24022247F, 0.693147F, 1.0F);
  return hn::Mul(e, hn::BitCast(kFloatTag, hn::ShiftLeft<23>(hn::BitCast(kIntTag, shifted))));
}

// The same for any x <= 0. Gives 0 below 2^-100, so that sums of products of its results meet no denormals, which are
// slow on some processors.
HWY_INLINE Vector exp2_of_negative(Vector x) { return hn::IfThenZeroElse(hn::Lt(x, splat(-100)), exp2_of_small(x)); }

// Within 1.5 ulp.
HWY_INLINE Vector log(Vector x) {
  const auto denormal = hn::Lt(x, splat(std::numeric_limits<float>::min()));
  const auto bits = hn::BitCast(kIntTag, hn::IfThenElse(denormal, hn::Mul(x, splat(0x1p23F)), x));
  // x = 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(kIntTag, splat(0.70710678F))));
  const Vector f = hn::Sub(hn::BitCast(kFloatTag, hn::Sub(bits, hn::ShiftLeft<23>(exponent))), splat(1));
  const Vector n = hn::Sub(hn::ConvertTo(kFloatTag, exponent), hn::IfThenElseZero(denormal, splat(23)));
  const Vector p = polynomial(f, -0.07622862F, 0.12908499F, -0.13244689F, 0.14181219F, -0.16608763F, 0.20002F,
                              -0.250016F, 0.33333325F, -0.49999988F);
  const Vector small_terms = hn::MulAdd(hn::Mul(f, f), p, hn::Mul(n, splat(kLn2Low)));
  Vector y = hn::MulAdd(n, splat(kLn2High), hn::Add(f, small_terms));
  y = hn::IfThenElse(hn::Lt(x, splat(kInfinity)), y, x);
  y = hn::IfThenElse(hn::Lt(x, splat(0)), splat(kNan), y);
  return hn::IfThenElse(hn::Eq(x, splat(0)), splat(-kInfinity), y);
}

// Within 2 ulp.
HWY_INLINE Vector tanh(Vector x) {
  const Vector a = hn::Abs(x);
  const Vector s = hn::Mul(a, a);
  // On a <= 0.625, where the other formula would cancel.
  const Vector p = polynomial(s, -0.005716203F, 0.020649709F, -0.053743172F, 0.13331486F, -0.33333284F);
  const Vector near = hn::MulAdd(hn::Mul(a, s), p, a);
  const Vector far = hn::Sub(splat(1), hn::Div(splat(2), hn::Add(exp(hn::Add(a, a)), splat(1))));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(a, splat(0.625F)), near, far), x);
}

// Within 2 ulp.
HWY_INLINE Vector erf(Vector x) {
  const Vector a = at_most(hn::Abs(x), splat(4));  // erf(4) rounds to 1.
  // On a <= 1.
  const Vector p = polynomial(hn::Mul(a, a), 7.920368e-05F, -0.00080307614F, 0.005190734F, -0.026855126F, 0.11283618F,
                              -0.3761263F, 0.12837917F);
  // log2(1 - erf(a)), on [1, 4].
  const Vector q =
      polynomial(a, 0.00026772486F, -0.004240953F, 0.03145844F, -0.14865157F, -0.9207649F, -1.6259751F, -0.0005102941F);
  const Vector y = hn::IfThenElse(hn::Lt(a, splat(1)), hn::MulAdd(a, p, a), hn::Sub(splat(1), exp2_of_small(q)));
  return hn::CopySignToAbs(y, x);
}

// x * sigmoid(t), within 4 ulp. As in PyTorch, it is 0 once exp(-t) overflows.
HWY_INLINE Vector times_sigmoid(Vector x, Vector t) { return hn::Div(x, hn::Add(splat(1), exp(hn::Neg(t)))); }

// Within 2e-7 * |x|. PyTorch's 1 + erf(x / sqrt(2)) keeps no more of the negative tail.
HWY_INLINE Vector gelu(Vector x) {
  const Vector a = hn::Abs(at_most(x, splat(6)));
  // log2 of the normal distribution's tail beyond a, on [0, 6].
  const Vector q = polynomial(a, 6.4552514e-06F, -3.605827e-05F, -0.00047996585F, 0.0074785072F, -0.052753855F,
                              -0.45913586F, -1.1511117F, -1.0F);
  const Vector tail = hn::IfThenElseZero(hn::Lt(a, splat(6)), exp2_of_small(q));
  return hn::NegMulAdd(a, tail, at_least(x, splat(0)));
}

// Within 2e-7 * |x|. (1 + tanh(u)) / 2 is sigmoid(2u).
HWY_INLINE Vector gelu_tanh(Vector x) {
  constexpr float kScale = 1.59576912F;  // 2 * sqrt(2 / pi)
  return times_sigmoid(x, hn::Mul(x, polynomial(hn::Mul(x, x), kScale * 0.044715F, kScale)));
}

// Within 2 ulp. Rounded up, 1/6 still takes 6 to exactly 1.
HWY_INLINE Vector hardsigmoid(Vector x) { return hn::Mul(clamp(hn::Add(x, splat(3)), 0, 6), splat(1.0F / 6)); }

}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
