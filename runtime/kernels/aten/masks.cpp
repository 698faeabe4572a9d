// Operators that pick or repeat elements, as many as a mask or a list of counts says.

#include <algorithm>
#include <numeric>

#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/gather.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

// The offsets in `x` of the positions where `mask` is true. The two have the same sizes.
Result<Tensor> true_offsets(const Job& job, const Tensor& mask, const Tensor& x) {
  RL_ASSIGN(const Tensor room, job.temporary(DType::Int64, {mask.numel()}));
  auto* const first = room.data<int64_t>();
  int64_t* end = first;
  for_each_true(mask, x, [&](const int64_t* offsets, int64_t n) { end = std::copy_n(offsets, n, end); });
  return Tensor::contiguous(DType::Int64, {end - first}, first);
}

Status masked_select(Job& job) {
  const Tensor x = job.tensor(0);
  RL_TRY(check_dtype(job.tensor(1), kBools));
  RL_ASSIGN(const Dims sizes, broadcast(x.sizes(), job.tensor(1).sizes()));
  RL_ASSIGN(const int64_t most, checked_numel(sizes));
  if (job.is_shape_inference()) return job.shape_by_data(job.out(), x.dtype(), {most});
  RL_ASSIGN(const Tensor offsets, true_offsets(job, expand(job.tensor(1), sizes), expand(x, sizes)));
  RL_TRY(job.shape_by_data(job.out(), x.dtype(), offsets.sizes()));
  gather(job, job.out(), restride(x, offsets.sizes(), {0}), offsets);
  return {};
}

Status masked_scatter(Job& job) {
  const Tensor& source = job.tensor(2);
  Tensor& out = job.out();
  RL_TRY(check_dtype(job.tensor(1), kBools));
  RL_TRY(check_same_dtype(job.tensor(0), source));
  RL_ASSIGN(const Dims sizes, broadcast(job.tensor(0).sizes(), job.tensor(1).sizes()));
  RL_TRY(job.shape(out, source.dtype(), sizes));
  if (job.is_shape_inference()) return {};
  RL_ASSIGN(const Tensor offsets, true_offsets(job, expand(job.tensor(1), sizes), out));
  RL_CHECK(offsets.numel() <= source.numel(), "the mask asks for {} elements of {}", offsets.numel(), source);
  RL_ASSIGN(const Tensor values, job.temporary(out.dtype(), offsets.sizes()));
  copy_flat(job, values, source);
  copy(job, out, job.tensor(0));
  scatter(job, restride(out, offsets.sizes(), {0}), offsets, values, Combine::Replace);
  return {};
}

Status prepare_masked(Call& call, Preparation& preparation) {
  RL_ASSIGN(const int64_t count, checked_numel(cover(call.tensor(0).sizes(), call.tensor(1).sizes())));
  const uint64_t values = scratch_bytes(count, element_size(call.tensor(0).dtype()));
  preparation.reserve({scratch_bytes(count, sizeof(int64_t)) + values, 0});
  return {};
}

// Writes the positions of the true elements in a range of a contiguous mask to consecutive rows of coordinates.
void list_positions(const Tensor& mask, Range range, int64_t* next, int64_t row_stride, int64_t stride) {
  const Bool* flags = mask.data<Bool>();
  // Every element writes the next row, so that there is no branch. The last must be one that has a row.
  while (range.size() > 0 && !flags[range.end - 1]) --range.end;
  const int last = mask.rank() - 1;
  const int inner = std::max(last - 1, 0);
  const int64_t width = mask.size(last);
  Dims position = Dims::filled(mask.rank(), 0);
  for (int64_t axis = last, rest = range.begin; axis >= 0; rest /= mask.sizes()[axis--]) {
    position[axis] = rest % mask.sizes()[axis];
  }
  for (int64_t line = range.begin - position[last]; line < range.end; line += width) {
    int64_t* const first = next;
    const int64_t inner_coordinate = position[inner];
    for (int64_t i = std::max<int64_t>(range.begin - line, 0), end = std::min(width, range.end - line); i < end; ++i) {
      next[inner * stride] = inner_coordinate;
      next[last * stride] = i;
      next += row_stride & -int64_t{static_cast<bool>(flags[line + i])};
    }
    for (int axis = 0; axis < inner; ++axis) {
      const int64_t coordinate = position[axis];
      for (int64_t* row = first; row != next; row += row_stride) row[axis * stride] = coordinate;
    }
    for (int axis = last - 1; axis >= 0 && ++position[axis] == mask.size(axis); --axis) position[axis] = 0;
  }
}

Status nonzero(Job& job) {
  const Tensor x = job.tensor(0);
  Tensor& out = job.out();
  if (job.is_shape_inference()) return job.shape_by_data(out, DType::Int64, {x.numel(), x.rank()});
  RL_ASSIGN(const Tensor mask, job.temporary(DType::Bool, x.sizes()));
  copy(job, mask, x);
  constexpr int64_t kMostParts = 64;
  const int64_t parts = std::clamp<int64_t>(x.numel() / 16384, 1, kMostParts);
  const auto for_each_part = [&](const auto& body) {
    job.parallel_for(parts, x.numel() / parts, [&](int64_t begin, int64_t end, Worker&) {
      for (int64_t part = begin; part < end; ++part) body(part, part_of(x.numel(), parts, part));
    });
  };
  int64_t rows_before[kMostParts + 1] = {};
  for_each_part([&](int64_t part, Range range) {
    rows_before[part + 1] = count_true(restride(mask, {range.size()}, {1}, range.begin));
  });
  if (job.must_stop()) return {};
  std::partial_sum(rows_before, rows_before + parts + 1, rows_before);
  RL_TRY(job.shape_by_data(out, DType::Int64, {rows_before[parts], x.rank()}));
  if (out.numel() == 0) return {};
  for_each_part([&](int64_t part, Range range) {
    list_positions(mask, range, out.data<int64_t>() + rows_before[part] * out.stride(0), out.stride(0), out.stride(1));
  });
  return {};
}

// Gives 0 as often as the first count says, then 1, and so on.
Status repeat_positions(Job& job) {
  const Tensor repeats = job.tensor(0);
  Tensor& out = job.out();
  RL_TRY(check_dtype(repeats, kIndices));
  RL_TRY(check_rank(repeats, 1, 1));
  // No bound follows from the sizes, so an output that has no memory yet needs the total itself.
  if (job.is_shape_inference() && !out.is_unsized()) return check_same_dtype(repeats, out);
  const auto count_at = [&](int64_t i) -> int64_t {
    const int64_t offset = i * repeats.stride(0);
    return repeats.dtype() == DType::Int64 ? repeats.data<int64_t>()[offset] : repeats.data<int32_t>()[offset];
  };
  int64_t total = 0;
  for (int64_t i = 0; i < repeats.numel(); ++i) {
    RL_CHECK(0 <= count_at(i) && count_at(i) <= kMaxAmount, "an element cannot be repeated {} times", count_at(i));
    total = plus(total, count_at(i));
  }
  RL_CHECK(!job.has(1) || job.integer(1) == total, "the repeats add up to {}, but output_size is {}", total,
           job.integer(1));
  RL_TRY(out.resize(repeats.dtype(), {total}));
  if (job.is_shape_inference()) return {};
  dispatch<kIndices>(out.dtype(), [&](auto zero) {
    using T = decltype(zero);
    T* next = out.data<T>();
    T* const end = next + total;
    // The counts are bounded again, in case the output overlaps them.
    for (int64_t i = 0; i < repeats.numel(); ++i)
      next = std::fill_n(next, std::min<int64_t>(count_at(i), end - next), static_cast<T>(i));
  });
  return {};
}

constexpr Operator kRows[] = {
    op<masked_scatter>("aten::masked_scatter.out", "TTTO", kAllDTypes, prepare_masked),
    op<masked_select>("aten::masked_select.out", "TTO", kAllDTypes, prepare_masked),
    op<nonzero>("aten::nonzero.out", "TO", kAllDTypes, temporaries<Bool, 0>),
    op<repeat_positions>("aten::repeat_interleave.Tensor_out", "Tn?O", kIndices),
};

}  // namespace

extern constexpr Span<const Operator> kMaskOps = selected<kRows>();

}  // namespace rushlight::kernels
