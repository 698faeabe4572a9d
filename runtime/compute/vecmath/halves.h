#pragma once

#include <cstdint>

// Conversions between floats and the bits of 16-bit ones. Most processors have instructions for float16.
namespace rushlight::compute {

void widen_halves(const uint16_t* x, float* out, int64_t n);
// These round to nearest, ties to even.
void narrow_to_halves(const float* x, uint16_t* out, int64_t n);
void narrow_to_bfloat16(const float* x, uint16_t* out, int64_t n);

}  // namespace rushlight::compute
