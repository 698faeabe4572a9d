// Operators that fold axes away.

#include <algorithm>

#include "runtime/compute/vecmath/folds.h"
#include "runtime/compute/vecmath/rows.h"
#include "runtime/kernels/aten/shared/variance.h"
#include "runtime/kernels/loops/reduce.h"

namespace rushlight::kernels {
namespace {

// Which axes go, and whether they leave a size of 1.
struct Fold {
  Axes axes;
  bool keepdim;
};

// From `dim` in argument 1, which is a number, or a list, or stands for all axes if it is None, empty or absent.
Result<Fold> fold_of(const Job& job, int keepdim_argument) {
  if (keepdim_argument == 0) return Fold{Axes().set(), false};
  const Dims dims = job[1].is_number() ? Dims{job.integer(1)} : job.dims(1);
  RL_ASSIGN(const Axes axes, wrap_dims(dims, job.tensor(0).rank()));
  return Fold{dims.empty() ? Axes().set() : axes, job.boolean(keepdim_argument)};
}

Status shape_folded(const Job& job, Tensor& out, DType dtype, const Fold& fold) {
  return job.shape(out, dtype, reduced_sizes(job.tensor(0), fold.axes, fold.keepdim));
}

Status check_not_empty(const Tensor& x, Axes axes) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    RL_CHECK(!axes[axis] || x.size(axis) > 0, "dimension {} of {} has no element to choose", axis, x);
  }
  return {};
}

// In the kernels below, kKeepdim is the position of that argument, or 0 for an overload that folds all axes.

template <class T>
struct Sum : Accumulator {
  Wide<T> total = 0;

  void add(T x, int64_t /*position*/, const Folding& /*folding*/) { total = plus<Wide<T>>(total, x); }
  template <class U, class = decltype(compute::sum_row(static_cast<const U*>(nullptr), 0))>
  void add_row(const U* x, int64_t n, int64_t /*position*/, const Folding& /*folding*/) {
    total = plus(total, compute::sum_row(x, n));
  }
  void merge(const Sum& later, const Folding& /*folding*/) { total = plus(total, later.total); }
  Wide<T> result(const Folding& /*folding*/) const { return total; }
};

template <class T>
struct Mean : Sum<T> {
  Wide<T> result(const Folding& folding) const { return this->total / static_cast<double>(folding.count); }
};

template <class T>
struct Product : Accumulator {
  Wide<T> total = 1;

  void add(T x, int64_t /*position*/, const Folding& /*folding*/) { total = times<Wide<T>>(total, x); }
  template <class U, class = decltype(compute::product_row(static_cast<const U*>(nullptr), 0))>
  void add_row(const U* x, int64_t n, int64_t /*position*/, const Folding& /*folding*/) {
    total *= compute::product_row(x, n);
  }
  void merge(const Product& later, const Folding& /*folding*/) { total = times(total, later.total); }
  Wide<T> result(const Folding& /*folding*/) const { return total; }
};

constexpr DTypeSet kComputedInexact = kComputedFloats | DTypeSet{DType::Complex128};

// The elements take the output's dtype first.
template <template <class> class A, const DTypeSet& kTypes, int kKeepdim>
Status accumulate(Job& job) {
  const DType dtype = accumulated_dtype(job.out(), job[job.size() - 2], job.tensor(0).dtype());
  RL_CHECK(kTypes.has(computed_as(dtype)), "the result cannot be {}", dtype);
  RL_ASSIGN(const Fold fold, fold_of(job, kKeepdim));
  RL_TRY(shape_folded(job, job.out(), dtype, fold));
  reduce<A, kTypes>(job, {job.tensor(0), fold.axes, dtype, job.out()});
  return {};
}

template <bool kLargest>
struct Extreme {
  template <class T>
  static constexpr T kWorst = kLargest ? kBottom<T> : kTop<T>;

  template <class T>
  static T of_row(const T* x, int64_t n) {
    return kLargest ? compute::max_row(x, n) : compute::min_row(x, n);
  }

  template <class T>
  struct Element : Accumulator {
    T best = kWorst<T>;

    void add(T x, int64_t /*position*/, const Folding& /*folding*/) {
      best = kLargest ? larger(best, x) : smaller(best, x);
    }
    void add_row(const T* x, int64_t n, int64_t position, const Folding& folding) {
      add(of_row(x, n), position, folding);
    }
    void merge(const Element& later, const Folding& folding) { add(later.best, 0, folding); }
    T result(const Folding& /*folding*/) const { return best; }
  };

  // The first of equals wins, and NaN beats any number.
  template <class T>
  struct Position : Accumulator {
    static constexpr bool kOrdered = true;
    T best = kWorst<T>;
    int64_t place = 0;

    bool is_beaten_by(T x) const { return !(kLargest ? x <= best : x >= best) && !is_nan(best); }
    void add(T x, int64_t position, const Folding& /*folding*/) {
      if (!is_beaten_by(x)) return;
      best = x;
      place = position;
    }
    void add_row(const T* x, int64_t n, int64_t position, const Folding& folding) {
      const T winner = of_row(x, n);
      if (!is_beaten_by(winner)) return;
      const T* found = std::find_if(x, x + n - 1, [&](T element) { return element == winner || is_nan(element); });
      add(*found, position + (found - x), folding);
    }
    void merge(const Position& later, const Folding& folding) { add(later.best, later.place, folding); }
    int64_t result(const Folding& /*folding*/) const { return place; }
    T second_result(const Folding& /*folding*/) const { return best; }
  };
};

Result<Fold> fold_for_choice(const Job& job, int keepdim_argument) {
  RL_TRY(check_dtype(job.tensor(0), kReals));
  RL_ASSIGN(const Fold fold, fold_of(job, keepdim_argument));
  RL_TRY(check_not_empty(job.tensor(0), fold.axes));
  return fold;
}

template <bool kLargest, int kKeepdim>
Status extreme(Job& job) {
  const Tensor& x = job.tensor(0);
  RL_ASSIGN(const Fold fold, fold_for_choice(job, kKeepdim));
  RL_TRY(shape_folded(job, job.out(), x.dtype(), fold));
  reduce<Extreme<kLargest>::template Element, kComputedReals>(job, {x, fold.axes, x.dtype(), job.out()});
  return {};
}

// The positions are the last output. There may be one for the elements before it.
template <bool kLargest>
Status extreme_position(Job& job) {
  const Tensor& x = job.tensor(0);
  Tensor* elements = job.size() == 5 ? &job.tensor(3) : nullptr;
  RL_ASSIGN(const Fold fold, fold_for_choice(job, 2));
  RL_TRY(shape_folded(job, job.out(), DType::Int64, fold));
  if (elements != nullptr) RL_TRY(shape_folded(job, *elements, x.dtype(), fold));
  reduce<Extreme<kLargest>::template Position, kComputedReals>(job, {x, fold.axes, x.dtype(), job.out(), elements});
  return {};
}

template <class T>
struct Any : Accumulator {
  uint8_t seen = 0;

  void add(T x, int64_t /*position*/, const Folding& /*folding*/) { seen |= x.byte; }
  void merge(const Any& later, const Folding& /*folding*/) { seen |= later.seen; }
  Bool result(const Folding& /*folding*/) const { return seen != 0; }
};

template <int kKeepdim>
Status any(Job& job) {
  const Tensor& x = job.tensor(0);
  RL_ASSIGN(Fold fold, fold_of(job, kKeepdim));
  // Here alone, an empty list means no axes.
  if (job[1].kind() == Value::Kind::IntList && job[1].items().empty()) fold.axes.reset();
  const bool bytes = (job.out().is_unsized() ? x : job.out()).dtype() == DType::UInt8;
  RL_TRY(shape_folded(job, job.out(), bytes ? DType::UInt8 : DType::Bool, fold));
  reduce<Any, kBools>(job, {x, fold.axes, DType::Bool, job.out()});
  return {};
}

// Argument 2 is `correction`, or `unbiased`, which comes to the same. A second output is for the mean.
Status variance(Job& job) {
  const Tensor& x = job.tensor(0);
  Tensor* mean = job.size() == 6 ? &job.out() : nullptr;
  RL_TRY(check_dtype(x, kFloats));
  RL_ASSIGN(const Fold fold, fold_of(job, 3));
  RL_TRY(shape_folded(job, job.tensor(4), x.dtype(), fold));
  if (mean != nullptr) RL_TRY(shape_folded(job, *mean, x.dtype(), fold));
  reduce_to_variance(job, {x, fold.axes, x.dtype(), job.tensor(4), mean, job.has(2) ? job.real(2) : 1});
  return {};
}

constexpr Operator kRows[] = {
    op<extreme<true, 2>>("aten::amax.out", "TD?nO", kReals),
    op<extreme<false, 2>>("aten::amin.out", "TD?nO", kReals),
    op<any<0>>("aten::any.all_out", "TO"),
    op<any<2>>("aten::any.dims_out", "TD?nO"),
    op<any<2>>("aten::any.out", "TnnO"),
    op<extreme_position<true>>("aten::argmax.out", "Tn?nO", kReals),
    op<extreme_position<false>>("aten::argmin.out", "Tn?nO", kReals),
    op<extreme_position<true>>("aten::max.dim_max", "TnnOO", kReals),
    op<extreme<true, 0>>("aten::max.unary_out", "TO", kReals),
    op<accumulate<Mean, kComputedInexact, 0>>("aten::mean.dtype_out", "Tn?O"),
    op<accumulate<Mean, kComputedInexact, 2>>("aten::mean.out", "TD?nn?O"),
    op<extreme_position<false>>("aten::min.dim_min", "TnnOO", kReals),
    op<extreme<false, 0>>("aten::min.unary_out", "TO", kReals),
    op<accumulate<Product, kComputed, 2>>("aten::prod.int_out", "Tnnn?O"),
    op<accumulate<Product, kComputed, 0>>("aten::prod.out", "Tn?O"),
    op<accumulate<Sum, kComputed, 2>>("aten::sum.IntList_out", "TD?nn?O"),
    op<variance>("aten::var.correction_out", "TD?n?nO", kFloats),
    op<variance>("aten::var.out", "TD?nnO", kFloats),
    op<variance>("aten::var_mean.correction_out", "TD?n?nOO", kFloats),
};

}  // namespace

extern constexpr Span<const Operator> kReductionOps = selected<kRows>();

}  // namespace rushlight::kernels
