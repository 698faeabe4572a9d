#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/quant/quantized_weights.h"

namespace rushlight::compute {

// An estimate of whether this processor would do a layer sooner with the weights as floats, and no rounding of its
// input. A linear layer is a convolution of lone pixels. A small layer always stays in integers, so that its results
// are the same everywhere.
bool are_floats_quicker(const Geometry& geometry, const QuantizedWeights& weights);

}  // namespace rushlight::compute
