#pragma once

#include <type_traits>

#include "runtime/compute/vecmath/functions.h"
#include "runtime/compute/vecmath/rows.h"

// The loops of rows.h and functions.h under one name. `kFunction` is of any of their families, or an activation's kind.
namespace rushlight::compute {

template <auto kFunction>
inline constexpr int kArity =
    std::is_same_v<decltype(kFunction), Binary> || std::is_same_v<decltype(kFunction), PairFunction> ? 2 : 1;

template <auto kFunction>
void any_row(const float* const* in, float* out, int64_t n) {
  using Family = decltype(kFunction);
  if constexpr (std::is_same_v<Family, Unary>) {
    unary_row(kFunction, in[0], out, n);
  } else if constexpr (std::is_same_v<Family, Binary>) {
    binary_row(kFunction, in[0], in[1], out, n);
  } else if constexpr (std::is_same_v<Family, Function>) {
    function_row(kFunction, in[0], out, n);
  } else if constexpr (std::is_same_v<Family, PairFunction>) {
    function_row(kFunction, in[0], in[1], out, n);
  } else {
    activate_row({kFunction}, in[0], out, n);
  }
}

}  // namespace rushlight::compute
