#include "runtime/kernels/aten/shared/variance.h"

#include <algorithm>

#include "runtime/compute/vecmath/rows.h"

namespace rushlight::kernels {
namespace {

// Welford's method, which a large mean does not disturb.
template <class T>
struct Variance : Accumulator {
  double count = 0;
  double mean = 0;
  double squares = 0;  // Of the distances from the mean.

  void add(T x, int64_t /*position*/, const Folding& /*folding*/) {
    const double distance = x - mean;
    mean += distance / ++count;
    squares += distance * (x - mean);
  }
  void add_row(const float* x, int64_t n, int64_t /*position*/, const Folding& folding) {
    const compute::Moments moments = compute::moments_row(x, n);
    const auto weight = static_cast<double>(n);
    merge({{}, weight, moments.mean, moments.variance * weight}, folding);
  }
  void merge(const Variance& later, const Folding& /*folding*/) {
    const double distance = later.mean - mean;
    const double share = later.count / (count + later.count);
    squares += later.squares + distance * count * share * distance;
    mean += distance * share;
    count += later.count;
  }
  double result(const Folding& folding) const {
    return count == 0 ? kNaN : squares / std::max(count - folding.parameter, 0.0);
  }
  double second_result(const Folding& /*folding*/) const { return count == 0 ? kNaN : mean; }
};

}  // namespace

void reduce_to_variance(const Job& job, const Reduction& reduction) {
  reduce<Variance, kComputedFloats>(job, reduction);
}

}  // namespace rushlight::kernels
