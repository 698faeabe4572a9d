// Operators that make a tensor from numbers. Its dtype is the output's.

#include <cmath>

#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/vectorized.h"
#include "runtime/kernels/loops/walk.h"

namespace rushlight::kernels {
namespace {

Status make_full(const Job& job, const Dims& sizes, const Value& number) {
  RL_TRY(check_fits(number, job.out().dtype()));
  RL_TRY(job.shape(job.out(), job.out().dtype(), sizes));
  fill(job, job.out(), number);
  return {};
}

Status full(Job& job) { return make_full(job, job.dims(0), job[1]); }
Status full_like(Job& job) { return make_full(job, job.tensor(0).sizes(), job[1]); }
Status scalar(Job& job) { return make_full(job, {}, job[0]); }
Status ones(Job& job) { return make_full(job, job.dims(0), Value::of_int(1)); }
// An empty tensor is zeroed too, so that no result depends on what ran before.
Status zeros(Job& job) { return make_full(job, job.dims(0), Value::of_int(0)); }

template <class T>
void count_from(const Job& job, const Tensor& out, T start, T step) {
  constexpr int64_t kBatch = kBlockBytes / sizeof(T);
  const Walk walk(out.sizes(), {&out}, Walk::Order::Logical);
  walk.visit(job, {1, kBatch}, 1, [&](const Tile& tile, Worker&) {
    T values[kBatch];
    const auto count = static_cast<int>(tile.extent.columns);
    const auto first = static_cast<T>(tile.first);
    vectorized([=, to = &values[0]] {
#pragma omp simd
      for (int i = 0; i < count; ++i) to[i] = plus(start, times<T>(step, first + i));
    });
    convert(tile.planes[0], Plane::packed(values, kDTypeOf<T>, tile.extent), tile.extent);
  });
}

Status make_range(const Job& job, const Value& start, const Value& end, const Value& step) {
  Tensor& out = job.out();
  RL_TRY(check_dtype(out, kRealNumbers));
  const auto is_whole = [](const Value& number) { return number.kind() != Value::Kind::Double; };
  const bool exact = is_whole(start) && is_whole(end) && is_whole(step);
  const double span =
      exact ? static_cast<double>(minus(end.to_int(), start.to_int())) : end.to_double() - start.to_double();
  const double steps = span / step.to_double();
  RL_CHECK(step.to_double() != 0 && 0 <= steps && steps < 0x1p53, "steps of {} do not lead from {} to {}",
           step.to_double(), start.to_double(), end.to_double());
  RL_TRY(job.shape(out, out.dtype(), {static_cast<int64_t>(std::ceil(steps))}));
  if (kFloats.has(out.dtype())) {
    count_from(job, out, start.to_double(), step.to_double());
  } else {
    count_from(job, out, start.to_int(), step.to_int());
  }
  return {};
}

Status range_to(Job& job) { return make_range(job, Value::of_int(0), job[0], Value::of_int(1)); }
Status range(Job& job) { return make_range(job, job[0], job[1], job[2]); }

constexpr Operator kRows[] = {
    op<range_to>("aten::arange.out", "nO", kRealNumbers),
    op<range>("aten::arange.start_out", "nnnO", kRealNumbers),
    op<zeros>("aten::empty.out", "Dn?O"),
    op<full_like>("aten::fill.Scalar_out", "TnO"),
    op<full>("aten::full.out", "DnO"),
    op<full_like>("aten::full_like.out", "Tnn?O"),
    op<ones>("aten::ones.out", "DO"),
    op<scalar>("aten::scalar_tensor.out", "nO"),
    op<zeros>("aten::zeros.out", "DO"),
    op<zeros>("dim_order_ops::_empty_dim_order.out", "DD?O"),
};

}  // namespace

extern constexpr Span<const Operator> kCreationOps = selected<kRows>();

}  // namespace rushlight::kernels
