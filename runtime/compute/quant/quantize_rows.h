#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/compute/quant/quantized_weights.h"

// Turns the left side of a product into integers. Each step rounds as exir/quantize/rounding.py does and no sum depends
// on its order, so the integers are the same on every processor.
namespace rushlight::compute {

// Rows of int8 or int16, as the weights' format and `widens_rows` say, with zeros to fill the last step.
struct IntegerRows {
  std::byte* data = nullptr;
  int64_t stride = 0;       // In bytes.
  float* scales = nullptr;  // [groups, rows]
  // [spans, rows]. Added to a span's product, each makes up for the format's zero in the weights. It is an int32, or
  // the two int16s of a narrow accumulation.
  int32_t* offsets = nullptr;
  int64_t scale_stride = 0;  // From one group or span to the next.

  IntegerRows from_row(int64_t row) const {
    return {data + row * stride, stride, scales + row, offsets + row, scale_stride};
  }
};

// Where a column of weights has one scale, that is applied last. The rows' scales are stored divided by this, so that
// the sums have room until then.
constexpr float headroom(const WeightFormat& format) { return format.has_group_scales ? 1 : 512; }

// Gives each group a scale of its own, which is NaN if an element is not finite. With 8 bits the largest element
// becomes 127. With 16 the scale also keeps the group's norm below 46,340, the root of 2^31, as that of the weights
// is, so by Cauchy-Schwarz their product fits int32. For bounded weights it keeps their bound, and also two
// neighbours' sum within 128, so that their products with unsigned bytes cannot saturate an int16.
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
