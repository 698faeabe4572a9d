#include "runtime/compute/gemm/gemm.h"

#include <algorithm>

#include "runtime/compute/gemm/gemv.h"
#include "runtime/compute/gemm/tiling.h"
#include "runtime/compute/vecmath/rows.h"

namespace rushlight::compute {
namespace {

// The most rows that pass by a strip: enough to hide its journey from memory.
constexpr int64_t kBlockRows = 256;
// Gathered rows are kept for all the strips that need them, if they are no deeper than this,
constexpr int64_t kKeptDepth = 8192;
// and a block of them takes no more floats than this.
constexpr int64_t kGatheredFloats = int64_t{256} * 1024;

// A left side of more floats than this is not in L2.
constexpr int64_t kNearLeftFloats = int64_t{256} * 1024;

// An odd number of cache lines, so that rows do not compete for one set of the cache.
int64_t gathered_stride(int64_t depth) { return round_up(depth, kPanel) | kPanel; }

int64_t packed_floats(int64_t depth) { return std::min(depth, kSliceDepth) * kStripPanels * kPanel; }

class Multiplication {
 public:
  Multiplication(const Gemm& product, int workers)
      : product_(product),
        gathers_(product.left_source != nullptr || (product.left.column_stride != 1 && product.depth > 1)),
        keeps_rows_(product.depth <= kKeptDepth),
        gathered_stride_(gathered_stride(keeps_rows_ ? product.depth : kSliceDepth)),
        slices_(count_slices(product.depth)),
        tiling_(product, gathers_ ? std::min(kBlockRows, kGatheredFloats / gathered_stride_) : kBlockRows, workers) {}

  int64_t tasks() const { return tiling_.tasks(); }

  void run(int64_t task, float* scratch, int64_t& gathered_block) const {
    const int64_t block = tiling_.block_of(task);
    const int64_t batch = tiling_.batch_of(task);
    const Range rows = tiling_.rows_of(task);
    const Range columns = tiling_.columns_of(task);
    float* gathered = scratch + packed_floats(product_.depth);
    if (gathers_ && keeps_rows_ && gathered_block != block) {
      gather(batch, rows, {0, product_.depth}, gathered);
      gathered_block = block;
    }

    Strip strip;
    strip.rows = rows.size();
    strip.left_stride = gathers_ ? gathered_stride_ : product_.left.row_stride;
    strip.out = product_.out + tiling_.offset_of(task);
    strip.out_stride = product_.out_row_stride;
    strip.is_far = tiling_.is_far(task) || (!gathers_ && product_.rows * product_.depth > kNearLeftFloats);
    strip.epilogue = tiling_.epilogue_of(task);
    strip.widened = scratch;
    strip.is_streamed = product_.right_panels != nullptr && rows.size() == product_.rows;
    const Activation activation = strip.epilogue.activation;

    for (int64_t slice = 0; slice < slices_; ++slice) {
      const Range depth = part_of(product_.depth, slices_, slice);
      const bool is_last = slice + 1 == slices_;
      strip.depth = depth.size();
      if (!gathers_) {
        strip.left = product_.left.at(batch, rows.begin, depth.begin);
      } else if (keeps_rows_) {
        strip.left = gathered + depth.begin;
      } else {
        gather(batch, rows, depth, gathered);
        strip.left = gathered;
      }
      if (product_.right_panels != nullptr) {
        strip.right = stored_panels(task, depth.begin);
        strip.upcoming = is_last ? stored_panels(task + 1, 0) : stored_panels(task, depth.end);
      } else {
        Matrices right = product_.right;
        right.data = right.at(batch, depth.begin, columns.begin);
        pack_panels(right, depth.size(), columns.size(), scratch);
        strip.right = {scratch, depth.size() * kPanel, columns.size()};
      }
      strip.epilogue.activation = is_last ? activation : Activation();
      run_microkernel(strip);
      strip.epilogue = {nullptr, strip.out, {}};
      strip.is_far = false;
    }
  }

 private:
  Panels stored_panels(int64_t task, int64_t first_row) const {
    if (task == tasks()) return {};
    const Range columns = tiling_.columns_of(task);
    const int64_t offset = (tiling_.first_panel_of(task) * product_.depth + first_row) * kPanel;
    return {product_.right_panels.at(offset, tiling_.batch_of(task) * product_.columns + columns.begin),
            product_.depth * kPanel, columns.size()};
  }

  void gather(int64_t batch, Range rows, Range depth, float* out) const {
    if (product_.left_source != nullptr) return product_.left_source->gather(batch, rows, depth, out, gathered_stride_);
    Matrices left = product_.left;
    left.data = left.at(batch, rows.begin, depth.begin);
    copy_matrix(left, rows.size(), depth.size(), out, gathered_stride_);
  }

  const Gemm& product_;
  bool gathers_;
  bool keeps_rows_;
  int64_t gathered_stride_;
  int64_t slices_;
  Tiling tiling_;
};

}  // namespace

Scratch gemm_scratch(int64_t rows, int64_t depth) {
  const int64_t gathered = std::min(rows, kBlockRows) * gathered_stride(std::min(depth, kKeptDepth));
  return {0, float_bytes(packed_floats(depth) + std::min(gathered, kGatheredFloats))};
}

Scratch panels_scratch(const Weights& panels, int64_t depth) {
  return {0, panels.is_narrow() ? float_bytes(packed_floats(depth)) : 0};
}

void multiply(const Gemm& product, const Workspace& workspace) {
  if (product.batches == 0 || product.rows == 0 || product.columns == 0) return;
  if (multiply_if_vector(product, workspace)) return;
  // With few rows, the time goes on reading the right side.
  const double work = static_cast<double>(product.batches * product.columns) * static_cast<double>(product.depth) *
                      static_cast<double>(product.rows + 8);
  const Multiplication multiplication(product, workspace.useful_workers(work));
  workspace.parallel_for(multiplication.tasks(), work,
                         [&](int64_t task, Worker& worker) { multiplication.run(task, worker.floats(), worker.memo); });
}

void pack_panels(const Matrices& right, int64_t depth, int64_t columns, float* panels) {
  pack_panels(depth, columns, panels, [&](Range own, float* panel) {
    copy_matrix({right.at(0, 0, own.begin), right.row_stride, right.column_stride}, depth, own.size(), panel, kPanel);
  });
}

void copy_matrix(const Matrices& from, int64_t rows, int64_t columns, float* to, int64_t stride) {
  if (from.column_stride == 1) return copy_rows(from.data, from.row_stride, to, stride, rows, columns);
  // NOLINTNEXTLINE(readability-suspicious-call-argument): the source's rows are these columns.
  if (from.row_stride == 1) return transpose(from.data, from.column_stride, to, stride, columns, rows);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) to[row * stride + column] = *from.at(0, row, column);
  }
}

}  // namespace rushlight::compute
