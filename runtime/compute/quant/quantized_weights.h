#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/compute/gemm/microkernel.h"
#include "runtime/compute/simd/tasks.h"

namespace rushlight::compute {

// Matrices of [depth, columns] as integers with scales, in the panels of microkernel.h. A row of a panel is still one
// cache line, called a step, in which each column has four bytes:
//
//   16 bits   two consecutive weights, signed
//    8 bits   four, each plus 128 and never -128
//    4 bits   eight, each plus 8: the first four in the bytes' low halves, and the others in the high ones
//
// The narrow ones are unsigned because x86 multiplies unsigned bytes by signed ones, and activations have signs.
// Weights of zero fill the last step and the last panel.
struct QuantizedWeights {
  static constexpr int64_t kStepBytes = kPanel * 4;

  int bits = 8;
  int64_t depth = 0;
  int64_t group = 0;                  // How many consecutive terms are summed as integers. A multiple of kGroupUnit.
  const std::byte* panels = nullptr;  // [panels, steps(), kPanel, 4]
  const std::byte* scales = nullptr;  // [panels, scale_rows(), kPanel] of float32, or for 4 bits of bfloat16.

  int64_t step_depth() const { return 32 / bits; }
  int64_t steps() const { return divide_up(depth, step_depth()); }
  int64_t groups() const { return divide_up(depth, group); }
  // With 8 bits, a column's groups share one scale.
  int64_t scale_rows() const { return bits == 8 ? 1 : groups(); }
  int64_t scale_row_bytes() const { return kPanel * (bits == 4 ? 2 : 4); }
  int64_t panel_bytes() const { return steps() * kStepBytes; }
  int64_t panel_scale_bytes() const { return scale_rows() * scale_row_bytes(); }

  QuantizedWeights from_panel(int64_t panel) const {
    return {bits, depth, group, panels + panel * panel_bytes(), scales + panel * panel_scale_bytes()};
  }
};

inline constexpr int64_t kGroupUnit = 32;
// The longest group whose sum cannot leave int32. quantize_rows.h says why that holds for 16 bits.
constexpr int64_t longest_group(int64_t bits) { return bits == 16 ? 128 : 16384; }

// The first panel as floats, with its rows `stride` apart. Only the first `columns` are written.
void dequantize_panel(const QuantizedWeights& weights, int64_t columns, float* out, int64_t stride);
// One column, counted through all the panels.
void dequantize_column(const QuantizedWeights& weights, int64_t column, float* out);

}  // namespace rushlight::compute
