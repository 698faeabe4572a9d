#pragma once

#include <cstdint>

#include "runtime/compute/gemm/microkernel.h"
#include "runtime/core/workspace.h"

// GEMM: matrix products, cut into strips for the microkernel and shared among threads.
namespace rushlight::compute {

// A batch of matrices with any strides.
struct Matrices {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  int64_t batch_stride = 0;

  const float* at(int64_t batch, int64_t row, int64_t column) const {
    return data + batch * batch_stride + row * row_stride + column * column_stride;
  }
};

// A left side that exists nowhere in memory, such as the im2col of an image.
class RowSource {
 public:
  // Writes that block of one matrix of the batch, with rows `stride` apart.
  virtual void gather(int64_t batch, Range rows, Range columns, float* out, int64_t stride) const = 0;

 protected:
  ~RowSource() = default;
};

// out[batch] = epilogue(left[batch] * right[batch]), of [rows, depth] by [depth, columns].
struct Gemm {
  int64_t batches = 1;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;

  Matrices left;
  const RowSource* left_source = nullptr;  // Stands in for `left`.
  Matrices right;
  Weights right_panels;  // Stands in for `right`: one matrix after another, as pack_panels leaves them.

  float* out = nullptr;
  int64_t out_row_stride = 0;
  int64_t out_batch_stride = 0;
  Epilogue epilogue;  // The bias is [batches, columns]. The residual may be `out` itself.
};

// Enough for any product that is no larger, whatever its strides. Contiguous rows times float32 panels need none.
Scratch gemm_scratch(int64_t rows, int64_t depth);
// Enough for contiguous rows times those panels.
Scratch panels_scratch(const Weights& panels, int64_t depth);
void multiply(const Gemm& product, const Workspace& workspace);

// How many floats a matrix takes as panels.
inline int64_t packed_size(int64_t depth, int64_t columns) { return depth * round_up(columns, kPanel); }
// Packs a matrix of which copy(columns, panel) writes those columns, in rows of kPanel floats.
template <class Copy>
void pack_panels(int64_t depth, int64_t columns, float* panels, const Copy& copy) {
  for (int64_t column = 0; column < columns; column += kPanel, panels += depth * kPanel) {
    if (column + kPanel > columns) std::fill_n(panels, depth * kPanel, 0.0F);
    copy(Range{column, std::min(column + kPanel, columns)}, panels);
  }
}
// Packs the first matrix of `right`.
void pack_panels(const Matrices& right, int64_t depth, int64_t columns, float* panels);

// Copies a block of the first matrix of `from` into rows `stride` apart.
void copy_matrix(const Matrices& from, int64_t rows, int64_t columns, float* to, int64_t stride);

}  // namespace rushlight::compute
