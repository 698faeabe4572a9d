// Operators that only look at a tensor in another way. Each is written once, as a function that gives the view, and
// serves both the operator that aliases its input and the twin that copies.

#include <algorithm>

#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

// `first` is the position of the first argument that describes the view.
using View = Result<Tensor> (*)(const Tensor& x, const Job& job, size_t first);

Result<Tensor> whole(const Tensor& x, const Job& /*job*/, size_t /*first*/) {
  return restride(x, x.sizes(), x.strides());
}

Result<Tensor> permuted(const Tensor& x, const Job& job, size_t first) {
  Dims order = job.dims(first);
  RL_CHECK(order.size() == x.rank(), "{} is not an order for the dimensions of {}", order, x);
  RL_TRY(wrap_dims(order, x.rank()));
  for (int64_t& axis : order) axis += axis < 0 ? x.rank() : 0;
  return permute(x, order);
}

Result<Tensor> transposed(const Tensor& x, const Job& job, size_t first) {
  RL_ASSIGN(const int a, wrap_dim(job.integer(first), x.rank()));
  RL_ASSIGN(const int b, wrap_dim(job.integer(first + 1), x.rank()));
  return transpose(x, a, b);
}

Result<Tensor> transposed_matrix(const Tensor& x, const Job& /*job*/, size_t /*first*/) {
  RL_TRY(check_rank(x, 0, 2));
  return transpose(x, 0, x.rank() == 2 ? 1 : 0);
}

Result<Tensor> sliced(const Tensor& x, const Job& job, size_t first) {
  RL_ASSIGN(const int axis, axis_of(x, job.integer(first)));
  const int64_t size = x.size(axis);
  const auto bound = [&](size_t argument, int64_t absent) {
    const int64_t position = job.has(argument) ? job.integer(argument) : absent;
    return std::clamp<int64_t>(position < 0 ? position + size : position, 0, size);
  };
  const int64_t start = bound(first + 1, 0);
  const int64_t step = job.integer(first + 3);
  RL_CHECK(step > 0, "the step must be positive, got {}", step);
  return narrow(x, axis, start, divide_up(std::max<int64_t>(bound(first + 2, size) - start, 0), step), step);
}

Result<Tensor> narrowed(const Tensor& x, const Job& job, size_t first) {
  RL_ASSIGN(const int axis, axis_of(x, job.integer(first)));
  const int64_t size = x.size(axis);
  int64_t start = job.integer(first + 1);
  RL_TRY(check_range("start", {start}, -size, size));
  start += start < 0 ? size : 0;
  RL_TRY(check_range("length", {job.integer(first + 2)}, 0, size - start));
  return narrow(x, axis, start, job.integer(first + 2));
}

Result<Tensor> selection(const Tensor& x, const Job& job, size_t first) {
  RL_ASSIGN(const int axis, axis_of(x, job.integer(first)));
  const int64_t size = x.size(axis);
  const int64_t index = job.integer(first + 1);
  RL_CHECK(-size <= index && index < size, "index {} is outside [{}, {}) for dimension {} of {}", index, -size, size,
           axis, x);
  return select(x, axis, index < 0 ? index + size : index);
}

Result<Tensor> expanded(const Tensor& x, const Job& job, size_t first) {
  Dims sizes = job.dims(first);
  const int added = sizes.size() - x.rank();
  for (int axis = std::max(added, 0); axis < sizes.size(); ++axis) {
    if (sizes[axis] == -1) sizes[axis] = x.size(axis - added);
  }
  RL_TRY(checked_numel(sizes));
  RL_TRY(check_broadcasts_to(x, sizes));
  return expand(x, sizes);
}

Result<Tensor> unsqueezed(const Tensor& x, const Job& job, size_t first) {
  RL_TRY(check_rank(x, 0, kMaxRank - 1));
  RL_ASSIGN(const int axis, wrap_dim(job.integer(first), x.rank() + 1));
  return unsqueeze(x, axis);
}

Result<Tensor> squeezed(const Tensor& x, const Job& job, size_t first) {
  RL_ASSIGN(const Axes axes, wrap_dims(job[first].is_number() ? Dims{job.integer(first)} : job.dims(first), x.rank()));
  Dims kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!axes[axis] || x.size(axis) != 1) kept.push_back(axis);
  }
  return permute(x, kept);
}

Result<Tensor> diagonal(const Tensor& x, const Job& job, size_t first) {
  RL_ASSIGN(const int row, wrap_dim(job.integer(first + 1), x.rank()));
  RL_ASSIGN(const int column, wrap_dim(job.integer(first + 2), x.rank()));
  RL_CHECK(row != column, "a diagonal needs two dimensions, got {} twice", row);
  const int64_t offset = std::clamp(job.integer(first), -x.size(row), x.size(column));
  const int64_t top = std::max<int64_t>(-offset, 0);
  const int64_t left = std::max<int64_t>(offset, 0);
  Dims sizes = x.sizes();
  Dims strides = x.strides();
  for (const int axis : {std::max(row, column), std::min(row, column)}) {
    sizes.erase(axis);
    strides.erase(axis);
  }
  sizes.push_back(std::min(x.size(row) - top, x.size(column) - left));
  strides.push_back(sizes.back() > 1 ? x.stride(row) + x.stride(column) : 1);
  return restride(x, sizes, strides, top * x.stride(row) + left * x.stride(column));
}

Result<Tensor> unfolded(const Tensor& x, const Job& job, size_t first) {
  RL_TRY(check_rank(x, 0, kMaxRank - 1));
  RL_ASSIGN(const int axis, wrap_dim(job.integer(first), x.rank()));
  const Tensor source = at_least_1d(x);
  const int64_t length = job.integer(first + 1);
  const int64_t step = job.integer(first + 2);
  RL_TRY(check_range("size", {length}, 0, source.size(axis)));
  RL_CHECK(step > 0, "the step must be positive, got {}", step);
  const Tensor starts = x.rank() == 0 ? x : narrow(x, axis, 0, (x.size(axis) - length) / step + 1, step);
  Dims sizes = starts.sizes();
  Dims strides = starts.strides();
  sizes.push_back(length);
  strides.push_back(source.stride(axis));
  RL_TRY(checked_numel(sizes));
  return restride(x, sizes, strides);
}

// The strides and the offset count from the start of `x`, which has to be dense for them to mean anything.
Result<Tensor> restrided(const Tensor& x, const Job& job, size_t first) {
  const Dims sizes = job.dims(first);
  const Dims strides = job.dims(first + 1);
  const int64_t offset = job.has(first + 2) ? job.integer(first + 2) : 0;
  RL_CHECK(sizes.size() == strides.size(), "sizes {} and strides {} differ in length", sizes, strides);
  RL_CHECK(x.is_contiguous() || x.is_dense_in(x.dim_order()), "{} with strides {} is not dense", x, x.strides());
  RL_ASSIGN(const int64_t count, checked_numel(sizes));
  RL_TRY(check_range("each size", sizes, 0));
  RL_TRY(check_range("each stride", strides, 0));
  RL_TRY(check_range("storage_offset", {offset}, 0));
  int64_t last = offset;
  for (int axis = 0; axis < sizes.size() && last < x.numel(); ++axis)
    last += (sizes[axis] - 1) * strides[axis] * (count > 0);
  RL_CHECK(count == 0 || last < x.numel(), "sizes {} and strides {} from {} reach outside {}", sizes, strides, offset,
           x);
  return restride(x, sizes, strides, offset);
}

Result<Tensor> as_real(const Tensor& x, const Job& /*job*/, size_t /*first*/) {
  RL_TRY(check_dtype(x, kComplex));
  RL_TRY(check_rank(x, 0, kMaxRank - 1));
  return view_as_real(x);
}

// `wanted`, with its -1 worked out if it has one.
Result<Dims> sizes_for(const Tensor& x, const Dims& wanted) {
  Dims sizes = wanted;
  int64_t* unknown = std::find(sizes.begin(), sizes.end(), -1);
  if (unknown != sizes.end()) *unknown = 1;
  RL_ASSIGN(const int64_t known, checked_numel(sizes));
  const bool fits = unknown == sizes.end() ? known == x.numel() : known > 0 && x.numel() % known == 0;
  RL_CHECK(fits, "{} cannot be reshaped to {}", x, wanted);
  if (unknown != sizes.end()) *unknown = x.numel() / known;
  RL_TRY(checked_numel(sizes));
  return sizes;
}

Result<Tensor> reshaped(const Tensor& x, const Job& job, size_t first) {
  RL_ASSIGN(const Dims sizes, sizes_for(x, job.dims(first)));
  const std::optional<Tensor> view = reshape(x, sizes);
  RL_CHECK(view, "{} with strides {} cannot be viewed as {}", x, x.strides(), sizes);
  return restride(*view, sizes, view->strides());
}

Status reshape_copy(Job& job) {
  const Tensor& x = job.tensor(0);
  RL_ASSIGN(const Dims sizes, sizes_for(x, job.dims(1)));
  RL_TRY(job.shape(job.out(), x.dtype(), sizes));
  copy_flat(job, job.out(), x);
  return {};
}

Status alias(Job& job, View view) {
  RL_ASSIGN(const Tensor result, view(job.tensor(0), job, 1));
  job.out() = result;
  return {};
}

Status copy_view(Job& job, View view) {
  RL_ASSIGN(const Tensor result, view(job.tensor(0), job, 1));
  return copy_out(job, job.out(), result);
}

// A copy of the first argument, with the second in the part that the view shows.
Status replace_view(Job& job, View view) {
  RL_TRY(copy_out(job, job.out(), job.tensor(0)));
  RL_ASSIGN(const Tensor part, view(job.out(), job, 2));
  RL_TRY(check_broadcasts_to(job.tensor(1), part.sizes()));
  copy(job, part, job.tensor(1));
  return {};
}

template <Status (*kUse)(Job&, View), View kView>
Status with_view(Job& job) {
  return kUse(job, kView);
}

template <Status (*kUse)(Job&, View), View kView>
constexpr Operator view_op(const char* name, const char* signature, DTypeSet dtypes = kAllDTypes) {
  return op<with_view<kUse, kView>>(name, signature, dtypes);
}

constexpr Operator kRows[] = {
    view_op<alias, whole>("aten::alias", "TV"),
    view_op<alias, diagonal>("aten::diagonal", "TnnnV"),
    view_op<alias, expanded>("aten::expand", "TDnV"),
    view_op<alias, permuted>("aten::permute", "TDV"),
    view_op<alias, selection>("aten::select.int", "TnnV"),
    view_op<alias, sliced>("aten::slice.Tensor", "Tnn?n?nV"),
    view_op<alias, squeezed>("aten::squeeze.dims", "TDV"),
    view_op<alias, unfolded>("aten::unfold", "TnnnV"),
    view_op<alias, unsqueezed>("aten::unsqueeze", "TnV"),
    view_op<alias, reshaped>("aten::view", "TDV"),
    view_op<alias, reshaped>("executorch_prim::et_view.default", "TDV"),

    view_op<copy_view, whole>("aten::alias_copy.out", "TO"),
    view_op<copy_view, restrided>("aten::as_strided_copy.out", "TDDn?O"),
    view_op<copy_view, whole>("aten::clone.out", "Tn?O"),
    view_op<copy_view, whole>("aten::detach_copy.out", "TO"),
    view_op<copy_view, diagonal>("aten::diagonal_copy.out", "TnnnO"),
    view_op<copy_view, expanded>("aten::expand_copy.out", "TDnO"),
    view_op<copy_view, whole>("aten::lift_fresh_copy.out", "TO"),
    view_op<copy_view, narrowed>("aten::narrow_copy.out", "TnnnO"),
    view_op<copy_view, permuted>("aten::permute_copy.out", "TDO"),
    view_op<copy_view, selection>("aten::select_copy.int_out", "TnnO"),
    view_op<copy_view, sliced>("aten::slice_copy.Tensor_out", "Tnn?n?nO"),
    view_op<copy_view, squeezed>("aten::squeeze_copy.dim_out", "TnO"),
    view_op<copy_view, squeezed>("aten::squeeze_copy.dims_out", "TDO"),
    view_op<copy_view, transposed_matrix>("aten::t_copy.out", "TO"),
    view_op<copy_view, transposed>("aten::transpose_copy.int_out", "TnnO"),
    view_op<copy_view, unfolded>("aten::unfold_copy.out", "TnnnO"),
    view_op<copy_view, unsqueezed>("aten::unsqueeze_copy.out", "TnO"),
    view_op<copy_view, as_real>("aten::view_as_real_copy.out", "TO", kComplex | kComputedFloats),
    op<reshape_copy>("aten::view_copy.out", "TDO"),
    view_op<copy_view, whole>("dim_order_ops::_clone_dim_order.out", "TnD?O"),

    view_op<replace_view, diagonal>("aten::diagonal_scatter.out", "TTnnnO"),
    view_op<replace_view, selection>("aten::select_scatter.out", "TTnnO"),
    view_op<replace_view, sliced>("aten::slice_scatter.out", "TTnn?n?nO"),
};

}  // namespace

extern constexpr Span<const Operator> kViewOps = selected<kRows>();

}  // namespace rushlight::kernels
