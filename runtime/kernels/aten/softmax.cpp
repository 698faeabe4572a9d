// Softmax and its logarithm.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/compute/vecmath/rows.h"
#include "runtime/kernels/loops/lane.h"
#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/walk.h"

namespace rushlight::kernels {
namespace {

// A lane no longer than this spends its time waiting for its own maximum and sum.
constexpr int64_t kShortLane = 32;
constexpr int64_t kLanesAtOnce = 64;

// The steps of softmax_of_columns, so that a lane's bits do not depend on how many others there are.
void softmax_of_short_lane(const float* x, float* out, int64_t n, bool logarithm) {
  using compute::Binary;
  compute::binary_row(Binary::Sub, x, compute::max_row(x, n), out, n);
  float spare[kShortLane];
  float* weights = logarithm ? spare : out;
  compute::unary_row(compute::Unary::Exp, out, weights, n);
  float total = std::accumulate(weights, weights + n, 0.0F);
  if (logarithm) compute::unary_row(compute::Unary::Log, &total, &total, 1);
  compute::binary_row(logarithm ? Binary::Sub : Binary::Div, out, total, out, n);
}

void softmax_lane(const Job& /*job*/, const float* x, float* out, int64_t n, bool logarithm) {
  if (n <= kShortLane) return softmax_of_short_lane(x, out, n, logarithm);
  (logarithm ? compute::log_softmax_row : compute::softmax_row)(x, out, n);
}

void softmax_lane(const Job& job, const double* x, double* out, int64_t n, bool logarithm) {
  double peak = kBottom<double>;
  job.for_each_index(n, [&](int64_t i) { peak = larger(peak, x[i]); });
  double total = 0;
  job.for_each_index(n, [&](int64_t i) {
    const double weight = std::exp(x[i] - peak);
    total += weight;
    out[i] = logarithm ? x[i] - peak : weight;
  });
  const double log_total = std::log(total);
  job.for_each_index(n, [&](int64_t i) { out[i] = logarithm ? out[i] - log_total : out[i] / total; });
}

// In place, down each column of `length` rows of `n` floats.
void softmax_of_columns(float* x, int64_t length, int64_t n, bool logarithm) {
  using compute::Binary;
  const auto each_row = [&](Binary op, const float* other) {
    for (int64_t i = 0; i < length; ++i) compute::binary_row(op, x + i * n, other, x + i * n, n);
  };
  float folded[kLanesAtOnce];
  const auto fold = [&](Binary op, const float* rows) {
    std::copy_n(rows, n, folded);
    for (int64_t i = 1; i < length; ++i) compute::binary_row(op, folded, rows + i * n, folded, n);
  };
  fold(Binary::Max, x);
  each_row(Binary::Sub, folded);
  alignas(64) float spare[kShortLane * kLanesAtOnce];
  float* weights = logarithm ? spare : x;
  compute::unary_row(compute::Unary::Exp, x, weights, length * n);
  fold(Binary::Add, weights);
  if (logarithm) compute::unary_row(compute::Unary::Log, folded, folded, n);
  each_row(logarithm ? Binary::Sub : Binary::Div, folded);
}

// Takes many short lanes side by side. Returns whether there are such.
bool softmax_across_lanes(const Job& job, const Tensor& x, int axis, bool logarithm) {
  if (x.rank() < 2 || x.numel() == 0 || x.size(axis) > kShortLane) return false;
  const Tensor& out = job.out();
  const Tensor from = select(x, axis, 0);
  const Tensor to = select(out, axis, 0);
  const Walk walk(to.sizes(), {&to, &from}, Walk::Order::Memory);
  if (walk.columns() < kLanesAtOnce / 4) return false;
  walk.visit(job, {1, kLanesAtOnce}, 4 * x.size(axis), [&](const Tile& tile, Worker&) {
    alignas(64) float block[kShortLane * kLanesAtOnce];
    const Extent extent{x.size(axis), tile.extent.columns};
    const Plane packed = Plane::packed(block, DType::Float32, extent);
    convert(packed, {tile.planes[1].data, x.dtype(), x.stride(axis), tile.planes[1].stride}, extent);
    softmax_of_columns(block, extent.rows, extent.columns, logarithm);
    convert({tile.planes[0].data, out.dtype(), out.stride(axis), tile.planes[0].stride}, packed, extent);
  });
  return true;
}

template <bool kLogarithm>
Status softmax(Job& job) {
  const Tensor& x = job.tensor(0);
  RL_TRY(check_dtype(x, kFloats));
  RL_ASSIGN(const int axis, wrap_dim(job.integer(1), x.rank()));
  const DType dtype = job.boolean(2) ? DType::Float32 : x.dtype();
  RL_TRY(job.shape(job.out(), dtype, x.sizes()));
  if (job.is_shape_inference()) return {};
  const DType computed = computed_as(dtype);
  if (computed == DType::Float32 && softmax_across_lanes(job, x, axis, kLogarithm)) return {};
  return for_each_lane(job, {axis, {{x, computed}, {job.out(), computed}}}, [&](const Lane& lane) {
    dispatch<kComputedFloats>(computed, [&](auto zero) {
      using T = decltype(zero);
      softmax_lane(job, lane.of<T>(0), lane.of<T>(1), lane.lengths[0], kLogarithm);
    });
  });
}

constexpr Operator kRows[] = {
    op<softmax<true>>("aten::_log_softmax.out", "TnnO", kFloats, prepare_lanes),
    op<softmax<false>>("aten::_softmax.out", "TnnO", kFloats, prepare_lanes),
};

}  // namespace

extern constexpr Span<const Operator> kSoftmaxOps = selected<kRows>();

}  // namespace rushlight::kernels
