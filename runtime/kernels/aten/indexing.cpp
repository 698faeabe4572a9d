// Operators that read or write the positions that index tensors name along one axis.

#include "runtime/kernels/aten/shared/functors.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/gather.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

// `x` with these sizes, standing still along the axis that the offsets move along.
Tensor pinned(const Tensor& x, int axis, const Dims& sizes) {
  return restride(x, sizes, with_size(x.strides(), axis, 0));
}

Result<Tensor> in_int64(const Job& job, const Tensor& index) {
  return index.dtype() == DType::Int64 ? index : job.converted(index, DType::Int64);
}

// `index` broadcasts to `out`, and so does `x` apart from the axis.
Status gather_along(const Job& job, const Tensor& out, const Tensor& x, int axis, const Tensor& given) {
  if (job.is_shape_inference()) return {};
  RL_ASSIGN(const Tensor index, in_int64(job, given));
  const Tensor indexed = pinned(x, axis, slice(out.sizes(), out.rank() - x.rank(), out.rank()));
  if (gather(job, out, indexed, Picks{index, x.size(axis), x.stride(axis)})) return {};
  return check_indices(index, x, axis, Negative::Refused);
}

Status embedding(Job& job) {
  const Tensor& weight = job.tensor(0);
  const Tensor& index = job.tensor(1);
  RL_TRY(check_rank(weight, 2, 2));
  RL_TRY(check_dtype(index, kIndices));
  RL_TRY(check_rank(index, 0, kMaxRank - 1));
  Dims sizes = index.sizes();
  sizes.push_back(weight.size(1));
  RL_TRY(job.shape(job.out(), weight.dtype(), sizes));
  const Tensor out = index.rank() == 0 ? unsqueeze(job.out(), 0) : job.out();
  return gather_along(job, out, weight, 0, unsqueeze(index, index.rank()));
}

Status index_select(Job& job) {
  const Tensor x = at_least_1d(job.tensor(0));
  Tensor index = at_least_1d(job.tensor(2));
  RL_ASSIGN(const int axis, wrap_dim(job.integer(1), x.rank()));
  RL_TRY(check_dtype(index, kIndices));
  RL_TRY(check_rank(index, 1, 1));
  const bool is_scalar = job.tensor(0).rank() == 0;
  if (is_scalar) RL_TRY(check_sizes(index, {1}));
  RL_TRY(job.shape(job.out(), x.dtype(), is_scalar ? Dims() : with_size(x.sizes(), axis, index.numel())));
  while (index.rank() < x.rank() - axis) index = unsqueeze(index, 1);
  return gather_along(job, at_least_1d(job.out()), x, axis, index);
}

// Checks that `index` is no larger than `x`, apart from along `free_axis`.
Status check_covers(const Tensor& x, const Tensor& index, int free_axis) {
  bool covers = x.rank() == index.rank();
  for (int axis = 0; covers && axis < x.rank(); ++axis) covers = axis == free_axis || index.size(axis) <= x.size(axis);
  RL_CHECK(covers, "the index, {}, does not fit within {}", index, x);
  return {};
}

Status gather_elements(Job& job) {
  const Tensor x = at_least_1d(job.tensor(0));
  const Tensor index = at_least_1d(job.tensor(2));
  RL_ASSIGN(const int axis, wrap_dim(job.integer(1), x.rank()));
  RL_TRY(job.shape(job.out(), x.dtype(), job.tensor(2).sizes()));
  if (index.numel() == 0) return {};
  RL_TRY(check_dtype(index, kIndices));
  RL_TRY(check_covers(x, index, axis));
  return gather_along(job, at_least_1d(job.out()), x, axis, index);
}

struct Scattering {
  Combine combine = Combine::Replace;
  bool includes_self = true;
  bool averages = false;
};

// The number that leaves any other as it is.
Value neutral_for(Combine combine, DType dtype) {
  if (combine == Combine::Add || combine == Combine::Multiply) return Value::of_int(combine == Combine::Add ? 0 : 1);
  Value neutral = Value::of_double(combine == Combine::Max ? kBottom<double> : kTop<double>);
  if (dtype == DType::Bool) neutral = Value::of_bool(combine == Combine::Min);
  dispatch<kIntegers>(dtype, [&](auto zero) {
    neutral = Value::of_int(combine == Combine::Max ? kBottom<decltype(zero)> : kTop<decltype(zero)>);
  });
  return neutral;
}

struct Average : Elementwise {
  static constexpr int kPromoted = 1;
  template <class T>
  T operator()(T total, T count) const {
    if constexpr (kIsInteger<T>) {
      return count > 0 ? floor_quotient(total, count) : total;
    } else {
      return count == T(0) ? total : total / count;
    }
  }
};

// Argument 3 is a tensor of values, or one number.
Status scatter_along(const Job& job, const Scattering& how) {
  RL_TRY(copy_out(job, job.out(), job.tensor(0)));
  Tensor out = at_least_1d(job.out());
  const Tensor index = at_least_1d(job.tensor(2));
  RL_ASSIGN(const int axis, wrap_dim(job.integer(1), out.rank()));
  if (index.numel() == 0) return {};
  RL_TRY(check_dtype(index, kIndices));
  RL_TRY(check_covers(out, index, axis));
  std::optional<Number> number;
  Tensor values;
  if (job[3].is_tensor()) {
    values = at_least_1d(job.tensor(3));
    RL_TRY(check_same_dtype(out, values));
    RL_TRY(check_covers(values, index, -1));
    values = restride(values, index.sizes(), values.strides());
  } else {
    RL_TRY(check_fits(job[3], out.dtype()));
    values = number.emplace(job[3], out.dtype()).tensor();
  }
  if (job.is_shape_inference()) return {};

  RL_ASSIGN(const Tensor wide, in_int64(job, index));
  const auto scatter_into = [&](const Tensor& target, const Tensor& numbers, Combine combine) {
    const Picks picks{wide, target.size(axis), target.stride(axis)};
    const bool fits = scatter(job, pinned(target, axis, index.sizes()), axis, picks, numbers, combine);
    return fits ? Status() : check_indices(wide, out, axis, Negative::Refused);
  };
  if (!how.includes_self) {
    RL_TRY(scatter_into(out, Number(neutral_for(how.combine, out.dtype()), out.dtype()).tensor(), Combine::Replace));
  }
  RL_TRY(scatter_into(out, values, how.combine));
  if (!how.averages) return {};
  RL_ASSIGN(const Tensor counts, job.temporary(DType::Int64, out.sizes(), out.dim_order()));
  fill(job, counts, Value::of_int(how.includes_self ? 1 : 0));
  RL_TRY(scatter_into(counts, Number(Value::of_int(1)).tensor(), Combine::Add));
  return map<Average>(job, out, {out, counts});
}

Status scatter_replacing(Job& job) { return scatter_along(job, {}); }
Status scatter_adding(Job& job) { return scatter_along(job, {Combine::Add}); }

Status scatter_combining(Job& job) {
  const std::string_view name = job.string(4);
  RL_CHECK(name == "add" || name == "multiply", "reduce must be add or multiply, got '{}'", name);
  return scatter_along(job, {name == "add" ? Combine::Add : Combine::Multiply});
}

Status scatter_reducing(Job& job) {
  const std::string_view name = job.string(4);
  const bool includes_self = job.boolean(5);
  if (name == "sum" || name == "mean") return scatter_along(job, {Combine::Add, includes_self, name == "mean"});
  if (name == "prod") return scatter_along(job, {Combine::Multiply, includes_self});
  RL_CHECK(name == "amax" || name == "amin", "reduce must be sum, prod, mean, amax or amin, got '{}'", name);
  RL_TRY(check_dtype(job.tensor(0), kReals));
  return scatter_along(job, {name == "amax" ? Combine::Max : Combine::Min, includes_self});
}

constexpr Operator kRows[] = {
    op<embedding>("aten::embedding.out", "TTnnnO", kAllDTypes, temporaries<int64_t, 1>),
    op<gather_elements>("aten::gather.out", "TnTnO", kAllDTypes, temporaries<int64_t, 2>),
    op<index_select>("aten::index_select.out", "TnTO", kAllDTypes, temporaries<int64_t, 2>),
    op<scatter_combining>("aten::scatter.reduce_out", "TnTTsO", kAllDTypes, temporaries<int64_t, 2>),
    op<scatter_replacing>("aten::scatter.src_out", "TnTTO", kAllDTypes, temporaries<int64_t, 2>),
    op<scatter_replacing>("aten::scatter.value_out", "TnTnO", kAllDTypes, temporaries<int64_t, 2>),
    op<scatter_combining>("aten::scatter.value_reduce_out", "TnTnsO", kAllDTypes, temporaries<int64_t, 2>),
    op<scatter_adding>("aten::scatter_add.out", "TnTTO", kAllDTypes, temporaries<int64_t, 2>),
    op<scatter_reducing>("aten::scatter_reduce.two_out", "TnTTsnO", kAllDTypes, temporaries<int64_t, 2, 0>),
};

}  // namespace

extern constexpr Span<const Operator> kIndexingOps = selected<kRows>();

}  // namespace rushlight::kernels
