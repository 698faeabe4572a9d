#include "runtime/compute/batch_norm.h"

#include <cmath>

#include "runtime/compute/dispatch.h"
#include "runtime/compute/tasks.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/compute/batch_norm.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "runtime/compute/vector.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// Each column's mean, and the sum of its squared distances from that.
void column_moments(const float* x, int64_t rows, int64_t n, float* means, float* squares) {
  for_each_vector(n, [&](auto at) RL_SIMD {
    Vector sum = splat(0);
    for (int64_t row = 0; row < rows; ++row) sum = hn::Add(sum, at.read(x + row * n));
    const Vector mean = hn::Div(sum, splat(static_cast<float>(rows)));
    sum = splat(0);
    for (int64_t row = 0; row < rows; ++row) {
      const Vector distance = hn::Sub(at.read(x + row * n), mean);
      sum = hn::MulAdd(distance, distance, sum);
    }
    at.write(mean, means);
    at.write(sum, squares);
  });
}

// Each column's sums of `slope` and of slope * (x - mean).
void column_products(const float* slope, const float* x, const float* mean, int64_t rows, int64_t n, float* sums,
                     float* products) {
  for_each_vector(n, [&](auto at) RL_SIMD {
    const Vector center = at.read(mean);
    Vector sum = splat(0);
    Vector product = splat(0);
    for (int64_t row = 0; row < rows; ++row) {
      const Vector term = at.read(slope + row * n);
      sum = hn::Add(sum, term);
      product = hn::MulAdd(term, hn::Sub(at.read(x + row * n), center), product);
    }
    at.write(sum, sums);
    at.write(product, products);
  });
}

// out = (x - mean) * factors[0] + factors[1] + slope * factors[2], where `slope` may be null.
void combine(const float* x, const float* slope, const float* mean, const float* factors, Range rows, int64_t n,
             float* out) {
  for (int64_t start = rows.begin * n; start < rows.end * n; start += n) {
    for_each_vector(n, [&](auto at) RL_SIMD {
      Vector sum = hn::MulAdd(hn::Sub(at.read(x + start), at.read(mean)), at.read(factors), at.read(factors + n));
      if (slope != nullptr) sum = hn::MulAdd(at.read(slope + start), at.read(factors + 2 * n), sum);
      at.write(sum, out + start);
    });
  }
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {
namespace {

// Sums are made in float32 over a block of rows, and in float64 from there on.
constexpr int64_t kBlockRows = 32;

int workers_for(const BatchNorm& norm, const Workspace& workspace) {
  return useful_workers(workspace, 16 * static_cast<double>(norm.rows * norm.channels));
}

int64_t parts_of(const BatchNorm& norm) {
  return std::clamp<int64_t>(norm.rows / (4 * kBlockRows), 1, kBatchNormParts);
}

// Has add(rows, scratch, sums) add each block to two sums for each channel. Their totals end up first in `norm.sums`.
template <class Add>
void sum_blocks(const BatchNorm& norm, const Workspace& workspace, const Add& add) {
  const int64_t size = 2 * norm.channels;
  const int64_t parts = parts_of(norm);
  share_out(workspace, workers_for(norm, workspace), parts, [&](int64_t part, float* scratch, int64_t& /*memo*/) {
    std::fill_n(norm.sums + part * size, size, 0.0);
    const Range rows = part_of(norm.rows, parts, part);
    for (int64_t row = rows.begin; row < rows.end; row += kBlockRows)
      add(Range{row, std::min(row + kBlockRows, rows.end)}, scratch, norm.sums + part * size);
  });
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < size; ++i) norm.sums[i] += norm.sums[part * size + i];
  }
}

void combine_rows(const BatchNorm& norm, const float* slope, const float* mean, float* out,
                  const Workspace& workspace) {
  share_out(workspace, workers_for(norm, workspace), parts_of(norm), [&](int64_t part, float*, int64_t&) {
    const Range rows = part_of(norm.rows, parts_of(norm), part);
    RL_DISPATCH(combine)(norm.in, slope, mean, norm.factors, rows, norm.channels, out);
  });
}

}  // namespace

Scratch batch_norm_scratch(int64_t channels) { return {0, float_bytes(2 * channels)}; }

void batch_norm(const BatchNorm& norm, const float* bias, double eps, float* out, float* mean, float* variance,
                const Workspace& workspace) {
  const int64_t n = norm.channels;
  // Distances are from the first row, so that a large mean does not cancel the variance.
  sum_blocks(norm, workspace, [&](Range rows, float* block, double* sums) {
    RL_DISPATCH(column_moments)(norm.in + rows.begin * n, rows.size(), n, block, block + n);
    const auto count = static_cast<double>(rows.size());
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) {
      const double distance = double{block[i]} - norm.in[i];
      sums[i] += count * distance;
      sums[n + i] += count * distance * distance + block[n + i];
    }
  });
  const auto count = static_cast<double>(norm.rows);
  for (int64_t i = 0; i < n; ++i) {
    const double distance = norm.sums[i] / count;
    const double spread = std::max(norm.sums[n + i] / count - distance * distance, 0.0);
    mean[i] = static_cast<float>(norm.in[i] + distance);
    variance[i] = static_cast<float>(spread);
    norm.factors[i] = static_cast<float>((norm.weight != nullptr ? norm.weight[i] : 1) / std::sqrt(spread + eps));
    norm.factors[n + i] = bias != nullptr ? bias[i] : 0;
  }
  combine_rows(norm, nullptr, mean, out, workspace);
}

void batch_norm_gradients(const BatchNorm& norm, const float* out_gradient, const float* mean,
                          const float* inverse_deviation, float* in_gradient, float* weight_gradient,
                          float* bias_gradient, const Workspace& workspace) {
  const int64_t n = norm.channels;
  sum_blocks(norm, workspace, [&](Range rows, float* block, double* sums) {
    const int64_t start = rows.begin * n;
    RL_DISPATCH(column_products)(out_gradient + start, norm.in + start, mean, rows.size(), n, block, block + n);
#pragma omp simd
    for (int64_t i = 0; i < 2 * n; ++i) sums[i] += block[i];
  });
  const auto count = static_cast<double>(norm.rows);
  for (int64_t i = 0; i < n; ++i) {
    const double inverse = inverse_deviation[i];
    const double scale = (norm.weight != nullptr ? norm.weight[i] : 1) * inverse;
    weight_gradient[i] = static_cast<float>(norm.sums[n + i] * inverse);
    bias_gradient[i] = static_cast<float>(norm.sums[i]);
    norm.factors[i] = static_cast<float>(-scale * inverse * inverse * norm.sums[n + i] / count);
    norm.factors[n + i] = static_cast<float>(-scale * norm.sums[i] / count);
    norm.factors[2 * n + i] = static_cast<float>(scale);
  }
  combine_rows(norm, out_gradient, mean, in_gradient, workspace);
}

}  // namespace rushlight::compute
#endif
