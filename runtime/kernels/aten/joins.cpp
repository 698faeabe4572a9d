// Operators that put tensors together or take one apart.

#include <algorithm>

#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

using Tensors = Span<const Value* const>;

Result<DType> joined_dtype(Tensors parts, const Tensor& out) {
  RL_CHECK(!parts.empty(), "expected at least one tensor");
  DType dtype = DType::Bool;
  for (const Value* part : parts) dtype = promote_types(dtype, part->tensor().dtype());
  return !out.is_unsized() && can_cast(dtype, out.dtype()) ? out.dtype() : dtype;
}

Status concatenate(Job& job) {
  const Tensors parts = job[0].items();
  RL_ASSIGN(const DType dtype, joined_dtype(parts, job.out()));
  // A tensor of sizes [0] goes with any other.
  const auto counts = [](const Value* part) { return part->tensor().sizes() != Dims{0}; };
  const auto* first = std::find_if(parts.begin(), parts.end(), counts);
  if (first == parts.end()) return job.shape(job.out(), dtype, {0});
  const Tensor& model = (*first)->tensor();
  RL_ASSIGN(const int axis, axis_of(model, job.integer(1)));
  Dims sizes = with_size(model.sizes(), axis, 0);
  for (const Value* part : parts) {
    if (!counts(part)) continue;
    const Tensor& x = part->tensor();
    RL_CHECK(x.rank() == model.rank() && with_size(x.sizes(), axis, sizes[axis]) == sizes,
             "{} and {} may differ in dimension {} only", model, x, axis);
    sizes[axis] += x.size(axis);
    RL_TRY(checked_numel(sizes));
  }
  RL_TRY(job.shape(job.out(), dtype, sizes));
  int64_t start = 0;
  for (const Value* part : parts) {
    if (job.is_shape_inference() || !counts(part)) continue;
    copy(job, narrow(job.out(), axis, start, part->tensor().size(axis)), part->tensor());
    start += part->tensor().size(axis);
  }
  return {};
}

Status stack(Job& job) {
  const Tensors parts = job[0].items();
  RL_ASSIGN(const DType dtype, joined_dtype(parts, job.out()));
  Dims sizes = parts[0]->tensor().sizes();
  RL_TRY(check_rank(parts[0]->tensor(), 0, kMaxRank - 1));
  RL_ASSIGN(const int axis, wrap_dim(job.integer(1), sizes.size() + 1));
  for (const Value* part : parts) RL_TRY(check_sizes(part->tensor(), sizes));
  sizes.insert(axis, static_cast<int64_t>(parts.size()));
  RL_TRY(job.shape(job.out(), dtype, sizes));
  int64_t index = 0;
  for (const Value* part : parts) copy(job, select(job.out(), axis, index++), part->tensor());
  return {};
}

// Copies piece(0), piece(1) and so on to the list of outputs.
Status copy_pieces(const Job& job, int64_t count, FunctionRef<Tensor(int64_t)> piece) {
  const Tensors outs = job[job.size() - 1].items();
  RL_CHECK(static_cast<int64_t>(outs.size()) == count, "there are {} pieces, but {} outputs", count, outs.size());
  for (int64_t i = 0; i < count; ++i) RL_TRY(copy_out(job, outs[i]->tensor(), piece(i)));
  return {};
}

Status split_evenly(Job& job) {
  const Tensor x = job.tensor(0);
  RL_ASSIGN(const int axis, axis_of(x, job.integer(2)));
  const int64_t size = x.size(axis);
  const int64_t length = job.integer(1);
  RL_CHECK(length > 0 || (length == 0 && size == 0), "dimension {} of {} cannot be split into pieces of {}", axis, x,
           length);
  return copy_pieces(job, size == 0 ? 1 : divide_up(size, length),
                     [&](int64_t i) { return narrow(x, axis, i * length, std::min(length, size - i * length)); });
}

Status split_with_sizes(Job& job) {
  const Tensor x = job.tensor(0);
  const Span<const Value* const> lengths = job[1].items();
  RL_ASSIGN(const int axis, axis_of(x, job.integer(2)));
  int64_t rest = x.size(axis);
  for (const Value* length : lengths) {
    RL_CHECK(0 <= length->to_int() && length->to_int() <= rest,
             "a piece of {} does not fit in dimension {} of {}, where {} are left", length->to_int(), axis, x, rest);
    rest -= length->to_int();
  }
  RL_CHECK(rest == 0, "the pieces leave out {} of dimension {} of {}", rest, axis, x);
  int64_t end = 0;
  return copy_pieces(job, static_cast<int64_t>(lengths.size()), [&](int64_t i) {
    const int64_t start = std::exchange(end, end + lengths[i]->to_int());
    return narrow(x, axis, start, end - start);
  });
}

Status unbind(Job& job) {
  const Tensor x = job.tensor(0);
  RL_ASSIGN(const int axis, axis_of(x, job.integer(1)));
  return copy_pieces(job, x.size(axis), [&](int64_t i) { return select(x, axis, i); });
}

constexpr Operator kRows[] = {
    op<concatenate>("aten::cat.out", "LnO"),
    op<split_evenly>("aten::split_copy.Tensor_out", "TnnW"),
    op<split_with_sizes>("aten::split_with_sizes_copy.out", "TInW"),
    op<stack>("aten::stack.out", "LnO"),
    op<unbind>("aten::unbind_copy.int_out", "TnW"),
};

}  // namespace

extern constexpr Span<const Operator> kJoinOps = selected<kRows>();

}  // namespace rushlight::kernels
