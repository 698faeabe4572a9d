#include "runtime/compute/gemm/gemv.h"

#include "runtime/compute/gemm/tiling.h"
#include "runtime/compute/vecmath/rows.h"

namespace rushlight::compute {
namespace {

constexpr int64_t kTaskResults = 256;

Matrices transposed(const Matrices& x) { return {x.data, x.column_stride, x.row_stride, x.batch_stride}; }

// Rounds as a GEMM does, so that a row has the bits that it would have among others. `sums` starts as the bias.
void mix_in_slices(const float* vector, const float* matrix, int64_t stride, int64_t depth, int64_t n, float* sums,
                   float* out) {
  const int64_t slices = count_slices(depth);
  for (int64_t slice = 0; slice < slices; ++slice) {
    const Range terms = part_of(depth, slices, slice);
    if (slice > 0) fill_row(0, sums, n);
    add_mixed_rows(vector + terms.begin, matrix + terms.begin * stride, stride, terms.size(), n, sums);
    slice > 0 ? binary_row(Binary::Add, sums, out, out, n) : copy_rows(sums, 0, out, 0, 1, n);
  }
}

}  // namespace

bool multiply_if_vector(const Gemm& product, const Workspace& workspace) {
  const Epilogue& epilogue = product.epilogue;
  const bool is_row = product.rows == 1;
  const bool is_column = product.columns == 1 && product.out_row_stride == 1;
  if (product.left_source != nullptr || product.right_panels != nullptr || (!is_row && !is_column)) return false;
  if (epilogue.residual != nullptr || epilogue.activation.expression != nullptr) return false;
  // A column is the same as a row, with the sides exchanged.
  const Matrices vector = is_row ? product.left : transposed(product.right);
  const Matrices matrix = is_row ? product.right : transposed(product.left);
  const int64_t results = is_row ? product.columns : product.rows;
  const bool has_dots = matrix.row_stride == 1;
  if (vector.column_stride != 1 || (!has_dots && matrix.column_stride != 1)) return false;

  const int64_t parts = divide_up(results, kTaskResults);
  const double work = 8 * static_cast<double>(product.batches * results) * static_cast<double>(product.depth);
  workspace.parallel_for(product.batches * parts, work, [&](int64_t task, Worker&) {
    const int64_t batch = task / parts;
    const int64_t first = task % parts * kTaskResults;
    const int64_t count = std::min(kTaskResults, results - first);
    float* out = product.out + batch * product.out_batch_stride + first;
    alignas(64) float bias[kTaskResults];
    if (epilogue.bias != nullptr && is_row) {
      std::copy_n(epilogue.bias + batch * results + first, count, bias);
    } else {
      fill_row(epilogue.bias != nullptr ? epilogue.bias[batch] : 0, bias, count);
    }
    if (has_dots) {
      dot_rows(vector.at(batch, 0, 0), matrix.at(batch, 0, first), matrix.column_stride, count, product.depth, out);
      binary_row(Binary::Add, out, bias, out, count);
    } else {
      mix_in_slices(vector.at(batch, 0, 0), matrix.at(batch, 0, first), matrix.row_stride, product.depth, count, bias,
                    out);
    }
    activate_row(epilogue.activation, out, out, count);
  });
  return true;
}

}  // namespace rushlight::compute
