// Mathematical functions of one tensor.

#include <cmath>
#include <limits>
#include <type_traits>

#include "runtime/kernels/aten/shared/functors.h"
#include "runtime/kernels/loops/rounding.h"

namespace rushlight::kernels {
namespace {

using compute::Function;
using compute::Unary;

// musl, which WebAssembly has too, gives a number for some arguments far below 1.
template <class T>
T checked_acosh(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    if (x < 1) return std::numeric_limits<T>::quiet_NaN();
  }
  return std::acosh(x);
}

// A function of <cmath> that has a SIMD loop.
// NOLINTNEXTLINE(bugprone-macro-parentheses): `dtypes` is a template argument.
#define RL_LIBM(Name, function, simd, dtypes) RL_FUNCTOR(Name, (T x), function(x), WithRow<simd, ToFloat<dtypes>>)
RL_LIBM(Acos, std::acos, Function::Acos, kAllDTypes);
RL_LIBM(Acosh, checked_acosh, Function::Acosh, kAllDTypes);
RL_LIBM(Asin, std::asin, Function::Asin, kAllDTypes);
RL_LIBM(Asinh, std::asinh, Function::Asinh, kAllDTypes);
RL_LIBM(Atan, std::atan, Function::Atan, kAllDTypes);
RL_LIBM(Atanh, std::atanh, Function::Atanh, kAllDTypes);
RL_LIBM(Cos, std::cos, Function::Cos, kAllDTypes);
RL_LIBM(Cosh, std::cosh, Function::Cosh, kAllDTypes);
RL_LIBM(Sin, std::sin, Function::Sin, kAllDTypes);
RL_LIBM(Sinh, std::sinh, Function::Sinh, kAllDTypes);
RL_LIBM(Tan, std::tan, Function::Tan, kAllDTypes);
RL_LIBM(Log10, std::log10, Function::Log10, kAllDTypes);
RL_LIBM(Sqrt, std::sqrt, Unary::Sqrt, kAllDTypes);
RL_LIBM(Erfc, std::erfc, Function::Erfc, kReals);
RL_LIBM(Exp2, std::exp2, Function::Exp2, kReals);
RL_LIBM(Expm1, std::expm1, Function::Expm1, kReals);
RL_LIBM(Log1P, std::log1p, Function::Log1p, kReals);
RL_LIBM(Log2, std::log2, Function::Log2, kReals);
RL_LIBM(Erf, std::erf, Unary::Erf, kReals);

// These have one for float64 too.
template <Unary kFunction, compute::DoubleFunction kOfDoubles>
struct WithBothRows : WithRow<kFunction, ToFloat<>> {
  static void double_row(double* out, const double* x, int64_t n) { compute::function_row(kOfDoubles, x, out, n); }
};
RL_FUNCTOR(Exp, (T x), std::exp(x), WithBothRows<Unary::Exp, compute::DoubleFunction::Exp>);
RL_FUNCTOR(Log, (T x), std::log(x), WithBothRows<Unary::Log, compute::DoubleFunction::Log>);
RL_FUNCTOR(Tanh, (T x), std::tanh(x), WithBothRows<Unary::Tanh, compute::DoubleFunction::Tanh>);

RL_FUNCTOR(Rsqrt, (T x), T(1) / std::sqrt(x), WithRow<Unary::Rsqrt, ToFloat<>>);
RL_FUNCTOR(Reciprocal, (T x), T(1) / x, ToFloat<>);

struct Erfinv : WithRow<Function::Erfinv, ToFloat<kReals>> {
  template <class T>
  T operator()(T x) const {
    const double y = std::abs(x);
    if (!(y < 1)) return y == 1 ? x * kTop<T> : T(kNaN);
    // Winitzki's estimate is within 0.2%, and each step of Halley's method triples the digits that are right.
    constexpr double kShape = 0.147;
    const double logarithm = std::log1p(-y * y);
    const double middle = 2 / (kPi * kShape) + logarithm / 2;
    double root = std::sqrt(std::sqrt(middle * middle - logarithm / kShape) - middle);
    for (int step = 0; step < 3; ++step) {
      const double excess = y < 0.5 ? std::erf(root) - y : (1 - y) - std::erfc(root);
      const double newton = excess * std::sqrt(kPi) / 2 * std::exp(root * root);
      root -= newton / (1 + root * newton);
    }
    return std::copysign(static_cast<T>(root), x);
  }
};

// A negative `eps` stands for none.
struct Logit : ToFloat<kReals> {
  static constexpr int kPromoted = 1;
  template <class T>
  static T odds(T x, T eps) {
    const T bounded = x < eps ? eps : smaller(x, 1 - eps);
    const T p = eps < 0 ? x : bounded;
    return p / (1 - p);
  }
  template <class T>
  T operator()(T x, T eps) const {
    return std::log(odds(x, eps));
  }
  static void float_row(float* out, const float* const* in, int64_t n) {
    fill_row(out, n, [x = in[0], eps = in[1][0]](int64_t i) { return odds(x[i], eps); });
    compute::unary_row(Unary::Log, out, out, n);
  }
};

Status logit(Job& job) { return map<Logit>(job, job.out(), {job[0], job.has(1) ? job.real(1) : -1.0}); }

struct Abs : Takes<kNumbers> {
  static constexpr DTypeSet kUnwidened = kIntegers;
  template <class T>
  auto operator()(T x) const {
    if constexpr (kIsInteger<T>) {
      return x > 0 ? x : minus<T>(0, x);
    } else if constexpr (kIsComplex<T>) {
      // std::abs is slow, and needed only where the squares overflow or vanish.
      const double squares = x.real() * x.real() + x.imag() * x.imag();
      return std::isnormal(squares) ? std::sqrt(squares) : std::abs(x);
    } else {
      return std::abs(x);
    }
  }
};

struct Neg : Unwidened<Takes<kNumbers>> {
  template <class T>
  T operator()(T x) const {
    if constexpr (kIsInteger<T>) {
      return minus<T>(0, x);
    } else {
      return -x;
    }
  }
};

// NaN gives 0.
RL_FUNCTOR(Sign, (T x), T(x > 0 ? 1 : 0) - T(x < 0 ? 1 : 0), Takes<kReals>);

struct Conjugate : Elementwise {
  static constexpr DTypeSet kUnwidened = {DType::Complex64};
  template <class T>
  T operator()(T x) const {
    if constexpr (kIsComplex<T>) {
      return std::conj(x);
    } else {
      return x;
    }
  }
};

RL_FUNCTOR(Round, (T x), kIsFloat<T> ? static_cast<T>(std::nearbyint(x)) : x, Takes<kRealNumbers>);
RL_FUNCTOR(Floor, (T x), kIsFloat<T> ? static_cast<T>(std::floor(x)) : x, Takes<kRealNumbers>);
RL_FUNCTOR(Ceil, (T x), kIsFloat<T> ? static_cast<T>(std::ceil(x)) : x, Takes<kRealNumbers>);
RL_FUNCTOR(Trunc, (T x), kIsFloat<T> ? static_cast<T>(std::trunc(x)) : x, Takes<kRealNumbers>);

constexpr Operator kRows[] = {
    map_op<Conjugate>("aten::_conj_physical.out", "TO"),
    map_op<Abs>("aten::abs.out", "TO"),
    map_op<Acos>("aten::acos.out", "TO"),
    map_op<Acosh>("aten::acosh.out", "TO"),
    map_op<Asin>("aten::asin.out", "TO"),
    map_op<Asinh>("aten::asinh.out", "TO"),
    map_op<Atan>("aten::atan.out", "TO"),
    map_op<Atanh>("aten::atanh.out", "TO"),
    map_op<Ceil>("aten::ceil.out", "TO"),
    map_op<Cos>("aten::cos.out", "TO"),
    map_op<Cosh>("aten::cosh.out", "TO"),
    map_op<Erf>("aten::erf.out", "TO"),
    map_op<Erfc>("aten::erfc.out", "TO"),
    map_op<Erfinv>("aten::erfinv.out", "TO"),
    map_op<Exp>("aten::exp.out", "TO"),
    map_op<Exp2>("aten::exp2.out", "TO"),
    map_op<Expm1>("aten::expm1.out", "TO"),
    map_op<Floor>("aten::floor.out", "TO"),
    map_op<Log>("aten::log.out", "TO"),
    map_op<Log10>("aten::log10.out", "TO"),
    map_op<Log1P>("aten::log1p.out", "TO"),
    map_op<Log2>("aten::log2.out", "TO"),
    op<logit>("aten::logit.out", "Tn?O", kReals),
    map_op<Neg>("aten::neg.out", "TO"),
    map_op<Reciprocal>("aten::reciprocal.out", "TO"),
    map_op<Round>("aten::round.out", "TO"),
    map_op<Rsqrt>("aten::rsqrt.out", "TO"),
    map_op<Sign>("aten::sign.out", "TO"),
    map_op<Sin>("aten::sin.out", "TO"),
    map_op<Sinh>("aten::sinh.out", "TO"),
    map_op<Sqrt>("aten::sqrt.out", "TO"),
    map_op<Tan>("aten::tan.out", "TO"),
    map_op<Tanh>("aten::tanh.out", "TO"),
    map_op<Trunc>("aten::trunc.out", "TO"),
};

}  // namespace

extern constexpr Span<const Operator> kUnaryOps = selected<kRows>();

}  // namespace rushlight::kernels
