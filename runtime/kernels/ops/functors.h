#pragma once

#include "runtime/compute/rows.h"
#include "runtime/kernels/loops/map.h"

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

// Adds a SIMD loop for float32 to another base.
template <auto kFunction, class Base>
struct WithRow : Base {
  static void float_row(float* out, const float* const* in, int64_t n) {
    using Function = decltype(kFunction);
    if constexpr (std::is_same_v<Function, compute::Unary>) {
      compute::unary_row(kFunction, in[0], out, n);
    } else if constexpr (std::is_same_v<Function, compute::Binary>) {
      compute::binary_row(kFunction, in[0], in[1], out, n);
    } else {
      compute::activate_row({kFunction}, in[0], out, n);
    }
  }
};

}  // namespace rushlight::kernels
