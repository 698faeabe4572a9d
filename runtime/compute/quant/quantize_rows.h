#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/compute/quant/quantized_weights.h"

// Turns the left side of a product into integers. Each step rounds as exir/quantize/rounding.py does and no sum depends
// on its order, so the integers are the same on every processor.
namespace rushlight::compute {

// What a product needs to know of one group of one row.
struct GroupScale {
  float scale;
  int32_t offset;  // Added to the group's product, it makes up for the format's zero in each weight.
};

// Rows of int8 or int16, as the weights' format says, with zeros to fill the last step.
struct IntegerRows {
  std::byte* data = nullptr;
  int64_t stride = 0;            // In bytes.
  GroupScale* scales = nullptr;  // [groups, rows]
  int64_t scale_stride = 0;      // From one group to the next.

  IntegerRows from_row(int64_t row) const { return {data + row * stride, stride, scales + row, scale_stride}; }
};

// Gives each group a scale of its own, which is NaN if an element is not finite. With 8 bits the largest element
// becomes 127. With 16 the scale also keeps the group's norm below 46,340, the root of 2^31, as that of the weights
// is, so by Cauchy-Schwarz their product fits int32.
void quantize_rows(const QuantizedWeights& weights, const float* x, int64_t stride, int64_t rows,
                   const IntegerRows& out);

// Ranges that were fixed at export: x becomes round(x * multiplier) + zero_point, clamped to int8.
struct Calibration {
  const float* multipliers = nullptr;  // One for each element of a row.
  int zero_point = 0;
};

// Rounds rows of `n` floats to rows of `n` bytes. Returns whether all were finite: for the others no byte can stand.
bool round_rows(const Calibration& calibration, const float* x, int64_t stride, int64_t rows, int64_t n, std::byte* out,
                int64_t out_stride);

struct Runs {
  int64_t count;
  int64_t bytes;
  int64_t stride;  // From one run to the next.
};
// Makes each row from runs of bytes. They are read and written in whole vectors, so both need a cache line to spare.
void join_runs(const std::byte* from, int64_t stride, Runs runs, int64_t rows, std::byte* out, int64_t out_stride);

// Completes rows of rounded bytes: fills the last step, and writes the offsets and scales of 1.
void sum_rows(const QuantizedWeights& weights, int64_t rows, const IntegerRows& out);

}  // namespace rushlight::compute
