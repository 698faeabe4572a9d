// x[indices] and x[indices] = values, with index tensors and masks for any of the axes.

#include <algorithm>

#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/gather.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

using Indices = Span<const Value* const>;

bool is_mask(const Value* index) {
  return index->is_tensor() && DTypeSet{DType::Bool, DType::UInt8}.has(index->tensor().dtype());
}
bool has_mask(Indices indices) { return std::any_of(indices.begin(), indices.end(), is_mask); }

// How many axes of the tensor an index stands for.
int span_of(const Value* index) { return is_mask(index) ? index->tensor().rank() : 1; }

// Sizes that the indices cannot outgrow when they broadcast, whatever the masks hold.
Dims largest_block(Indices indices) {
  Dims block;
  for (const Value* index : indices) {
    if (index->is_none()) continue;
    block = cover(block, is_mask(index) ? Dims{index->tensor().numel()} : index->tensor().sizes());
  }
  return block;
}

Result<Dims> exact_block(Indices indices) {
  Dims block;
  for (const Value* index : indices) {
    if (index->is_none()) continue;
    RL_ASSIGN(block, broadcast(block, is_mask(index) ? Dims{count_true(index->tensor())} : index->tensor().sizes()));
  }
  return block;
}

// The indices broadcast to a block of axes. That takes the place of the axes that they stand for, or goes first if
// those are not neighbours.
struct Subscript {
  Dims block;
  int axes_after_block = 0;
  Tensor indexed;  // With the result's sizes, and strides of 0 in the block.
};

Status check_index(const Tensor& x, int axis, const Value* index) {
  RL_CHECK(axis + span_of(index) <= x.rank(), "there are too many indices for {}", x);
  if (is_mask(index)) return check_sizes(index->tensor(), slice(x.sizes(), axis, axis + span_of(index)));
  return index->is_none() ? Status() : check_dtype(index->tensor(), kIndices);
}

Result<Subscript> plan(const Job& job, const Tensor& x, Indices indices) {
  Dims kept;
  int axis = 0;
  int block_at = -1;
  for (const Value* index : indices) {
    RL_TRY(check_index(x, axis, index));
    if (index->is_none()) {
      kept.push_back(axis);
    } else {
      block_at = block_at == -1 || block_at == kept.size() ? kept.size() : 0;
    }
    axis += span_of(index);
  }
  RL_CHECK(block_at >= 0, "expected at least one index");
  for (; axis < x.rank(); ++axis) kept.push_back(axis);
  RL_ASSIGN(const Dims block,
            job.is_shape_inference() && has_mask(indices) ? largest_block(indices) : exact_block(indices));
  RL_CHECK(kept.size() + block.size() <= kMaxRank, "the result has more than {} dimensions", kMaxRank);
  const Tensor rest = permute(x, kept);
  Dims sizes = rest.sizes();
  Dims strides = rest.strides();
  for (int i = 0; i < block.size(); ++i) {
    sizes.insert(block_at + i, block[i]);
    strides.insert(block_at + i, 0);
  }
  RL_TRY(checked_numel(sizes));
  return Subscript{block, kept.size() - block_at, restride(x, sizes, strides)};
}

// A mask runs along the last axis of the block. `part` is the axes of the tensor that it stands for.
void add_mask_offsets(const Tensor& offsets, const Tensor& mask, const Tensor& part) {
  const int64_t width = offsets.sizes().back();
  const int64_t repeats = count_true(mask) == 1 ? width : 1;
  int64_t column = 0;
  for_each_true(mask, part, [&](const int64_t* found, int64_t n) {
    for (int64_t row = 0; row < offsets.numel(); row += width) {
      int64_t* sums = offsets.data<int64_t>() + row + column;
      for (int64_t i = 0; i < n * repeats; ++i) sums[i] += found[repeats == 1 ? i : 0];
    }
    column += n * repeats;
  });
}

// The offsets into `x`, which broadcast to the result.
Result<Tensor> find_offsets(const Job& job, const Tensor& x, Indices indices, const Subscript& subscript) {
  RL_ASSIGN(Tensor offsets, start_offsets(job, subscript.block));
  int axis = 0;
  for (const Value* index : indices) {
    const int end = axis + span_of(index);
    if (is_mask(index) && offsets.numel() > 0) {
      add_mask_offsets(offsets, index->tensor(),
                       restride(x, slice(x.sizes(), axis, end), slice(x.strides(), axis, end)));
    } else if (!is_mask(index) && index->is_tensor()) {
      RL_TRY(add_offsets(job, offsets, index->tensor(), x, axis, Negative::FromTheEnd));
    }
    axis = end;
  }
  for (int i = 0; i < subscript.axes_after_block; ++i) offsets = unsqueeze(offsets, offsets.rank());
  return offsets;
}

// The commonest subscript is one tensor of int64 that counts from the start, and needs no offsets.
bool gather_plainly(const Job& job, const Tensor& x, Indices indices, const Subscript& subscript) {
  const auto is_given = [](const Value* index) { return !index->is_none(); };
  if (std::count_if(indices.begin(), indices.end(), is_given) != 1) return false;
  const auto axis = static_cast<int>(std::find_if(indices.begin(), indices.end(), is_given) - indices.begin());
  Tensor index = indices[axis]->tensor();
  if (index.dtype() != DType::Int64 || !job.shape(job.out(), x.dtype(), subscript.indexed.sizes()).ok()) return false;
  for (int i = 0; i < subscript.axes_after_block; ++i) index = unsqueeze(index, index.rank());
  return gather(job, job.out(), subscript.indexed, Picks{index, x.size(axis), x.stride(axis)});
}

Status read_subscript(Job& job) {
  const Tensor& x = job.tensor(0);
  const Indices indices = job[1].items();
  RL_ASSIGN(const Subscript subscript, plan(job, x, indices));
  const Dims& sizes = subscript.indexed.sizes();
  if (job.is_shape_inference()) {
    return has_mask(indices) ? job.shape_by_data(job.out(), x.dtype(), sizes) : job.shape(job.out(), x.dtype(), sizes);
  }
  if (gather_plainly(job, x, indices, subscript)) return {};
  RL_ASSIGN(const Tensor offsets, find_offsets(job, x, indices, subscript));
  RL_TRY(job.shape_by_data(job.out(), x.dtype(), sizes));
  gather(job, job.out(), subscript.indexed, offsets);
  return {};
}

Status write_subscript(const Job& job, const Tensor& x) {
  const Indices indices = job[1].items();
  Tensor values = job.tensor(2);
  RL_TRY(check_same_dtype(x, values));
  RL_ASSIGN(const Subscript subscript, plan(job, x, indices));
  if (job.is_shape_inference() && has_mask(indices)) return {};
  while (values.rank() > subscript.indexed.rank() && values.size(0) == 1) values = select(values, 0, 0);
  RL_TRY(check_broadcasts_to(values, subscript.indexed.sizes()));
  if (job.is_shape_inference()) return {};
  RL_ASSIGN(const Tensor offsets, find_offsets(job, x, indices, subscript));
  scatter(job, subscript.indexed, offsets, values, job.boolean(3) ? Combine::Add : Combine::Replace);
  return {};
}

Status write_in_place(Job& job) { return write_subscript(job, job.tensor(0)); }

Status write_to_copy(Job& job) {
  RL_TRY(copy_out(job, job.out(), job.tensor(0)));
  return write_subscript(job, job.out());
}

Status prepare_subscript(Call& call, Preparation& preparation) {
  RL_ASSIGN(const int64_t count, checked_numel(largest_block(call[1].items())));
  preparation.reserve({scratch_bytes(count, sizeof(int64_t)), 0});
  return {};
}

constexpr Operator kRows[] = {
    op<read_subscript>("aten::index.Tensor_out", "TPO", kAllDTypes, prepare_subscript),
    op<write_to_copy>("aten::index_put.out", "TPTnO", kAllDTypes, prepare_subscript),
    op<write_in_place>("aten::index_put_", "MPTn", kAllDTypes, prepare_subscript),
};

}  // namespace

extern constexpr Span<const Operator> kSubscriptOps = selected<kRows>();

}  // namespace rushlight::kernels
