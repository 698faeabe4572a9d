#pragma once

#include <cstdint>

// Conversions between floats and the bits of float16, for which most processors have instructions.
namespace rushlight::compute {

void widen_halves(const uint16_t* x, float* out, int64_t n);
// Rounds to nearest, ties to even.
void narrow_to_halves(const float* x, uint16_t* out, int64_t n);

}  // namespace rushlight::compute
