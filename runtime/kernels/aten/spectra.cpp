// Fourier transforms over any axes, one axis after another.

#include <algorithm>
#include <cmath>

#include "runtime/kernels/aten/shared/fourier.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/lane.h"
#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/walk.h"

namespace rushlight::kernels {
namespace {

constexpr DTypeSet kSpectral = kComputedFloats | kComplex;

// A plan, and the roots that let a real transform be done as a complex one of half the length.
int64_t plan_size(int64_t n) { return times<int64_t>(n + 1, Fourier::kPlanSize + 1); }
// A thread's memory, in samples: what is given, the results, and the work.
int64_t samples_needed(int64_t n) { return times<int64_t>(n + 1, Fourier::kWorkSize + 2); }

// Fewer signals, or longer ones, which would no longer fit the cache together, go one by one and in float64.
constexpr int64_t kFewestTogether = 3;
constexpr int64_t kLongestTogether = 16384;

// Argument 2 says whether to divide by 1, the root of n, or n.
double scale_of(const Job& job, int64_t n) { return std::pow(static_cast<double>(n), -0.5 * job.real(2)); }

Result<Dims> axes_of(const Job& job, DTypeSet dtypes) {
  const Tensor& x = job.tensor(0);
  Dims axes = job.dims(1);
  RL_TRY(check_dtype(x, dtypes));
  RL_TRY(check_rank(x, 1));
  RL_TRY(wrap_dims(axes, x.rank()));
  RL_TRY(check_range("normalization", {job.integer(2)}, 0, 2));
  for (int64_t& axis : axes) {
    axis += axis < 0 ? x.rank() : 0;
    RL_TRY(check_range("the length of a transform", {x.sizes()[axis]}, 1));
  }
  return axes;
}

// It is taken from a copy of the job, so the next axis's plan has the same place.
Result<OneSample*> plan_memory(Job job, int64_t n) {
  RL_ASSIGN(const Tensor plan, job.temporary(DType::Complex128, {plan_size(n)}));
  return reinterpret_cast<OneSample*>(plan.data());
}

// Copies signals into samples, or back. `starts` has the first number of each. A real signal takes up each part of the
// samples in turn.
template <bool kLoads, class Z>
void move_signals(const Job& job, const Plane& starts, Extent extent, int64_t stride, Z* samples) {
  using T = typename Z::Scalar;
  const int64_t parts = kComplex.has(starts.dtype) ? 2 : 1;
  const Plane outer{starts.data, real_type(starts.dtype), starts.stride * parts, stride};
  const Plane inner{samples, kDTypeOf<T>, 1, Z::kLanes};
  if (parts == 1 || stride == 1) {
    return convert_lanes(job, kLoads ? inner : outer, kLoads ? outer : inner, {extent.rows, extent.columns * parts});
  }
  // Each step is likely to be on another page, where the processor does not prefetch.
  constexpr int64_t kAhead = 8;
  dispatch<kComputedFloats>(outer.dtype, [&](auto zero) {
    using U = decltype(zero);
    job.for_each_index(extent.columns, [=](int64_t k) {
      const int64_t coming = 2 * stride * std::min(k + kAhead, extent.columns - 1);
      __builtin_prefetch(outer.row<U>(0) + coming);
      __builtin_prefetch(outer.row<U>(extent.rows - 1) + coming);
      T* own = inner.row<T>(0) + 2 * k * Z::kLanes;
      for (int64_t i = 0; i < extent.rows; ++i) {
        U* number = outer.row<U>(i) + 2 * k * stride;
        if constexpr (kLoads) {
          own[i] = static_cast<T>(number[0]);
          own[Z::kLanes + i] = static_cast<T>(number[1]);
        } else {
          number[0] = static_cast<U>(own[i]);
          number[1] = static_cast<U>(own[Z::kLanes + i]);
        }
      }
    });
  });
}

// Calls body(given, results, work), with pointers to Samples, for the signals along an axis, whose length is n.
template <class Body>
Status along(const Job& job, int axis, int64_t n, const Tensor& from, const Tensor& to, const Body& body) {
  if (to.numel() == 0) return {};
  const Tensor sources = select(from, axis, 0);
  const Tensor targets = select(to, axis, 0);
  const Walk walk(sources.sizes(), {&sources, &targets}, Walk::Order::Memory);
  const auto with = [&](auto* type) -> Status {
    using Z = std::remove_pointer_t<decltype(type)>;
    RL_TRY(job.reserve({0, scratch_bytes(samples_needed(n), sizeof(Z))}));
    walk.visit(job, {1, Z::kLanes}, times<int64_t>(n, 32 / Z::kLanes), [&](const Tile& tile, Worker& worker) {
      Z* given = reinterpret_cast<Z*>(worker.scratch);
      Z* results = given + n + 1;
      const int64_t signals = tile.extent.columns;
      if (signals < Z::kLanes) std::fill_n(given, n, Z{});
      move_signals<true>(job, tile.planes[0], {signals, from.size(axis)}, from.stride(axis), given);
      body(given, results, results + n + 1);
      move_signals<false>(job, tile.planes[1], {signals, to.size(axis)}, to.stride(axis), results);
    });
    return {};
  };
  if (walk.columns() < kFewestTogether || n > kLongestTogether) return with(static_cast<OneSample*>(nullptr));
  if (real_type(from.dtype()) == DType::Float64) return with(static_cast<DoubleSamples*>(nullptr));
  return with(static_cast<FloatSamples*>(nullptr));
}

// Number i of a real signal.
template <class Z>
typename Z::Part& real_at(Z* samples, int64_t i) {
  return i % 2 == 0 ? samples[i / 2].real : samples[i / 2].imaginary;
}

// `from` may be real, and `to` may keep only the start of the spectrum.
Status transform_complex(const Job& job, int axis, const Tensor& from, const Tensor& to, bool forward) {
  const int64_t n = from.size(axis);
  RL_ASSIGN(OneSample * memory, plan_memory(job, n));
  const Fourier fourier(job, n, memory);
  const double scale = scale_of(job, n);
  const bool is_real = !kComplex.has(from.dtype());
  return along(job, axis, n, from, to, [&](auto* given, auto* results, auto* work) {
    using Z = std::remove_pointer_t<decltype(given)>;
    if (is_real) Z::for_each(job, n, [=](int64_t i) { results[i] = Z{real_at(given, i), typename Z::Part{}}; });
    const Z* spectrum = fourier.transform(is_real ? results : given, work);
    // The inverse is the forward transform read backwards.
    Z::for_each(job, to.size(axis), [=, factor = static_cast<typename Z::Scalar>(scale)](int64_t k) {
      results[k] = spectrum[forward || k == 0 ? k : n - k] * factor;
    });
  });
}

// For even n: neighbouring reals become one complex number, and the spectra of the two halves are then told apart.
Status transform_even_real(const Job& job, int axis, const Tensor& from, const Tensor& to) {
  const int64_t n = from.size(axis);
  const int64_t half = n / 2;
  RL_ASSIGN(OneSample * roots, plan_memory(job, n));
  fill_roots(job, roots, half + 1, n);
  const Fourier fourier(job, half, roots + half + 1);
  const double scale = scale_of(job, n) / 2;
  return along(job, axis, n, from, to, [&](auto* given, auto* results, auto* work) {
    using Z = std::remove_pointer_t<decltype(given)>;
    const Z* spectrum = fourier.transform(given, work);
    Z::for_each(job, half + 1, [=, factor = static_cast<typename Z::Scalar>(scale)](int64_t k) {
      const Z a = spectrum[k == half ? 0 : k];
      const Z b = spectrum[k == 0 ? 0 : half - k].conjugate();
      results[k] = (a + b + ((a - b) * roots[k]).times_minus_i()) * factor;
    });
    results[half].imaginary = typename Z::Part{};
  });
}

// The same steps backwards. Between two conjugations, the forward transform is the inverse.
Status transform_to_even_real(const Job& job, int axis, const Tensor& from, const Tensor& to) {
  const int64_t n = to.size(axis);
  const int64_t half = n / 2;
  RL_ASSIGN(OneSample * roots, plan_memory(job, n));
  fill_roots(job, roots, half, n);
  const Fourier fourier(job, half, roots + half);
  const double scale = scale_of(job, n);
  return along(job, axis, n, narrow(from, axis, 0, half + 1), to, [&](auto* given, auto* results, auto* work) {
    using Z = std::remove_pointer_t<decltype(given)>;
    given[0].imaginary = given[half].imaginary = typename Z::Part{};
    Z::for_each(job, half, [=](int64_t k) {
      const Z a = given[k].conjugate();
      const Z b = given[half - k];
      results[k] = a + b + ((a - b) * roots[k]).times_minus_i();
    });
    const Z* pairs = fourier.transform(results, work);
    Z::for_each(job, half, [=, factor = static_cast<typename Z::Scalar>(scale)](int64_t i) {
      results[i] = pairs[i].conjugate() * factor;
    });
  });
}

Status transform_to_real(const Job& job, int axis, const Tensor& from, const Tensor& to) {
  const int64_t n = to.size(axis);
  RL_ASSIGN(OneSample * memory, plan_memory(job, n));
  const Fourier fourier(job, n, memory);
  const double scale = scale_of(job, n);
  return along(job, axis, n, narrow(from, axis, 0, n / 2 + 1), to, [&](auto* given, auto* results, auto* work) {
    using Z = std::remove_pointer_t<decltype(given)>;
    Z::for_each(job, n, [=](int64_t k) { results[k] = 2 * k <= n ? given[k].conjugate() : given[n - k]; });
    const Z* signal = fourier.transform(results, work);
    Z::for_each(job, n, [=, factor = static_cast<typename Z::Scalar>(scale)](int64_t i) {
      real_at(results, i) = signal[i].real * factor;
    });
  });
}

// `to` may be `from`.
Status transform_each(const Job& job, const Tensor& from, const Tensor& to, const Dims& axes, bool forward) {
  if (axes.empty()) job.deliver(to, from);
  for (int i = 0; i < axes.size(); ++i) {
    RL_TRY(transform_complex(job, static_cast<int>(axes[i]), i == 0 ? from : to, to, forward));
  }
  return {};
}

Status complex_to_complex(Job& job) {
  const Tensor& x = job.tensor(0);
  RL_ASSIGN(const Dims axes, axes_of(job, kComplex));
  RL_TRY(job.shape(job.out(), x.dtype(), x.sizes()));
  return job.is_shape_inference() ? Status() : transform_each(job, x, job.out(), axes, job.boolean(3));
}

Status real_to_complex(Job& job) {
  const Tensor& x = job.tensor(0);
  RL_ASSIGN(const Dims axes, axes_of(job, kComputedFloats));
  RL_CHECK(!axes.empty(), "expected at least one dim");
  const auto last = static_cast<int>(axes.back());
  const int64_t n = x.size(last);
  RL_TRY(job.shape(job.out(), complex_type(x.dtype()), with_size(x.sizes(), last, job.boolean(3) ? n / 2 + 1 : n)));
  if (job.is_shape_inference()) return {};
  RL_TRY(job.boolean(3) && n % 2 == 0 ? transform_even_real(job, last, x, job.out())
                                      : transform_complex(job, last, x, job.out(), true));
  return transform_each(job, job.out(), job.out(), slice(axes, 0, axes.size() - 1), true);
}

Status complex_to_real(Job& job) {
  Tensor x = job.tensor(0);
  RL_ASSIGN(const Dims axes, axes_of(job, kComplex));
  RL_CHECK(!axes.empty(), "expected at least one dim");
  const auto last = static_cast<int>(axes.back());
  RL_TRY(check_range("last_dim_size", {job.integer(3)}, 1, 2 * x.size(last) - 1));
  RL_TRY(job.shape(job.out(), real_type(x.dtype()), with_size(x.sizes(), last, job.integer(3))));
  if (job.is_shape_inference()) return {};
  if (axes.size() > 1) {
    RL_ASSIGN(x, job.temporary(x.dtype(), x.sizes()));
    RL_TRY(transform_each(job, job.tensor(0), x, slice(axes, 0, axes.size() - 1), false));
  }
  return (job.integer(3) % 2 == 0 ? transform_to_even_real : transform_to_real)(job, last, x, job.out());
}

template <bool kCopiesInput>
Status prepare_transform(Call& call, Preparation& preparation) {
  const uint64_t copied =
      kCopiesInput && call.dims(1).size() > 1 ? scratch_bytes(call.tensor(0).numel(), sizeof(Complex)) : 0;
  const int64_t longest = longest_axis(call);
  const int64_t numel = std::max(call.tensor(0).numel(), call.tensor(call.size() - 1).numel());
  const int64_t together = std::min({longest, kLongestTogether, numel / kFewestTogether});
  static_assert(sizeof(FloatSamples) == sizeof(DoubleSamples));
  preparation.reserve({scratch_bytes(plan_size(longest), sizeof(OneSample)) + copied,
                       std::max(scratch_bytes(samples_needed(longest), sizeof(OneSample)),
                                scratch_bytes(samples_needed(together), sizeof(FloatSamples)))});
  return {};
}

constexpr Operator kRows[] = {
    op<complex_to_complex>("aten::_fft_c2c.out", "TDnnO", kComplex, prepare_transform<false>),
    op<complex_to_real>("aten::_fft_c2r.out", "TDnnO", kSpectral, prepare_transform<true>),
    op<real_to_complex>("aten::_fft_r2c.out", "TDnnO", kSpectral, prepare_transform<false>),
};

}  // namespace

extern constexpr Span<const Operator> kSpectrumOps = selected<kRows>();

}  // namespace rushlight::kernels
