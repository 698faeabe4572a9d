#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/compute/gemm/microkernel.h"
#include "runtime/compute/quant/weight_formats.h"
#include "runtime/core/range.h"

namespace rushlight::compute {

inline constexpr int64_t kGroupUnit = 32;

// Matrices of [depth, columns] as integers with scales, in the panels of gemm/microkernel.h. A row of a panel is still
// one cache line, called a step, in which each column has a word of consecutive weights. Weights of zero fill the last
// step and the last panel.
struct QuantizedWeights {
  static constexpr int64_t kStepBytes = kPanel * 4;

  const WeightFormat* format = nullptr;
  int64_t depth = 0;
  int64_t group = 0;                  // How many consecutive terms of a row share a scale. A multiple of kGroupUnit.
  const std::byte* panels = nullptr;  // [panels, steps(), kPanel, 4]
  const std::byte* scales = nullptr;  // [panels, scale_rows(), kPanel]
  // For 8 bits: in each 32 terms, neither the even nor the odd pairs have a norm above 181, the root of 2^15. The rows
  // are then rounded to the same bound, so by Cauchy-Schwarz those 16 products add up to an int16.
  bool is_bounded = false;

  int64_t step_depth() const { return format->per_word(); }
  int64_t steps() const { return divide_up(depth, step_depth()); }
  int64_t groups() const { return divide_up(depth, group); }
  int64_t scale_rows() const { return format->has_group_scales ? groups() : 1; }
  int64_t scale_row_bytes() const { return kPanel * format->scale_bytes(); }
  int64_t panel_bytes() const { return steps() * kStepBytes; }
  int64_t panel_scale_bytes() const { return scale_rows() * scale_row_bytes(); }

  QuantizedWeights from_panel(int64_t panel) const {
    return {format, depth, group, panels + panel * panel_bytes(), scales + panel * panel_scale_bytes(), is_bounded};
  }

  // The quickest on this processor that cannot overflow.
  Accumulation accumulation() const;
  // Plain WebAssembly multiplies nothing narrower than 16 bits, so there each word of a row's bytes becomes two: its
  // even bytes as int16, and then its odd ones.
  bool widens_rows() const;
  // Whether a kernel that otherwise needs the rows' offsets takes the format's zero off the weights, for this host.
  bool are_made_signed() const;
  // How many consecutive terms are summed as integers.
  int64_t span() const { return accumulation() == Accumulation::Narrow ? kGroupUnit : group; }
};

// The first panel as floats, with its rows `stride` apart. Only the first `columns` are written.
void dequantize_panel(const QuantizedWeights& weights, int64_t columns, float* out, int64_t stride);
// One column, counted through all the panels.
void dequantize_column(const QuantizedWeights& weights, int64_t column, float* out);

}  // namespace rushlight::compute
