#include "runtime/compute/vecmath/functions.h"

#include <algorithm>

#define RL_NEEDS_IEEE_754
#define HWY_TARGET_INCLUDE "runtime/compute/vecmath/functions.cpp"
#include "runtime/compute/simd/foreach_target.h"
// These must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

using Mask = hn::Mask<Floats>;
constexpr hn::Repartition<double, Floats> kDoubleTag;
using Doubles = hn::Vec<decltype(kDoubleTag)>;

// A function's vector code covers the common arguments. The C library takes the others, one at a time.
struct Attempt {
  Vector y;
  Mask covered;
};

HWY_INLINE Mask below(Vector x, float limit) { return hn::Lt(hn::Abs(x), splat(limit)); }
HWY_INLINE Mask everywhere() { return hn::FirstN(kFloatTag, kLanes); }
HWY_INLINE Mask is_ordinary(Vector x) { return hn::And(hn::Gt(hn::Abs(x), splat(0)), below(x, kInfinity)); }
HWY_INLINE Vector nan_where(Mask outside, Vector y) { return hn::IfThenElse(outside, splat(kNan), y); }

template <class Body>
HWY_INLINE Vector in_doubles(Vector a, Vector b, const Body& body) {
  const hn::Half<Floats> half;
  const Doubles lower = body(hn::PromoteLowerTo(kDoubleTag, a), hn::PromoteLowerTo(kDoubleTag, b));
  const Doubles upper = body(hn::PromoteUpperTo(kDoubleTag, a), hn::PromoteUpperTo(kDoubleTag, b));
  return hn::Combine(kFloatTag, hn::DemoteTo(half, upper), hn::DemoteTo(half, lower));
}

// The sine and the cosine. Quarter turns are taken off in float64, where nothing cancels.
struct Circle {
  static constexpr float kLimit = 0x1p20F;

  Vector sine;
  Vector cosine;

  HWY_INLINE explicit Circle(Vector x) {
    const Vector shifted = hn::MulAdd(x, splat(0.63661977F), splat(kRounder));
    const Vector r = in_doubles(x, hn::Sub(shifted, splat(kRounder)), [](Doubles angle, Doubles quarters) RL_SIMD {
      // pi / 2 in two parts, the first of 33 bits.
      const Doubles rest = hn::NegMulAdd(quarters, hn::Set(kDoubleTag, 0x1.921fb544p0), angle);
      return hn::NegMulAdd(quarters, hn::Set(kDoubleTag, 0x1.0b4611a626331p-34), rest);
    });
    // Taylor's series, on |r| <= 0.9.
    const Vector s = hn::Mul(r, r);
    const Vector odd = hn::Mul(r, polynomial(s, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F));
    const Vector even = polynomial(s, -1.0F / 3628800, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
    const auto quarters = hn::BitCast(kIntTag, shifted);
    const auto one = hn::Set(kIntTag, 1);
    const Mask swapped = hn::RebindMask(kFloatTag, hn::TestBit(quarters, one));
    const auto signed_by = [](Vector y, auto count) RL_SIMD {
      return hn::Xor(y, hn::BitCast(kFloatTag, hn::ShiftLeft<31>(hn::ShiftRight<1>(count))));
    };
    sine = signed_by(hn::IfThenElse(swapped, even, odd), quarters);
    cosine = signed_by(hn::IfThenElse(swapped, odd, even), hn::Add(quarters, one));
  }
};

HWY_INLINE Vector log1p(Vector x) {
  const Vector sum = hn::Add(x, splat(1));
  // The second term makes up for the rounding of that sum.
  const Vector y = hn::Add(log(sum), hn::Div(hn::Sub(x, hn::Sub(sum, splat(1))), sum));
  return hn::IfThenElse(hn::Eq(sum, splat(1)), x, hn::IfThenElse(is_ordinary(sum), y, log(sum)));
}

HWY_INLINE Vector erfc(Vector x) {
  const Vector a = at_most(hn::Abs(x), splat(10.2F));  // erfc(10.2) rounds to 0.
  const Vector t = hn::Div(splat(2), hn::Add(a, splat(2)));
  // erfc(a) * exp(a * a) / t, as a Chebyshev fit.
  const Vector p = polynomial(hn::Sub(t, splat(0.5F)), 0.01823564F, -0.07186019F, 0.045237213F, 0.09841077F, -0.102888F,
                              -0.17210582F, 0.1457419F, 0.55894524F, 0.68716097F, 0.51079136F);
  // The square of a's first 12 bits is exact.
  const Vector high = hn::And(a, hn::BitCast(kFloatTag, hn::Set(kIntTag, -4096)));
  const Vector rest = exp(hn::Mul(hn::Sub(high, a), hn::Add(high, a)));
  const Vector y = hn::Mul(hn::Mul(hn::Mul(t, p), rest), exp(hn::Neg(hn::Mul(high, high))));
  return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Sub(splat(2), y), y);
}

HWY_INLINE Vector erfinv(Vector x) {
  const Vector w = hn::Neg(log(hn::Mul(hn::Sub(splat(1), x), hn::Add(splat(1), x))));
  // Chebyshev fits of erfinv(x) / x, for w below 5 and above.
  const Vector near =
      polynomial(hn::Sub(w, splat(2.5F)), -8.931926e-09F, 2.3335968e-08F, 4.6813136e-07F, -3.4639852e-06F,
                 -4.97242e-06F, 0.00021834939F, -0.0012527264F, -0.004177393F, 0.24664028F, 1.5014094F);
  const Vector far =
      polynomial(hn::Sub(hn::Sqrt(w), splat(3)), 0.00012038586F, -0.00031371557F, -6.295263e-05F, 0.001489837F,
                 -0.003594595F, 0.005685348F, -0.007637774F, 0.00944545F, 1.001675F, 2.8329768F);
  const Vector ratio = hn::IfThenElse(hn::Lt(w, splat(5)), near, far);
  return hn::Mul(x, hn::IfThenElse(hn::Eq(hn::Abs(x), splat(1)), splat(kInfinity), ratio));
}

HWY_INLINE Attempt attempt(Function function, Vector x) {
  constexpr float kSquarable = 1e18F;
  constexpr float kExponentiable = 88;
  const Vector a = hn::Abs(x);
  const Vector one = splat(1);
  switch (function) {
    case Function::Sin:
    case Function::Cos:
    case Function::Tan: {
      const Circle circle(x);
      if (function == Function::Tan) return {hn::Div(circle.sine, circle.cosine), below(x, Circle::kLimit)};
      return {function == Function::Sin ? circle.sine : circle.cosine, below(x, Circle::kLimit)};
    }
    case Function::Asin:
      return {nan_where(hn::Gt(a, one), hn::Asin(kFloatTag, x)), everywhere()};
    case Function::Acos:
      return {nan_where(hn::Gt(a, one), hn::Acos(kFloatTag, x)), everywhere()};
    case Function::Atan:
      return {hn::Atan(kFloatTag, x), below(x, kInfinity)};
    case Function::Sinh:
      return {hn::Sinh(kFloatTag, x), below(x, kExponentiable)};
    case Function::Cosh: {
      const Vector e = exp(a);
      return {hn::MulAdd(e, splat(0.5F), hn::Div(splat(0.5F), e)), below(x, kExponentiable)};
    }
    case Function::Asinh: {
      const Vector s = hn::Mul(a, a);
      return {hn::CopySignToAbs(log1p(hn::Add(a, hn::Div(s, hn::Add(one, hn::Sqrt(hn::Add(s, one)))))), x),
              below(x, kSquarable)};
    }
    case Function::Acosh: {
      const Vector t = hn::Sub(x, one);
      return {nan_where(hn::Lt(x, one), log1p(hn::Add(t, hn::Sqrt(hn::Mul(t, hn::Add(x, one)))))),
              below(x, kSquarable)};
    }
    case Function::Atanh:
      return {hn::CopySign(hn::Mul(log1p(hn::Div(hn::Add(a, a), hn::Sub(one, a))), splat(0.5F)), x), below(x, 0x1p20F)};
    case Function::Exp2:
      return {exp2_of_small(x), below(x, 126)};  // It holds as far above 0 as below.
    case Function::Expm1:
      return {hn::CopySign(hn::Expm1(kFloatTag, at_least(x, splat(-20))), x), hn::Lt(x, splat(kExponentiable))};
    case Function::Log2: {
      // Exact for powers of two.
      const auto bits = hn::BitCast(kIntTag, x);
      const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(kIntTag, splat(0.70710678F))));
      const Vector rest = hn::BitCast(kFloatTag, hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
      const Vector y = hn::MulAdd(log(rest), splat(kLog2E), hn::ConvertTo(kFloatTag, exponent));
      return {nan_where(hn::Lt(x, splat(0)), y), hn::And(hn::Gt(a, splat(0x1p-126F)), below(x, kInfinity))};
    }
    case Function::Log10:
      return {in_doubles(x, x, [](Doubles wide, Doubles /*same*/) RL_SIMD { return hn::Log10(kDoubleTag, wide); }),
              hn::And(hn::Gt(x, splat(0)), below(x, kInfinity))};
    case Function::Log1p:
      return {log1p(x), everywhere()};
    case Function::Erfc:
      return {erfc(x), everywhere()};
    case Function::Erfinv:
      return {erfinv(x), everywhere()};
  }
  return {x, everywhere()};
}

HWY_INLINE Attempt attempt(PairFunction function, Vector a, Vector b) {
  const Mask ordinary = hn::And(is_ordinary(a), is_ordinary(b));
  if (function == PairFunction::Atan2)
    return {hn::Atan2(kFloatTag, a, b), hn::And(ordinary, is_ordinary(hn::Div(a, b)))};
  if (function == PairFunction::Fmod) {
    // While the quotient has 24 bits or fewer, every step is exact.
    const Vector y = in_doubles(a, b, [](Doubles x, Doubles divisor) RL_SIMD {
      return hn::NegMulAdd(hn::Trunc(hn::Div(x, divisor)), divisor, x);
    });
    return {hn::CopySign(y, a), hn::And(is_ordinary(b), below(hn::Div(a, b), 0x1p24F))};
  }
  const Vector size = in_doubles(hn::Abs(a), b, [](Doubles base, Doubles exponent) RL_SIMD {
    const Doubles limit = hn::Set(kDoubleTag, 110);  // Far outside a float's range.
    return hn::Exp(kDoubleTag, hn::Clamp(hn::Mul(exponent, hn::Log(kDoubleTag, base)), hn::Neg(limit), limit));
  });
  const Vector half = hn::Mul(b, splat(0.5F));
  const Vector of_negative =
      nan_where(hn::Ne(b, hn::Trunc(b)), hn::IfThenElse(hn::Eq(half, hn::Trunc(half)), size, hn::Neg(size)));
  return {hn::IfThenElse(hn::Lt(a, splat(0)), of_negative, size), ordinary};
}

float from_library(Function function, float x, float /*unused*/) {
  switch (function) {
    case Function::Sin:
      return std::sin(x);
    case Function::Cos:
      return std::cos(x);
    case Function::Tan:
      return std::tan(x);
    case Function::Asin:
      return std::asin(x);
    case Function::Acos:
      return std::acos(x);
    case Function::Atan:
      return std::atan(x);
    case Function::Sinh:
      return std::sinh(x);
    case Function::Cosh:
      return std::cosh(x);
    case Function::Asinh:
      return std::asinh(x);
    case Function::Acosh:
      return x < 1 ? NAN : std::acosh(x);  // musl would give a number for some.
    case Function::Atanh:
      return std::atanh(x);
    case Function::Exp2:
      return std::exp2(x);
    case Function::Expm1:
      return std::expm1(x);
    case Function::Log2:
      return std::log2(x);
    case Function::Log10:
      return std::log10(x);
    case Function::Log1p:
      return std::log1p(x);
    case Function::Erfc:
      return std::erfc(x);
    case Function::Erfinv:
      return hn::GetLane(erfinv(splat(x)));  // The library has none.
  }
  return kNan;
}

float from_library(PairFunction function, float a, float b) {
  if (function == PairFunction::Atan2) return std::atan2(a, b);
  return function == PairFunction::Pow ? static_cast<float>(std::pow(double{a}, double{b})) : std::fmod(a, b);
}

HWY_INLINE Attempt attempt(Function function, Vector x, Vector /*unused*/) { return attempt(function, x); }

// The choice of function is a branch for each vector, which costs little beside these and keeps the code small.
template <class Kind>
void row(Kind function, const float* a, const float* b, float* out, int64_t n) {
  if (kIsPortable) {
    for (int64_t i = 0; i < n; ++i) out[i] = from_library(function, a[i], b[i]);
    return;
  }
  for (int64_t offset = 0; offset < n; offset += kLanes) {
    const bool whole = offset + kLanes <= n;
    const Partial end{offset, static_cast<size_t>(n - offset)};
    const Attempt result =
        attempt(function, whole ? load(a + offset) : end.read(a, 1), whole ? load(b + offset) : end.read(b, 1));
    if (whole && hn::AllTrue(kFloatTag, result.covered)) {
      store(result.y, out + offset);
      continue;
    }
    float y[kLanes];
    float covered[kLanes];
    store(result.y, y);
    store(hn::IfThenElseZero(result.covered, splat(1)), covered);
    for (int64_t i = 0; i < std::min(kLanes, n - offset); ++i) {
      out[offset + i] = covered[i] != 0 ? y[i] : from_library(function, a[offset + i], b[offset + i]);
    }
  }
}

double from_library(DoubleFunction function, double x) {
  if (function == DoubleFunction::Exp) return std::exp(x);
  return function == DoubleFunction::Log ? std::log(x) : std::tanh(x);
}

void double_row(DoubleFunction function, const double* x, double* out, int64_t n) {
  constexpr int64_t kCount = kLanes / 2;
  const Doubles least = hn::Set(kDoubleTag, function == DoubleFunction::Log ? 1e-300 : -700);
  const Doubles most = hn::Set(kDoubleTag, function == DoubleFunction::Log ? 1e300 : 700);
  for (int64_t offset = 0; offset < n; offset += kCount) {
    const auto count = static_cast<size_t>(std::min(kCount, n - offset));
    const Doubles v = count == kCount ? hn::LoadU(kDoubleTag, x + offset) : hn::LoadN(kDoubleTag, x + offset, count);
    const auto covered = hn::And(hn::Gt(v, least), hn::Lt(v, most));
    const Doubles y = function == DoubleFunction::Exp   ? hn::Exp(kDoubleTag, v)
                      : function == DoubleFunction::Log ? hn::Log(kDoubleTag, v)
                                                        : hn::Tanh(kDoubleTag, v);
    if (count == kCount && hn::AllTrue(kDoubleTag, covered)) {
      hn::StoreU(y, kDoubleTag, out + offset);
      continue;
    }
    double results[kCount];
    hn::StoreU(hn::IfThenElse(covered, y, hn::NaN(kDoubleTag)), kDoubleTag, results);
    for (size_t i = 0; i < count; ++i) {
      out[offset + i] = std::isnan(results[i]) ? from_library(function, x[offset + i]) : results[i];
    }
  }
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void function_row(Function function, const float* x, float* out, int64_t n) {
  RL_DISPATCH(row<Function>)(function, x, x, out, n);
}

void function_row(PairFunction function, const float* a, const float* b, float* out, int64_t n) {
  RL_DISPATCH(row<PairFunction>)(function, a, b, out, n);
}

void function_row(DoubleFunction function, const double* x, double* out, int64_t n) {
  RL_DISPATCH(double_row)(function, x, out, n);
}

}  // namespace rushlight::compute
#endif
