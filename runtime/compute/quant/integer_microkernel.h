#pragma once

#include "runtime/compute/quant/quantize_rows.h"
#include "runtime/compute/vecmath/activation.h"

// The integer microkernels: the inner loop of every quantized GEMM.
namespace rushlight::compute {

// out = epilogue(left * right), where the right side has at most kStripPanels panels, unless it is streamed.
struct IntegerStrip {
  int64_t rows = 0;
  int64_t columns = 0;
  IntegerRows left;
  QuantizedWeights right;
  float* out = nullptr;
  int64_t out_stride = 0;
  Epilogue epilogue;
  QuantizedWeights upcoming;  // Fetched into the cache meanwhile.
  bool is_far = false;        // As in Strip.
  bool is_streamed = false;   // For a few rows. What lies after `right` is fetched, in place of `upcoming`.
};

// On the calling thread. Each group is summed exactly, and the groups are added in order as floats.
void run_microkernel(const IntegerStrip& strip);

}  // namespace rushlight::compute
