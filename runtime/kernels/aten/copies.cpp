// Operators that cast elements or move them around.

#include <algorithm>

#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

Status cast_copy(Job& job) {
  RL_TRY(job.shape(job.out(), job.out().dtype(), job.tensor(0).sizes()));
  copy(job, job.out(), job.tensor(0));
  return {};
}

Status copy_in_place(Job& job) {
  RL_TRY(check_broadcasts_to(job.tensor(1), job.tensor(0).sizes()));
  copy(job, job.tensor(0), job.tensor(1));
  return {};
}

Status copy_like(Job& job) {
  const Tensor& like = job.tensor(0);
  RL_TRY(check_broadcasts_to(job.tensor(1), like.sizes()));
  RL_TRY(job.shape(job.out(), like.dtype(), like.sizes()));
  copy(job, job.out(), job.tensor(1));
  return {};
}

// Appends one step's result to those that a loop has stacked so far.
Status append_row(Job& job) {
  Tensor& stacked = job.tensor(0);
  const Tensor& row = job.tensor(1);
  const int64_t index = job.integer(2);
  RL_TRY(check_rank(row, 0, kMaxRank - 1));
  RL_TRY(check_range("the row", {index}, 0));
  Dims sizes = row.sizes();
  sizes.insert(0, index + 1);
  RL_TRY(job.shape(stacked, row.dtype(), sizes));
  RL_CHECK(stacked.dim_order()[0] == 0, "rows cannot be added in dim order {}", stacked.dim_order());
  copy(job, select(stacked, 0, index), row);
  return {};
}

// Tensor.view(dtype), where the output's dtype is the new one.
Status reinterpret(Job& job) {
  const Tensor& x = job.tensor(0);
  Tensor& out = job.out();
  const auto from = static_cast<int64_t>(element_size(x.dtype()));
  const auto to = static_cast<int64_t>(element_size(out.dtype()));
  Dims sizes = x.sizes();
  if (from == to) {
    RL_TRY(job.shape(out, out.dtype(), sizes));
    copy(job, Tensor::strided(x.dtype(), sizes, out.strides(), out.data()), x);
    return {};
  }
  RL_CHECK(x.rank() > 0 && sizes.back() * from % to == 0, "the rows of {} are no whole number of {}", x, out.dtype());
  sizes.back() = sizes.back() * from / to;
  RL_TRY(job.shape(out, out.dtype(), sizes));
  RL_CHECK(out.is_contiguous(), "the output must be contiguous, got dim order {}", out.dim_order());
  const auto bytes_of = [](const Tensor& tensor, int64_t width) {
    Dims byte_sizes = tensor.sizes();
    Dims strides = tensor.strides();
    for (int64_t& stride : strides) stride *= width;
    byte_sizes.push_back(width);
    strides.push_back(1);
    return Tensor::strided(DType::UInt8, byte_sizes, strides, tensor.data());
  };
  RL_TRY(check_rank(x, 1, kMaxRank - 1));
  copy_flat(job, bytes_of(out, to), bytes_of(x, from));
  return {};
}

Status as_complex(Job& job) {
  const Tensor& x = job.tensor(0);
  RL_TRY(check_dtype(x, kComputedFloats));
  RL_CHECK(x.rank() > 0 && x.sizes().back() == 2, "the last dimension must have size 2, got {}", x);
  RL_TRY(job.shape(job.out(), complex_type(x.dtype()), slice(x.sizes(), 0, x.rank() - 1)));
  copy(job, view_as_real(job.out()), x);
  return {};
}

Status reverse(Job& job) {
  Tensor x = job.tensor(0);
  RL_ASSIGN(const Axes axes, wrap_dims(job.dims(1), x.rank()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes[axis]) x = flip(x, axis);
  }
  return copy_out(job, job.out(), x);
}

// Copies `from` to `to`, moved along by shifts[axis] on `axis` and on each later one.
void copy_shifted(const Job& job, const Tensor& to, const Tensor& from, const Dims& shifts, int axis) {
  while (axis < to.rank() && shifts[axis] == 0) ++axis;
  if (axis == to.rank()) return copy(job, to, from);
  const int64_t shift = shifts[axis];
  const int64_t rest = to.size(axis) - shift;
  copy_shifted(job, narrow(to, axis, shift, rest), narrow(from, axis, 0, rest), shifts, axis + 1);
  copy_shifted(job, narrow(to, axis, 0, shift), narrow(from, axis, rest, shift), shifts, axis + 1);
}

Status roll(Job& job) {
  const Tensor& x = job.tensor(0);
  const Dims amounts = job.dims(1);
  const Dims dims = job.dims(2);
  RL_CHECK(amounts.size() == std::max(dims.size(), 1), "shifts {} do not go with dims {}", amounts, dims);
  RL_TRY(job.shape(job.out(), x.dtype(), x.sizes()));
  if (x.numel() == 0) return {};
  if (dims.empty()) {
    const int64_t shift = floor_remainder(amounts[0], x.numel());
    copy_flat(job, job.out(), x, shift == 0 ? 0 : x.numel() - shift);
    return {};
  }
  RL_TRY(check_rank(x, 1));
  Dims shifts = Dims::filled(x.rank(), 0);
  for (int i = 0; i < dims.size(); ++i) {
    RL_ASSIGN(const int axis, wrap_dim(dims[i], x.rank()));
    shifts[axis] = (shifts[axis] + floor_remainder(amounts[i], x.size(axis))) % x.size(axis);
  }
  copy_shifted(job, job.out(), x, shifts, 0);
  return {};
}

Status repeat(Job& job) {
  const Dims counts = job.dims(1);
  Tensor x = job.tensor(0);
  RL_CHECK(counts.size() >= x.rank(), "repeats {} are too few for {}", counts, x);
  RL_TRY(check_range("each of the repeats", counts, 0));
  while (x.rank() < counts.size()) x = unsqueeze(x, 0);
  RL_TRY(check_range("each size", x.sizes(), 0));
  Dims sizes = x.sizes();
  for (int axis = 0; axis < x.rank(); ++axis) sizes[axis] *= counts[axis];
  RL_TRY(job.shape(job.out(), x.dtype(), sizes));
  // Each repeated axis becomes two, and `x` broadcasts along the outer one.
  Tensor tiles = job.out();
  for (int axis = counts.size() - 1; axis >= 0 && tiles.numel() > 0; --axis) {
    if (counts[axis] == 1 || x.size(axis) == 1) continue;
    RL_TRY(check_rank(x, 0, kMaxRank - 1));
    tiles = unflatten(tiles, axis, counts[axis], x.size(axis));
    x = unsqueeze(x, axis);
  }
  copy(job, tiles, x);
  return {};
}

// Between [..., C * r * r, H, W] and [..., C, H * r, W * r].
template <bool kSpreads>
Status shuffle_pixels(Job& job) {
  const Tensor& x = job.tensor(0);
  const int64_t r = job.integer(1);
  RL_TRY(check_rank(x, 3, kMaxRank - 2));
  RL_TRY(check_range("the factor", {r}, 1));
  RL_TRY(check_range("each size", x.sizes(), 0));
  const int c = x.rank() - 3;
  const bool divides = kSpreads ? x.size(c) % (r * r) == 0 : x.size(c + 1) % r == 0 && x.size(c + 2) % r == 0;
  RL_CHECK(divides, "a factor of {} does not divide {}", r, x);
  Dims sizes = x.sizes();
  sizes[c] = kSpreads ? sizes[c] / (r * r) : times(sizes[c], r * r);
  for (const int axis : {c + 1, c + 2}) sizes[axis] = kSpreads ? sizes[axis] * r : sizes[axis] / r;
  RL_TRY(job.shape(job.out(), x.dtype(), sizes));
  if (x.numel() == 0) return {};
  Tensor deep = kSpreads ? x : job.out();
  Tensor wide = kSpreads ? job.out() : x;
  deep = unflatten(unflatten(deep, c, wide.size(c), r * r), c + 1, r, r);
  wide = unflatten(unflatten(wide, c + 2, wide.size(c + 2) / r, r), c + 1, wide.size(c + 1) / r, r);
  // From [C, H, r, W, r] to [C, r, r, H, W].
  wide = transpose(transpose(transpose(wide, c + 1, c + 2), c + 2, c + 4), c + 3, c + 4);
  copy(job, kSpreads ? wide : deep, kSpreads ? deep : wide);
  return {};
}

template <bool kUpper>
Status triangle(Job& job) {
  Tensor& out = job.out();
  RL_TRY(check_rank(job.tensor(0), 2));
  RL_TRY(copy_out(job, out, job.tensor(0)));
  if (job.is_shape_inference() || out.numel() == 0) return {};
  const int last = out.rank() - 1;
  const int64_t rows = out.size(last - 1);
  const int64_t columns = out.size(last);
  const int64_t offset = std::clamp(job.integer(1), -rows - 1, columns + 1) + (kUpper ? 0 : 1);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t edge = std::clamp<int64_t>(row + offset, 0, columns);
    fill_zeros(job, narrow(select(out, last - 1, row), last - 1, kUpper ? 0 : edge, kUpper ? edge : columns - edge));
  }
  return {};
}

constexpr Operator kRows[] = {
    op<cast_copy>("aten::_to_copy.out", "Tnn?O"),
    op<copy_like>("aten::copy.out", "TTnO"),
    op<copy_in_place>("aten::copy_", "MTn"),
    op<copy_like>("aten::fill.Tensor_out", "TTO"),
    op<reverse>("aten::flip.out", "TDO"),
    op<shuffle_pixels<true>>("aten::pixel_shuffle.out", "TnO"),
    op<shuffle_pixels<false>>("aten::pixel_unshuffle.out", "TnO"),
    op<repeat>("aten::repeat.out", "TDO"),
    op<roll>("aten::roll.out", "TDDO"),
    op<triangle<false>>("aten::tril.out", "TnO"),
    op<triangle<true>>("aten::triu.out", "TnO"),
    op<as_complex>("aten::view_as_complex_copy.out", "TO", kComplex | kComputedFloats),
    op<reinterpret>("aten::view_copy.dtype_out", "TnO"),
    op<cast_copy>("dim_order_ops::_to_dim_order_copy.out", "TnD?O"),
    op<append_row>("executorch_prim::et_copy_index.tensor", "OTn"),
};

}  // namespace

extern constexpr Span<const Operator> kCopyOps = selected<kRows>();

}  // namespace rushlight::kernels
