// Operators that run along one axis and keep its length: running totals and extremes.

#include <algorithm>
#include <cmath>

#include "runtime/kernels/loops/lane.h"
#include "runtime/kernels/loops/vectorized.h"

namespace rushlight::kernels {
namespace {

// Calls body(T(), lane), where T is the compute type of the output, which must be one of `kTypes`.
template <const DTypeSet& kTypes, class Body>
Status along_dim(const Job& job, DType dtype, const Body& body) {
  const Tensor& x = job.tensor(0);
  const DType computed = computed_as(dtype);
  RL_CHECK(kTypes.has(computed), "the result cannot be {}", dtype);
  RL_ASSIGN(const int axis, wrap_dim(job.integer(1), x.rank()));
  RL_TRY(job.shape(job.out(), dtype, x.sizes()));
  return for_each_lane(job, {axis, {{x, computed}, {job.out(), computed}}},
                       [&](const Lane& lane) { dispatch<kTypes>(computed, [&](auto zero) { body(zero, lane); }); });
}

struct RunningSum {
  static constexpr double kStart = 0;
  template <class T>
  T operator()(T total, T x) const {
    return plus(total, x);
  }
};

struct RunningProduct {
  static constexpr double kStart = 1;
  template <class T>
  T operator()(T total, T x) const {
    return times(total, x);
  }
};

struct RunningLogSumExp {
  static constexpr double kStart = kBottom<double>;
  double operator()(double total, double x) const {
    // Equal infinities would leave NaN for their difference.
    if (total == x && std::isinf(x)) return x;
    return larger(total, x) + std::log1p(std::exp(-std::abs(total - x)));
  }
};

template <class Step, const DTypeSet& kTypes>
Status running_total(Job& job) {
  const auto add_up = [](auto zero, const Lane& lane, const auto& for_each_index) {
    using T = decltype(zero);
    auto total = static_cast<Wide<T>>(Step::kStart);
    for_each_index(lane.lengths[0], [&](int64_t i) {
      total = Step()(total, static_cast<Wide<T>>(lane.of<T>(0)[i]));
      lane.of<T>(1)[i] = static_cast<T>(total);
    });
  };
  const auto with = [&](const auto& for_each_index) {
    return along_dim<kTypes>(job, accumulated_dtype(job.out(), job[2], job.tensor(0).dtype()),
                             [&](auto zero, const Lane& lane) { add_up(zero, lane, for_each_index); });
  };
  if (longest_axis(job) > Job::kIndicesInStep) {
    return with([&](int64_t count, const auto& body) { job.for_each_index(count, body); });
  }
  // On lanes of 8, merely being able to stop costs a quarter of the time.
  return with([](int64_t count, const auto& body) {
    for (int64_t i = 0; i < count; ++i) body(i);
  });
}

// The last of equals wins, and NaN beats any number.
template <bool kLargest, class T>
void find_running_extremes(const Job& job, const T* x, T* extremes, int64_t* places, int64_t n) {
  vectorized([=, &job] {
    constexpr int64_t kBlock = 16;
    T best = x[0];
    int64_t place = 0;
    const auto may_win = [&](T element) { return !(kLargest ? element < best : element > best); };
    for (int64_t first = 0; first < n; first += kBlock) {
      if (first % Job::kIndicesInStep == 0 && first > 0 && job.must_stop()) return;
      // Most blocks change nothing.
      if (first + kBlock <= n) {
        int challenged = 0;
        for (int i = 0; i < kBlock; ++i) challenged += int{may_win(x[first + i])};
        if (challenged == 0) {
          std::fill_n(extremes + first, kBlock, best);
          std::fill_n(places + first, kBlock, place);
          continue;
        }
      }
      for (int64_t i = first; i < std::min(n, first + kBlock); ++i) {
        if (may_win(x[i]) && (is_nan(x[i]) || !is_nan(best))) {
          best = x[i];
          place = i;
        }
        extremes[i] = best;
        places[i] = place;
      }
    }
  });
}

template <bool kLargest>
Status running_extreme(Job& job) {
  const Tensor& x = job.tensor(0);
  RL_TRY(check_dtype(x, kReals));
  RL_ASSIGN(const int axis, wrap_dim(job.integer(1), x.rank()));
  RL_TRY(job.shape(job.tensor(2), x.dtype(), x.sizes()));
  RL_TRY(job.shape(job.out(), DType::Int64, x.sizes()));
  const DType computed = computed_as(x.dtype());
  return for_each_lane(
      job, {axis, {{x, computed}, {job.tensor(2), computed}, {job.out(), DType::Int64}}}, [&](const Lane& lane) {
        dispatch<kComputedReals>(computed, [&](auto zero) {
          using T = decltype(zero);
          find_running_extremes<kLargest>(job, lane.of<T>(0), lane.of<T>(1), lane.of<int64_t>(2), lane.lengths[0]);
        });
      });
}

constexpr Operator kRows[] = {
    op<running_extreme<true>>("aten::cummax.out", "TnOO", kReals, prepare_lanes),
    op<running_extreme<false>>("aten::cummin.out", "TnOO", kReals, prepare_lanes),
    op<running_total<RunningProduct, kComputed>>("aten::cumprod.out", "Tnn?O", kAllDTypes, prepare_lanes),
    op<running_total<RunningSum, kComputed>>("aten::cumsum.out", "Tnn?O", kAllDTypes, prepare_lanes),
    op<running_total<RunningLogSumExp, kComputedFloats>>("aten::logcumsumexp.out", "TnO", kFloats, prepare_lanes),
};

}  // namespace

extern constexpr Span<const Operator> kScanOps = selected<kRows>();

}  // namespace rushlight::kernels
