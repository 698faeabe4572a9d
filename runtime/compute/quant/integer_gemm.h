#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/gemm/gemm.h"
#include "runtime/compute/quant/quantize_rows.h"

// Matrix products and convolutions in integers. They take floats and give floats: each thread quantizes the rows that
// it is about to multiply. A row that is not finite gives NaN.
namespace rushlight::compute {

struct QuantizedLayer {
  QuantizedWeights weights;  // One matrix after another, each in whole panels.
  Calibration calibration;   // For 8 bits, with multipliers for each matrix. Without any, the rows choose their scales.
};

// Enough for any product with no more rows.
Scratch gemm_scratch(const QuantizedLayer& layer, int64_t rows);
// The layer stands in for the product's right side. The rows of the left side are contiguous, or gathered.
void multiply(const Gemm& product, const QuantizedLayer& layer, const Workspace& workspace);

// As in convolution.h. A calibration has the same multipliers for each tap.
Scratch convolution_scratch(const Geometry& geometry, const QuantizedLayer& layer);
void convolve(const Geometry& geometry, const float* in, const QuantizedLayer& layer, const Epilogue& epilogue,
              float* out, const Workspace& workspace);

}  // namespace rushlight::compute
