#pragma once

#include "runtime/compute/calibrated/byte_layer.h"

// Winograd's F(4×4, 3×3) in integers, which gives exactly the sums of the plain way with a quarter of its products.
//
// The transforms of bytes fit 16 bits. Those of the weights are left without their fractions, so the result is 576
// times too large, and may wrap. But 576 is 9 * 64, and 9 has an inverse modulo 2^32, so a sum is known modulo 2^26.
// That is enough if it lies within 2^25 of the sum for an image of 128s, as it must if the weights' magnitudes add up
// to under 2^18.
namespace rushlight::compute {

bool fits_byte_winograd(const Geometry& geometry);
// Whether it is exact for these weights, and quicker on this processor.
bool byte_winograd_pays(const ByteLayer& layer);
Scratch byte_winograd_scratch(const Geometry& geometry);
void convolve_by_winograd(const ByteLayer& layer, const Workspace& workspace);

}  // namespace rushlight::compute
