#pragma once

#include "runtime/core/tensor.h"
#include "runtime/kernels/loops/job.h"
#include "runtime/kernels/loops/plane.h"

namespace rushlight::kernels {

inline constexpr int kMaxOperands = 6;

// A rectangle of positions, and where each operand keeps them.
struct Tile {
  Plane planes[kMaxOperands];
  Extent extent;
  int64_t first;  // How many positions come before its corner, in the walk's order.
};

// Visits the same positions of several tensors together. It broadcasts them, and merges the axes that all
// of them step through evenly. The innermost two that remain are the columns and rows of its tiles.
class Walk {
 public:
  enum class Order : uint8_t {
    Logical,  // As in a contiguous tensor.
    Memory,   // As the first operand lies in memory.
  };

  // Each operand must broadcast to `sizes`.
  Walk(const Dims& sizes, Span<const Tensor* const> operands, Order order);
  Walk(const Dims& sizes, std::initializer_list<const Tensor*> operands, Order order)
      : Walk(sizes, Span<const Tensor* const>(operands.begin(), operands.size()), order) {}

  int64_t count() const { return count_; }
  int64_t columns() const { return axes_[0].size; }
  int64_t column_stride(int operand) const { return axes_[0].strides[operand]; }

  // A size for tiles of at most `limit` positions: whole rows or part of one, unless an operand runs across them.
  Extent tile_size(int64_t limit) const;
  int64_t tile_count(Extent size) const;

  // Tiles number `begin` up to `end`. Those at the edges are smaller than `size`.
  void visit(Extent size, int64_t begin, int64_t end, FunctionRef<void(const Tile&)> body) const;
  void visit(Extent size, FunctionRef<void(const Tile&)> body) const { visit(size, 0, tile_count(size), body); }
  // All tiles, on the job's threads. A position costs about `weight` additions.
  void visit(const Job& job, Extent size, int64_t weight, FunctionRef<void(const Tile&, Worker&)> body) const;

 private:
  struct Axis {
    int64_t size;
    int64_t strides[kMaxOperands];
  };

  void merge_axes();
  void choose_rows();

  Axis axes_[kMaxRank];  // Innermost first; at least two.
  int rank_ = 0;
  int64_t count_ = 1;
  bool crosses_ = false;
  Plane origins_[kMaxOperands];
  int operands_;
};

}  // namespace rushlight::kernels
