// Operators that add a border. A negative amount crops.

#include <algorithm>
#include <cstring>

#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/elements.h"
#include "runtime/kernels/loops/lane.h"
#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/window.h"

namespace rushlight::kernels {
namespace {

// The amounts before and after each axis. The argument lists them from the last axis backwards.
struct Border {
  Dims before;
  Dims after;
};

Result<Border> shape_padded(const Job& job) {
  const Tensor& x = job.tensor(0);
  const Span<const Value* const> amounts = job[1].items();
  RL_CHECK(amounts.size() % 2 == 0 && static_cast<int>(amounts.size() / 2) <= x.rank(),
           "{} amounts of padding do not suit {}", amounts.size(), x);
  Border border{Dims::filled(x.rank(), 0), Dims::filled(x.rank(), 0)};
  Dims sizes = x.sizes();
  for (size_t i = 0; i < amounts.size(); ++i) {
    const int axis = x.rank() - 1 - static_cast<int>(i / 2);
    const int64_t amount = amounts[i]->to_int();
    RL_TRY(check_range("padding", {amount}, -kMaxAmount));
    (i % 2 == 0 ? border.before : border.after)[axis] = amount;
    sizes[axis] += amount;
  }
  RL_TRY(job.shape(job.out(), x.dtype(), sizes));
  return border;
}

// Positions [begin, end) of the output along an axis, as far as it has them.
struct Stretch {
  int64_t begin;
  int64_t count;

  Stretch(int64_t from, int64_t to, int64_t size)
      : begin(std::clamp<int64_t>(from, 0, size)), count(std::clamp<int64_t>(to, 0, size) - begin) {}
};

Status pad_with_constant(Job& job) {
  RL_TRY(check_fits(job[2], job.out().dtype()));
  RL_ASSIGN(const Border border, shape_padded(job));
  if (job.is_shape_inference()) return {};
  Tensor from = job.tensor(0);
  Tensor to = job.out();
  for (int axis = 0; axis < to.rank(); ++axis) {
    const int64_t size = to.size(axis);
    const Stretch inside(border.before[axis], size - border.after[axis], size);
    fill(job, narrow(to, axis, 0, inside.begin), job[2]);
    fill(job, narrow(to, axis, inside.begin + inside.count, size - inside.begin - inside.count), job[2]);
    to = narrow(to, axis, inside.begin, inside.count);
    from = narrow(from, axis, inside.begin - border.before[axis], inside.count);
  }
  copy(job, to, from);
  return {};
}

// Output positions that show the input's from `source` on, `step` apart.
struct Part {
  Stretch stretch;
  int64_t source;
  int64_t step;
};

// All three parts of a row at once. In a pass of its own, a side would fetch a cache line for every few elements.
Status copy_rows(const Job& job, const Tensor& to, const Tensor& from, const Part (&parts)[3]) {
  Status status;
  dispatch_by_size(to.dtype(), [&](auto zero) {
    constexpr int64_t kSize = sizeof(zero);
    const Lanes rows{to.rank() - 1, {{from, from.dtype()}, {to, to.dtype()}}, 0, 1};
    status = for_each_lane(job, rows, [&](const Lane& row) {
      for (const auto& [stretch, source, step] : parts) {
        if (stretch.count == 0) continue;
        std::byte* out = row.of<std::byte>(1) + stretch.begin * kSize;
        const std::byte* in = row.of<std::byte>(0) + source * kSize;
        if (step == 1) {
          std::memmove(out, in, stretch.count * kSize);
        } else {
          for (int64_t i = 0; i < stretch.count; ++i) std::memmove(out + i * kSize, in + i * step * kSize, kSize);
        }
      }
    });
  });
  return status;
}

// Fills the three stretches along `axis`, and along each later one. The outer two read `from` with `step`.
Status copy_bordered(const Job& job, const Tensor& to, const Tensor& from, const Border& border, int axis,
                     int64_t step) {
  while (axis < to.rank() && border.before[axis] == 0 && border.after[axis] == 0) ++axis;
  if (axis == to.rank()) {
    copy(job, to, from);
    return {};
  }
  const int64_t size = to.size(axis);
  const int64_t start = border.before[axis];
  const int64_t last = from.size(axis) - 1;
  // Output position `anchor` shows input position `source`.
  const auto part = [](Stretch stretch, int64_t anchor, int64_t source, int64_t direction) {
    return Part{stretch, source + (stretch.begin - anchor) * direction, direction};
  };
  const Part parts[] = {part({0, start, size}, start, 0, step), part({start, start + last + 1, size}, start, 0, 1),
                        part({start + last + 1, size, size}, start + last, last, step)};
  // A longer row is worth sharing out between threads.
  constexpr int64_t kLongestRow = 16384;
  if (axis == to.rank() - 1 && to.stride(axis) == 1 && from.stride(axis) == 1 && size <= kLongestRow) {
    return copy_rows(job, to, from, parts);
  }
  for (const auto& [stretch, source, direction] : parts) {
    if (stretch.count == 0) continue;
    RL_TRY(copy_bordered(job, narrow(to, axis, stretch.begin, stretch.count),
                         narrow(from, axis, source, stretch.count, direction), border, axis + 1, step));
  }
  return {};
}

template <int kAxes, bool kReflects>
Status pad_with_edges(Job& job) {
  const Tensor& x = job.tensor(0);
  RL_TRY(check_images(x, kAxes));
  RL_CHECK(job[1].items().size() == 2 * kAxes, "expected {} amounts of padding, got {}", 2 * kAxes,
           job[1].items().size());
  RL_ASSIGN(const Border border, shape_padded(job));
  for (int axis = 0; kReflects && axis < x.rank(); ++axis) {
    const int64_t amount = std::max(border.before[axis], border.after[axis]);
    RL_CHECK(amount == 0 || amount < x.size(axis), "dimension {} of {} is too short to reflect {} elements", axis, x,
             amount);
  }
  if (job.is_shape_inference()) return {};
  return copy_bordered(job, job.out(), x, border, 0, kReflects ? -1 : 0);
}

constexpr Operator kRows[] = {
    op<pad_with_constant>("aten::constant_pad_nd.out", "TInO"),
    op<pad_with_edges<1, true>>("aten::reflection_pad1d.out", "TIO"),
    op<pad_with_edges<2, true>>("aten::reflection_pad2d.out", "TIO"),
    op<pad_with_edges<3, true>>("aten::reflection_pad3d.out", "TIO"),
    op<pad_with_edges<1, false>>("aten::replication_pad1d.out", "TIO"),
    op<pad_with_edges<2, false>>("aten::replication_pad2d.out", "TIO"),
    op<pad_with_edges<3, false>>("aten::replication_pad3d.out", "TIO"),
};

}  // namespace

extern constexpr Span<const Operator> kPaddingOps = selected<kRows>();

}  // namespace rushlight::kernels
