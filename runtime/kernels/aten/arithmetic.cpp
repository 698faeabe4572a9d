// Element-wise arithmetic on two operands.

#include <cmath>

#include "runtime/kernels/aten/shared/functors.h"

namespace rushlight::kernels {
namespace {

using compute::Binary;
using compute::PairFunction;

struct Arithmetic : Elementwise {
  static constexpr int kPromoted = 2;
  static constexpr bool kPreciseScalars = true;
};

struct Dividing : Takes<kRealNumbers> {
  static constexpr bool kDivides = true;
};

RL_FUNCTOR(Add, (T a, T b), plus(a, b), WithRow<Binary::Add, Unwidened<Elementwise>>);
RL_FUNCTOR(Sub, (T a, T b), minus(a, b), WithRow<Binary::Sub, Unwidened<Takes<kNumbers>>>);

struct AddScaled : Unwidened<Elementwise> {
  static constexpr int kPromoted = 2;
  template <class T>
  T operator()(T a, T b, T alpha) const {
    return plus(a, times(alpha, b));
  }
};

struct SubScaled : Unwidened<Takes<kNumbers>> {
  static constexpr int kPromoted = 2;
  template <class T>
  T operator()(T a, T b, T alpha) const {
    return minus(a, times(alpha, b));
  }
};

template <class Plain, class Scaled, int kFirst = 0>
Status with_alpha(Job& job) {
  const Value& a = job[kFirst];
  const Value& b = job[1 - kFirst];
  if (job.real(2) == 1) return map<Plain>(job, job.out(), {a, b});
  const Operand operands[] = {a, b};
  RL_CHECK(job[2].kind() != Value::Kind::Double || kInexact.has(result_type(operands)),
           "alpha must be an integer for integer tensors, got {}", job.real(2));
  return map<Scaled>(job, job.out(), {a, b, job[2]});
}

RL_FUNCTOR(Mul, (T a, T b), times(a, b), WithRow<Binary::Mul, Unwidened<Arithmetic>>);

// Smith's method, as in PyTorch: scaling by the divisor's larger part keeps the squares from overflowing.
template <class T>
std::complex<T> complex_quotient(T a, T b, T c, T d) {
  const bool turns = std::abs(c) < std::abs(d);  // Both sides are then multiplied by -i.
  const T real = turns ? b : a;
  const T imaginary = turns ? -a : b;
  const T large = turns ? d : c;
  const T small = turns ? -c : d;
  const bool is_zero = c == 0 && d == 0;
  const T ratio = small / large;
  const T scale = 1 / (is_zero ? 0 : large + small * ratio);
  return {(is_zero ? a : real + imaginary * ratio) * scale, (is_zero ? b : imaginary - real * ratio) * scale};
}

struct Div : WithRow<Binary::Div, Unwidened<Arithmetic>> {
  static constexpr bool kToFloat = true;
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (kIsComplex<T>) {
      return complex_quotient(a.real(), a.imag(), b.real(), b.imag());
    } else {
      return a / b;
    }
  }
};

struct FloorDiv : Dividing {
  static constexpr bool kPreciseScalars = true;
  template <class T>
  T operator()(T a, T b) const {
    return floor_quotient(a, b);
  }
  static void float_row(float* out, const float* const* in, int64_t n) {
    FloatRow rest;
    compute::function_row(PairFunction::Fmod, in[0], in[1], rest, n);
    fill_row(out, n, [a = in[0], b = in[1], &rest](int64_t i) { return floor_quotient_given(a[i], b[i], rest[i]); });
  }
};

struct TruncDiv : Dividing {
  static constexpr bool kPreciseScalars = true;
  template <class T>
  T operator()(T a, T b) const {
    return truncated_quotient(a, b);
  }
};

Status divide_and_round(Job& job) {
  if (!job.has(2)) return map<Div>(job, job.out(), {job[0], job[1]});
  if (job.string(2) == "floor") return map<FloorDiv>(job, job.out(), {job[0], job[1]});
  RL_CHECK(job.string(2) == "trunc", "rounding_mode must be None, 'floor' or 'trunc', got '{}'", job.string(2));
  const Operand operands[] = {job[0], job[1]};
  if (!kHalves.has(result_type(operands)) || !job[1].is_tensor() || job.tensor(1).rank() == 0) {
    return map<TruncDiv>(job, job.out(), {job[0], job[1]});
  }
  // PyTorch rounds the quotient to 16 bits before it truncates.
  RL_TRY(map<Div>(job, job.out(), {job[0], job[1]}));
  return map<TruncDiv>(job, job.out(), {job.out(), 1.0});
}

RL_FUNCTOR(Fmod, (T a, T b), truncated_remainder(a, b), WithRow<PairFunction::Fmod, Dividing>);

// Takes the sign of the divisor.
struct Remainder : Dividing {
  template <class T>
  static T turned(T rest, T b) {
    return (int{rest != 0} & int{(rest < 0) != (b < 0)}) != 0 ? plus(rest, b) : rest;
  }
  template <class T>
  T operator()(T a, T b) const {
    return turned(truncated_remainder(a, b), b);
  }
  static void float_row(float* out, const float* const* in, int64_t n) {
    FloatRow rest;
    compute::function_row(PairFunction::Fmod, in[0], in[1], rest, n);
    fill_row(out, n, [b = in[1], &rest](int64_t i) { return turned(rest[i], b[i]); });
  }
};

struct Pow : WithRow<PairFunction::Pow, Elementwise> {
  template <class T>
  T operator()(T base, T exponent) const {
    if constexpr (kIsInteger<T>) {
      return integer_power(base, exponent);
    } else if constexpr (kIsComplex<T>) {
      return exponent == T(0) ? T(1) : std::pow(base, exponent);
    } else {
      return std::pow(base, exponent);
    }
  }
};

// The exponent is kHalfSteps / 2. These are quicker, and PyTorch too takes a root for 0.5, which differs at -inf.
template <int kHalfSteps>
struct FixedPow : ToFloat<> {
  template <class T>
  T operator()(T x, T /*exponent*/) const {
    const T power = kHalfSteps == 1 || kHalfSteps == -1   ? std::sqrt(x)
                    : kHalfSteps == 2 || kHalfSteps == -2 ? x
                    : kHalfSteps == 6                     ? times(times(x, x), x)
                                                          : times(x, x);
    return kHalfSteps < 0 ? T(1) / power : power;
  }
};

Status power_of_number(Job& job) {
  const double exponent = job.real(1);
  const std::initializer_list<Operand> operands = {job[0], job[1]};
  if (kIntegrals.has(result_type({operands.begin(), operands.size()}))) {
    RL_CHECK(exponent >= 0, "integers cannot be raised to the negative power {}", exponent);
    return map<Pow>(job, job.out(), operands);
  }
  if (exponent == 2) return map<FixedPow<4>>(job, job.out(), operands);
  if (exponent == 3) return map<FixedPow<6>>(job, job.out(), operands);
  if (exponent == 0.5) return map<FixedPow<1>>(job, job.out(), operands);
  if (exponent == -0.5) return map<FixedPow<-1>>(job, job.out(), operands);
  if (exponent == -1) return map<FixedPow<-2>>(job, job.out(), operands);
  if (exponent == -2) return map<FixedPow<-4>>(job, job.out(), operands);
  return map<Pow>(job, job.out(), operands);
}

RL_FUNCTOR(Atan2, (T a, T b), std::atan2(a, b), WithRow<PairFunction::Atan2, ToFloat<kReals>>);
RL_FUNCTOR(Copysign, (T a, T b), std::copysign(a, b), ToFloat<kReals>);

struct Hypot : ToFloat<kReals> {
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (std::is_same_v<T, float>) {
      // In float64 the squares can neither overflow nor vanish. Infinity beats NaN.
      const auto length = static_cast<T>(std::sqrt(double{a} * a + double{b} * b));
      return (int{std::abs(a) == kTop<T>} | int{std::abs(b) == kTop<T>}) != 0 ? kTop<T> : length;
    } else {
      return std::hypot(a, b);
    }
  }
};

struct Nextafter : Takes<kComputedFloats> {
  template <class T>
  T operator()(T a, T b) const {
    // Floats of one sign are in the order of their bits.
    using Bits = std::conditional_t<std::is_same_v<T, float>, uint32_t, uint64_t>;
    const T neighbour = bit_cast<T>((a < b) == (a > 0) ? bit_cast<Bits>(a) + 1 : bit_cast<Bits>(a) - 1);
    const T next = a == 0 ? std::copysign(std::numeric_limits<T>::denorm_min(), b) : neighbour;
    return (int{a < b} | int{a > b}) != 0 ? next : (a == b ? b : a + b);
  }
};

struct Gcd : Takes<kIntegers> {
  template <class T>
  T operator()(T a, T b) const {
    while (b != 0) a = std::exchange(b, truncated_remainder(a, b));
    return a < 0 ? minus<T>(0, a) : a;
  }
};

struct FromParts : Takes<kComputedFloats> {
  template <class T>
  std::complex<T> operator()(T real, T imaginary) const {
    return {real, imaginary};
  }
};

constexpr Operator kRows[] = {
    op<with_alpha<Add, AddScaled>>("aten::add.Scalar_out", "TnnO"),
    op<with_alpha<Add, AddScaled>>("aten::add.out", "TTnO"),
    map_op<Atan2>("aten::atan2.out", "TTO"),
    op<map_arguments<FromParts>>("aten::complex.out", "TTO", kComputedFloats | kComplex),
    map_op<Copysign>("aten::copysign.out", "TTO"),
    op<divide_and_round>("aten::div.Scalar_mode_out", "Tns?O"),
    map_op<Div>("aten::div.Scalar_out", "TnO"),
    map_op<Div>("aten::div.out", "TTO"),
    op<divide_and_round>("aten::div.out_mode", "TTs?O"),
    map_op<FloorDiv>("aten::floor_divide.out", "TTO"),
    map_op<Fmod>("aten::fmod.Scalar_out", "TnO"),
    map_op<Fmod>("aten::fmod.Tensor_out", "TTO"),
    map_op<Gcd>("aten::gcd.out", "TTO"),
    map_op<Hypot>("aten::hypot.out", "TTO"),
    map_op<Mul>("aten::mul.Scalar_out", "TnO"),
    map_op<Mul>("aten::mul.out", "TTO"),
    map_op<Nextafter>("aten::nextafter.out", "TTO"),
    map_op<Pow>("aten::pow.Scalar_out", "nTO"),
    op<power_of_number>("aten::pow.Tensor_Scalar_out", "TnO"),
    map_op<Pow>("aten::pow.Tensor_Tensor_out", "TTO"),
    map_op<Remainder>("aten::remainder.Scalar_Tensor_out", "nTO"),
    map_op<Remainder>("aten::remainder.Scalar_out", "TnO"),
    map_op<Remainder>("aten::remainder.Tensor_out", "TTO"),
    op<with_alpha<Sub, SubScaled, 1>>("aten::rsub.Scalar_out", "TnnO", kNumbers),
    op<with_alpha<Sub, SubScaled>>("aten::sub.Scalar_out", "TnnO", kNumbers),
    op<with_alpha<Sub, SubScaled>>("aten::sub.out", "TTnO", kNumbers),
};

}  // namespace

extern constexpr Span<const Operator> kArithmeticOps = selected<kRows>();

}  // namespace rushlight::kernels
