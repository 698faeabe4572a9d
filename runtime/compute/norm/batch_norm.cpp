#include "runtime/compute/norm/batch_norm.h"

#include <cmath>
#include <numeric>

#include "runtime/compute/vecmath/rows.h"
#define HWY_TARGET_INCLUDE "runtime/compute/norm/batch_norm.cpp"
#include "runtime/compute/simd/foreach_target.h"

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
// Threads share out at most this many parts of the rows, whose cuts depend on the sizes alone.
constexpr int64_t kMostParts = 16;

// A norm with its places in the shared scratch.
struct Norm : BatchNorm {
  Norm(const BatchNorm& norm, const Workspace& workspace)
      : BatchNorm(norm),
        sums(reinterpret_cast<double*>(workspace.shared)),
        factors(reinterpret_cast<float*>(sums + kMostParts * 2 * channels)) {}

  double* sums;    // [kMostParts, 2, channels]
  float* factors;  // [3, channels]
};

double work_of(const BatchNorm& norm) { return 16 * static_cast<double>(norm.rows * norm.channels); }

int64_t parts_of(const BatchNorm& norm) { return std::clamp<int64_t>(norm.rows / (4 * kBlockRows), 1, kMostParts); }

// Has add(rows, scratch, sums) add each block to two sums for each channel. Their totals end up first in `norm.sums`.
template <class Add>
void sum_blocks(const Norm& norm, const Workspace& workspace, const Add& add) {
  const int64_t size = 2 * norm.channels;
  const int64_t parts = parts_of(norm);
  workspace.parallel_for(parts, work_of(norm), [&](int64_t part, Worker& worker) {
    std::fill_n(norm.sums + part * size, size, 0.0);
    const Range rows = part_of(norm.rows, parts, part);
    for (int64_t row = rows.begin; row < rows.end; row += kBlockRows)
      add(Range{row, std::min(row + kBlockRows, rows.end)}, worker.floats(), norm.sums + part * size);
  });
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < size; ++i) norm.sums[i] += norm.sums[part * size + i];
  }
}

// Leaves each channel's mean, and then each one's variance, first in `norm.sums`.
void find_moments(const Norm& norm, const Workspace& workspace) {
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
    norm.sums[i] = norm.in[i] + distance;
    norm.sums[n + i] = std::max(norm.sums[n + i] / count - distance * distance, 0.0);
  }
}

void combine_rows(const Norm& norm, const float* slope, const float* mean, Activation activation, float* out,
                  const Workspace& workspace) {
  const int64_t n = norm.channels;
  workspace.parallel_for(divide_up(norm.rows, kBlockRows), work_of(norm), [&](int64_t block, Worker&) {
    const Range rows{block * kBlockRows, std::min((block + 1) * kBlockRows, norm.rows)};
    RL_DISPATCH(combine)(norm.in, slope, mean, norm.factors, rows, n, out);
    float* results = out + rows.begin * n;
    if (activation.kind != Activation::Kind::None) activate_row(activation, results, results, rows.size() * n);
  });
}

void set_factors(const Norm& norm, int64_t channel, const float* bias, double variance) {
  norm.factors[channel] = static_cast<float>((norm.weight != nullptr ? norm.weight[channel] : 1) / std::sqrt(variance));
  norm.factors[norm.channels + channel] = bias != nullptr ? bias[channel] : 0;
}

}  // namespace

Scratch batch_norm_scratch(int64_t channels) {
  return {float_bytes((4 * kMostParts + 3) * channels), float_bytes(2 * channels)};
}

void batch_norm(const BatchNorm& given, const float* bias, double eps, float* out, float* mean, float* variance,
                const Workspace& workspace) {
  const Norm norm(given, workspace);
  find_moments(norm, workspace);
  for (int64_t i = 0; i < norm.channels; ++i) {
    mean[i] = static_cast<float>(norm.sums[i]);
    variance[i] = static_cast<float>(norm.sums[norm.channels + i]);
    set_factors(norm, i, bias, norm.sums[norm.channels + i] + eps);
  }
  combine_rows(norm, nullptr, mean, {}, out, workspace);
}

void group_norm(const BatchNorm& given, int64_t groups, const float* bias, double eps, Activation activation,
                float* out, const Workspace& workspace) {
  const Norm norm(given, workspace);
  find_moments(norm, workspace);
  const int64_t size = norm.channels / groups;
  const double* means = norm.sums;
  const double* variances = norm.sums + norm.channels;
  float* centers = norm.factors + 2 * norm.channels;
  for (int64_t first = 0; first < norm.channels; first += size) {
    const double mean = std::accumulate(means + first, means + first + size, 0.0) / static_cast<double>(size);
    double spread = 0;
    for (int64_t i = first; i < first + size; ++i) spread += variances[i] + (means[i] - mean) * (means[i] - mean);
    for (int64_t i = first; i < first + size; ++i) {
      centers[i] = static_cast<float>(mean);
      set_factors(norm, i, bias, spread / static_cast<double>(size) + eps);
    }
  }
  combine_rows(norm, nullptr, centers, activation, out, workspace);
}

void batch_norm_gradients(const BatchNorm& given, const float* out_gradient, const float* mean,
                          const float* inverse_deviation, float* in_gradient, float* weight_gradient,
                          float* bias_gradient, const Workspace& workspace) {
  const Norm norm(given, workspace);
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
  combine_rows(norm, out_gradient, mean, {}, in_gradient, workspace);
}

}  // namespace rushlight::compute
#endif
