#pragma once

#include "runtime/kernels/loops/elements.h"

namespace rushlight::kernels {

// An integer that sorts as the number does, with NaN last, so that one sort serves every dtype.
template <class T>
int64_t sort_key(T x) {
  if constexpr (kIsFloat<T>) {
    const auto magnitude = bit_cast<int64_t>(std::abs(static_cast<double>(x)));
    return is_nan(x) ? kTop<int64_t> : (x < 0 ? -magnitude : magnitude);
  } else {
    return x;
  }
}

}  // namespace rushlight::kernels
