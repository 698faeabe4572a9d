#pragma once

#include "runtime/compute/vecmath/any_row.h"
#include "runtime/kernels/loops/map.h"
#include "runtime/kernels/loops/plane.h"

// Bases for element-wise functors, by what they accept.
namespace rushlight::kernels {

template <const DTypeSet& kAccepted>
struct Takes : Elementwise {
  static constexpr DTypeSet kDTypes = kAccepted;
};

// For functions whose result is a float even if the operands are integers.
template <const DTypeSet& kAccepted = kAllDTypes>
struct ToFloat : Takes<kAccepted> {
  static constexpr bool kToFloat = true;
};

// For what is so cheap that widening its operands would take most of the time.
template <class Base>
struct Unwidened : Base {
  static constexpr DTypeSet kUnwidened = kIntegers | DTypeSet{DType::Complex64};
};

// A functor that is one expression in its parameters, which have type T. The last argument is its base.
#define RL_FUNCTOR(Name, parameters, result, ...) \
  struct Name : __VA_ARGS__ {                     \
    template <class T>                            \
    T operator() parameters const {               \
      return result;                              \
    }                                             \
  }

// Adds a SIMD loop for float32 to another base.
template <auto kFunction, class Base>
struct WithRow : Base {
  static void float_row(float* out, const float* const* in, int64_t n) { compute::any_row<kFunction>(in, out, n); }
};

// Room for a step of a `float_row` that takes several.
using FloatRow = float[kBlockBytes / sizeof(float)];

template <class Element>
void fill_row(float* out, int64_t n, const Element& element) {
  vectorized([=] {
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) out[i] = element(i);
  });
}

}  // namespace rushlight::kernels
