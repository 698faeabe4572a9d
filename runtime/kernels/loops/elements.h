#pragma once

#include <complex>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "runtime/core/dtype.h"
#include "runtime/core/range.h"
#include "runtime/kernels/loops/half.h"

// The C++ type behind each dtype, the five that arithmetic is done in, and the rules that lead from one to another.
namespace rushlight::kernels {

// Unlike `bool`, this may hold whatever byte a file puts there.
struct Bool {
  Bool() = default;
  Bool(bool value) : byte(static_cast<uint8_t>(value)) {}
  operator bool() const { return byte != 0; }
  uint8_t byte;
};

using Complex = std::complex<double>;

template <class T>
inline constexpr DType kDTypeOf = std::is_same_v<T, uint8_t>               ? DType::UInt8
                                  : std::is_same_v<T, uint16_t>            ? DType::UInt16
                                  : std::is_same_v<T, uint32_t>            ? DType::UInt32
                                  : std::is_same_v<T, uint64_t>            ? DType::UInt64
                                  : std::is_same_v<T, int8_t>              ? DType::Int8
                                  : std::is_same_v<T, int16_t>             ? DType::Int16
                                  : std::is_same_v<T, int32_t>             ? DType::Int32
                                  : std::is_same_v<T, int64_t>             ? DType::Int64
                                  : std::is_same_v<T, Float16>             ? DType::Float16
                                  : std::is_same_v<T, BFloat16>            ? DType::BFloat16
                                  : std::is_same_v<T, float>               ? DType::Float32
                                  : std::is_same_v<T, double>              ? DType::Float64
                                  : std::is_same_v<T, std::complex<float>> ? DType::Complex64
                                  : std::is_same_v<T, Complex>             ? DType::Complex128
                                                                           : DType::Bool;

template <class T>
inline constexpr bool kIsComplex = kComplex.has(kDTypeOf<T>);
template <class T>
inline constexpr bool kIsFloat = kFloats.has(kDTypeOf<T>);
template <class T>
inline constexpr bool kIsInteger = std::is_integral_v<T> && !std::is_same_v<T, bool>;

inline constexpr DTypeSet kBools = {DType::Bool};
inline constexpr DTypeSet kHalves = {DType::Float16, DType::BFloat16};
inline constexpr DTypeSet kIntegrals = kIntegers | kBools | DTypeSet{DType::UInt64};
inline constexpr DTypeSet kInexact = kFloats | kComplex;
inline constexpr DTypeSet kRealNumbers = kIntegers | kFloats;
inline constexpr DTypeSet kNumbers = kRealNumbers | kComplex;
inline constexpr DTypeSet kIndices = {DType::Int32, DType::Int64};
inline constexpr DTypeSet kComputedFloats = {DType::Float32, DType::Float64};
inline constexpr DTypeSet kComputedReals = kComputedFloats | DTypeSet{DType::Int64};
inline constexpr DTypeSet kComputed = kComputedReals | DTypeSet{DType::Complex128};

// The type that elements of `dtype` are widened to for arithmetic.
constexpr DType computed_as(DType dtype) {
  if (kIntegrals.has(dtype)) return DType::Int64;
  if (kComplex.has(dtype)) return DType::Complex128;
  return dtype == DType::Float64 ? DType::Float64 : DType::Float32;
}

template <class T>
using Computed = std::conditional_t<
    kIsComplex<T>, Complex,
    std::conditional_t<kIsFloat<T>, std::conditional_t<std::is_same_v<T, double>, double, float>, int64_t>>;

// The type that long sums of T are kept in.
template <class T>
using Wide = std::conditional_t<kIsFloat<T>, double, Computed<T>>;

DType promote_types(DType a, DType b);
// Whether `to` is of the same kind as `from` or a later one, of bool, integer, float and complex.
bool can_cast(DType from, DType to);
DType real_type(DType dtype);
DType complex_type(DType dtype);

// Calls body(T()) for the type behind `dtype`, if that is in the set. Code is generated for the set's types only.
template <const DTypeSet& kSet, class Body>
void dispatch(DType dtype, const Body& body) {
  const auto attempt = [&](auto zero) {
    if constexpr (kSet.has(kDTypeOf<decltype(zero)>)) {
      if (dtype == kDTypeOf<decltype(zero)>) body(zero);
    }
  };
  const auto attempt_each = [&](auto... zeros) { (attempt(zeros), ...); };
  attempt_each(float(), double(), Float16(), BFloat16(), int64_t(), int32_t(), int16_t(), int8_t(), uint64_t(),
               uint32_t(), uint16_t(), uint8_t(), Bool(), std::complex<float>(), Complex());
}

// As `dispatch`, for code that only moves elements: one type stands for all those of its size.
template <class Body>
void dispatch_by_size(DType dtype, const Body& body) {
  switch (element_size(dtype)) {
    case 1:
      return body(uint8_t());
    case 2:
      return body(int16_t());
    case 4:
      return body(int32_t());
    case 8:
      return body(int64_t());
    default:
      return body(Complex());
  }
}

// Tensor.to(dtype). Integers wrap around; a float that no int64 can hold gives what x86 gives.
template <class To, class From>
To cast(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (kHalves.has(kDTypeOf<From>)) {
    return cast<To>(static_cast<float>(x));
  } else if constexpr (std::is_same_v<From, Bool>) {
    return cast<To>(static_cast<uint8_t>(x.byte != 0));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return x != From(0);
  } else if constexpr (kIsComplex<From> && !kIsComplex<To>) {
    return cast<To>(x.real());
  } else if constexpr (kIsComplex<To> && !kIsComplex<From>) {
    return To(static_cast<typename To::value_type>(x));
  } else if constexpr (kHalves.has(kDTypeOf<To>)) {
    return To(static_cast<float>(x));
  } else if constexpr (kIsFloat<From> && kIsInteger<To>) {
    if constexpr (std::is_same_v<To, uint64_t>) {
      if (x >= From(0x1p63) && x < From(0x1p64)) return static_cast<To>(x);
    }
    return static_cast<To>(std::abs(x) < From(0x1p63) ? static_cast<int64_t>(x) : std::numeric_limits<int64_t>::min());
  } else {
    return static_cast<To>(x);
  }
}

// Arithmetic that wraps around on integers, as PyTorch's does, where C++ leaves it undefined.
template <class T>
using Wrapping = std::conditional_t<kIsInteger<T>, uint64_t, T>;

template <class T>
T plus(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}
template <class T>
T minus(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}
template <class T>
T times(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  } else {
    return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
  }
}

template <class T>
bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression): unlike std::isnan, this takes every type.
}

// NaN on either side gives NaN.
template <class T>
T larger(T a, T b) {
  const T plain = a < b ? b : a;
  return is_nan(b) ? b : plain;
}
template <class T>
T smaller(T a, T b) {
  const T plain = b < a ? b : a;
  return is_nan(b) ? b : plain;
}

// The values that nothing is below or above.
template <class T>
inline constexpr T kBottom = kIsFloat<T> ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::lowest();
template <class T>
inline constexpr T kTop = kIsFloat<T> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kPi = 3.14159265358979323846;

// Python's // and %, for b != 0.
inline int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == -1) return minus<int64_t>(0, a);  // The least int64 would trap.
  return a / b - (int64_t{a % b != 0} & int64_t{(a ^ b) < 0});
}
inline int64_t floor_remainder(int64_t a, int64_t b) { return minus(a, times(floor_quotient(a, b), b)); }

// Not floor(a / b), whose quotient may round up to a whole number: 1 // 0.1 is 9. `rest` is fmod(a, b).
template <class T>
T floor_quotient_given(T a, T b, T rest) {
  const T whole = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  const T rounded = whole == 0 ? std::copysign(T(0), a / b) : std::nearbyint(whole);
  return b == 0 ? a / b : rounded;
}
template <class T, std::enable_if_t<kIsFloat<T>, int> = 0>
T floor_quotient(T a, T b) {
  return floor_quotient_given(a, b, std::fmod(a, b));
}

// C's / and %, for b != 0 if they are integers.
template <class T>
T truncated_quotient(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return std::trunc(a / b);
  } else {
    return b == -1 ? minus<T>(0, a) : a / b;
  }
}
template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return std::fmod(a, b);
  } else {
    return b == -1 ? 0 : a % b;
  }
}

// A negative exponent leaves a fraction, which truncates to 0 unless the base is 1 or -1.
inline int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
  int64_t power = 1;
  for (; exponent > 0; exponent /= 2, base = times(base, base)) {
    if (exponent % 2 == 1) power = times(power, base);
  }
  return power;
}

}  // namespace rushlight::kernels
