#pragma once

namespace rushlight::kernels {

// Keys' cubic convolution kernel with parameter `a`, for a distance within [0, 2].
template <class T>
T cubic_weight(T distance, T a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

}  // namespace rushlight::kernels
