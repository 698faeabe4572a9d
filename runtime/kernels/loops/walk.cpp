#include "runtime/kernels/loops/walk.h"

#include <algorithm>
#include <cstdlib>

namespace rushlight::kernels {

Walk::Walk(const Dims& sizes, Span<const Tensor* const> operands, Order order)
    : operands_(static_cast<int>(operands.size())) {
  for (int back = 1; back <= sizes.size(); ++back) {
    Axis axis{sizes[sizes.size() - back], {}};
    count_ *= axis.size;
    if (axis.size == 1) continue;
    for (int i = 0; i < operands_; ++i) {
      const int own = operands[i]->rank() - back;
      if (own >= 0 && operands[i]->size(own) != 1) axis.strides[i] = operands[i]->stride(own);
    }
    int at = rank_++;
    for (; order == Order::Memory && at > 0 && std::abs(axis.strides[0]) < std::abs(axes_[at - 1].strides[0]); --at) {
      axes_[at] = axes_[at - 1];
    }
    axes_[at] = axis;
  }
  merge_axes();
  if (order == Order::Memory) choose_rows();
  while (rank_ < 2) axes_[rank_++] = {1, {}};
  for (int i = 0; i < operands_; ++i) {
    origins_[i] = {operands[i]->data(), operands[i]->dtype(), axes_[1].strides[i], axes_[0].strides[i]};
  }
}

void Walk::merge_axes() {
  int kept = std::min(rank_, 1);
  for (int next = 1; next < rank_; ++next) {
    Axis& inner = axes_[kept - 1];
    bool even = true;
    for (int i = 0; i < operands_; ++i) even = even && axes_[next].strides[i] == inner.strides[i] * inner.size;
    if (even) {
      inner.size *= axes_[next].size;
    } else {
      axes_[kept++] = axes_[next];
    }
  }
  rank_ = kept;
}

// If an operand is consecutive along some other axis than the columns, square tiles over those two use all of
// each cache line that they touch.
void Walk::choose_rows() {
  for (int i = 1; i < operands_; ++i) {
    for (int axis = 1; axis < rank_; ++axis) {
      if (axes_[axis].strides[i] == 1 && axes_[0].strides[i] > 1) {
        std::rotate(axes_ + 1, axes_ + axis, axes_ + axis + 1);
        crosses_ = true;
        return;
      }
    }
  }
}

Extent Walk::tile_size(int64_t limit) const {
  constexpr int64_t kCrossingRows = 32;
  const int64_t least_rows = crosses_ ? std::clamp<int64_t>(axes_[1].size, 1, kCrossingRows) : 1;
  const int64_t width = std::max<int64_t>(std::min(columns(), limit / least_rows), 1);
  return {std::max<int64_t>(std::min(axes_[1].size, limit / width), 1), width};
}

int64_t Walk::tile_count(Extent size) const {
  if (count_ == 0) return 0;
  const int64_t planes = count_ / (axes_[1].size * columns());
  return planes * divide_up(axes_[1].size, size.rows) * divide_up(columns(), size.columns);
}

void Walk::visit(Extent size, int64_t begin, int64_t end, FunctionRef<void(const Tile&)> body) const {
  if (begin >= end) return;
  const auto step = [&](int axis) { return axis > 1 ? 1 : (axis == 0 ? size.columns : size.rows); };
  int64_t corner[kMaxRank] = {};
  for (int64_t axis = 0, rest = begin; rest > 0; ++axis) {
    const int64_t steps = divide_up(axes_[axis].size, step(static_cast<int>(axis)));
    corner[axis] = rest % steps * step(static_cast<int>(axis));
    rest /= steps;
  }
  int64_t widths[kMaxOperands];
  Tile tile;
  for (int i = 0; i < operands_; ++i) {
    widths[i] = static_cast<int64_t>(element_size(origins_[i].dtype));
    tile.planes[i] = origins_[i];
  }
  for (int64_t number = begin; number < end; ++number) {
    tile.extent = {std::min(size.rows, axes_[1].size - corner[1]), std::min(size.columns, columns() - corner[0])};
    tile.first = 0;
    for (int axis = rank_ - 1; axis >= 0; --axis) tile.first = tile.first * axes_[axis].size + corner[axis];
    for (int i = 0; i < operands_; ++i) {
      int64_t offset = 0;
      for (int axis = 0; axis < rank_; ++axis) offset += corner[axis] * axes_[axis].strides[i];
      tile.planes[i].data = static_cast<std::byte*>(origins_[i].data) + offset * widths[i];
    }
    body(tile);
    for (int axis = 0; axis < rank_; ++axis) {
      corner[axis] += step(axis);
      if (corner[axis] < axes_[axis].size) break;
      corner[axis] = 0;
    }
  }
}

void Walk::visit(const Job& job, Extent size, int64_t weight, FunctionRef<void(const Tile&, Worker&)> body) const {
  job.parallel_for(tile_count(size), times(size.count(), weight), [&](int64_t begin, int64_t end, Worker& worker) {
    visit(size, begin, end, [&](const Tile& tile) { body(tile, worker); });
  });
}

}  // namespace rushlight::kernels
