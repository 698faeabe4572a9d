#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/quant/quantized_weights.h"

// What a file may leave to the processor. A small layer has little to gain, and gives the same results everywhere.
namespace rushlight::compute {

// An estimate of whether this processor would do a layer sooner with the weights as floats, and no rounding of its
// input. A linear layer is a convolution of lone pixels.
bool are_floats_quicker(const Geometry& geometry, const QuantizedWeights& weights);

// Whether rows should keep the bounds that those weights keep. A dot product has no use for them, and they cost time
// and a little precision.
bool needs_bounds(const QuantizedWeights& weights, int64_t columns);

}  // namespace rushlight::compute
