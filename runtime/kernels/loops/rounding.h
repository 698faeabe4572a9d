#pragma once

#include <cmath>
#include <limits>

#include "runtime/kernels/loops/elements.h"

namespace rushlight::kernels {

// Ties go to even. Unlike std::nearbyint, this vectorizes on every processor.
template <class T>
T nearest_whole(T x) {
  if constexpr (kIsFloat<T>) {
    constexpr T kAllWhole = 1 / std::numeric_limits<T>::epsilon();
    const T size = std::abs(x);
    return std::copysign(size < kAllWhole ? size + kAllWhole - kAllWhole : size, x);
  } else {
    return x;
  }
}

}  // namespace rushlight::kernels
