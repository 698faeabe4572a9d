#pragma once

#include "runtime/compute/gemm/gemm.h"

namespace rushlight::compute {

// A strip this deep is 192 KB, which leaves room in L2 for the next one. Longer sums are made in slices, which also
// keeps their rounding error down. The cuts depend on the depth alone, so the bits do not depend on threads or rows.
inline constexpr int64_t kSliceDepth = 768;
inline int64_t count_slices(int64_t depth) { return std::max<int64_t>(divide_up(depth, kSliceDepth), 1); }

// Cuts a product into tasks, each one strip of one block of rows. Consecutive tasks share their rows.
class Tiling {
 public:
  Tiling(const Gemm& product, int64_t most_rows, int workers)
      : product_(product),
        panels_(divide_up(product.columns, kPanel)),
        strips_(count_strips(workers)),
        blocks_(count_blocks(most_rows, workers)) {}

  int64_t tasks() const { return product_.batches * blocks_ * strips_; }
  int64_t block_of(int64_t task) const { return task / strips_; }
  int64_t batch_of(int64_t task) const { return block_of(task) / blocks_; }
  Range rows_of(int64_t task) const { return part_of(product_.rows, blocks_, block_of(task) % blocks_); }

  Range columns_of(int64_t task) const {
    const Range panels = part_of(panels_, strips_, task % strips_);
    return {panels.begin * kPanel, std::min(panels.end * kPanel, product_.columns)};
  }

  // Counted through the whole batch.
  int64_t first_panel_of(int64_t task) const { return batch_of(task) * panels_ + columns_of(task).begin / kPanel; }

  // Where the task's part of the output starts.
  int64_t offset_of(int64_t task) const {
    return batch_of(task) * product_.out_batch_stride + rows_of(task).begin * product_.out_row_stride +
           columns_of(task).begin;
  }

  Epilogue epilogue_of(int64_t task) const {
    return product_.epilogue.at(batch_of(task) * product_.columns + columns_of(task).begin, offset_of(task));
  }

  // Whether the task's part of the output is worth prefetching.
  bool is_far(int64_t task) const {
    // An output of more floats than this does not stay in L2, and processors do not foresee the strips of it.
    constexpr int64_t kNearFloats = int64_t{128} * 1024;
    return product_.columns > columns_of(task).size() && product_.rows * product_.columns > kNearFloats;
  }

 private:
  int64_t count_strips(int workers) const {
    const int64_t strips = divide_up(panels_, kStripPanels);
    // A single row cannot be split, so only narrower strips can even out the threads' shares.
    return product_.batches * product_.rows == 1 ? std::min(round_up(strips, workers), panels_) : strips;
  }

  int64_t count_blocks(int64_t most_rows, int workers) const {
    int64_t blocks = divide_up(product_.rows, most_rows);
    // Threads that split the rows each read all of the right side, and those that split the columns all of the left.
    if (product_.batches == 1 && product_.rows > product_.columns) blocks = round_up(blocks, workers);
    const auto is_uneven = [&] {
      const int64_t tasks = product_.batches * blocks * strips_;
      // Among many cores some are slower, and with one task each all would wait for those.
      if (workers > 2 && tasks < int64_t{3} * workers) return true;
      return tasks % workers != 0 && tasks < int64_t{6} * workers;
    };
    constexpr int64_t kFewestRows = 16;
    while (is_uneven() && product_.rows >= (blocks + 1) * kFewestRows) ++blocks;
    return std::min(blocks, product_.rows);
  }

  const Gemm& product_;
  int64_t panels_;
  int64_t strips_;
  int64_t blocks_;
};

}  // namespace rushlight::compute
