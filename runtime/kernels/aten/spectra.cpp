// Fourier transforms over any axes, one axis after another, in float64.

#include <algorithm>
#include <cmath>

#include "runtime/kernels/aten/shared/fourier.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/lane.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

constexpr DTypeSet kSpectral = kComputedFloats | kComplex;

// A plan, and the roots that let a real transform be done as a complex one of half the length.
int64_t plan_size(int64_t n) { return times<int64_t>(n + 1, Fourier::kPlanSize + 1); }
constexpr size_t kWorkBytes = Fourier::kWorkSize * sizeof(Complex);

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
Result<Complex*> plan_memory(Job job, int64_t n) {
  RL_ASSIGN(const Tensor plan, job.temporary(DType::Complex128, {plan_size(n)}));
  return plan.data<Complex>();
}

Status along(const Job& job, int axis, int64_t n, const Tensor& from, const Tensor& to,
             FunctionRef<void(const Lane&)> body) {
  const auto seen_as = [](const Tensor& x) { return kComplex.has(x.dtype()) ? DType::Complex128 : DType::Float64; };
  return for_each_lane(job, {axis, {{from, seen_as(from)}, {to, seen_as(to)}}, scratch_bytes(n, kWorkBytes), 32}, body);
}

// `to` may keep only the start of the spectrum.
Status transform_complex(const Job& job, int axis, const Tensor& from, const Tensor& to, bool forward) {
  const int64_t n = from.size(axis);
  RL_ASSIGN(Complex * memory, plan_memory(job, n));
  const Fourier fourier(job, n, memory);
  const double scale = scale_of(job, n);
  return for_each_lane(job,
                       {axis, {{from, DType::Complex128}, {to, DType::Complex128}}, scratch_bytes(n, kWorkBytes), 32},
                       [&](const Lane& lane) {
                         auto* work = static_cast<Complex*>(lane.spare);
                         std::copy_n(lane.of<Complex>(0), n, work);
                         const Complex* spectrum = fourier.transform(work);
                         // The inverse is the forward transform read backwards.
                         job.for_each_index(lane.lengths[1], [&](int64_t k) {
                           lane.of<Complex>(1)[k] = spectrum[forward || k == 0 ? k : n - k] * scale;
                         });
                       });
}

// For even n: neighbouring reals become one complex number, and the spectra of the two halves are then told apart.
Status transform_even_real(const Job& job, int axis, const Tensor& from, const Tensor& to) {
  const int64_t n = from.size(axis);
  const int64_t half = n / 2;
  RL_ASSIGN(Complex * roots, plan_memory(job, n));
  fill_roots(job, roots, half + 1, n);
  const Fourier fourier(job, half, roots + half + 1);
  const double scale = scale_of(job, n) / 2;
  return along(job, axis, n, from, to, [&](const Lane& lane) {
    std::copy_n(lane.of<double>(0), n, static_cast<double*>(lane.spare));
    const Complex* spectrum = fourier.transform(static_cast<Complex*>(lane.spare));
    job.for_each_index(half + 1, [&](int64_t k) {
      const Complex a = spectrum[k == half ? 0 : k];
      const Complex b = std::conj(spectrum[k == 0 ? 0 : half - k]);
      const Complex odd = times(a - b, roots[k]);
      lane.of<Complex>(1)[k] = (a + b + Complex(odd.imag(), -odd.real())) * scale;
    });
    lane.of<Complex>(1)[half].imag(0);
  });
}

// The same steps backwards. Between two conjugations, the forward transform is the inverse.
Status transform_to_even_real(const Job& job, int axis, const Tensor& from, const Tensor& to) {
  const int64_t n = to.size(axis);
  const int64_t half = n / 2;
  RL_ASSIGN(Complex * roots, plan_memory(job, n));
  fill_roots(job, roots, half, n);
  const Fourier fourier(job, half, roots + half);
  const double scale = scale_of(job, n);
  return along(job, axis, n, from, to, [&](const Lane& lane) {
    auto* work = static_cast<Complex*>(lane.spare);
    const Complex* kept = lane.of<Complex>(0);
    job.for_each_index(half, [&](int64_t k) {
      const Complex a = k == 0 ? kept[0].real() : std::conj(kept[k]);
      const Complex b = k == 0 ? kept[half].real() : kept[half - k];
      const Complex odd = times(a - b, roots[k]);
      work[k] = a + b + Complex(odd.imag(), -odd.real());
    });
    const Complex* pairs = fourier.transform(work);
    job.for_each_index(half, [&](int64_t i) {
      lane.of<double>(1)[2 * i] = pairs[i].real() * scale;
      lane.of<double>(1)[2 * i + 1] = pairs[i].imag() * -scale;
    });
  });
}

Status transform_to_real(const Job& job, int axis, const Tensor& from, const Tensor& to) {
  const int64_t n = to.size(axis);
  RL_ASSIGN(Complex * memory, plan_memory(job, n));
  const Fourier fourier(job, n, memory);
  const double scale = scale_of(job, n);
  return along(job, axis, n, from, to, [&](const Lane& lane) {
    auto* work = static_cast<Complex*>(lane.spare);
    const Complex* kept = lane.of<Complex>(0);
    job.for_each_index(n, [&](int64_t k) { work[k] = 2 * k <= n ? std::conj(kept[k]) : kept[n - k]; });
    const Complex* signal = fourier.transform(work);
    job.for_each_index(n, [&](int64_t i) { lane.of<double>(1)[i] = signal[i].real() * scale; });
  });
}

Status transform_in_place(const Job& job, const Tensor& x, const Dims& axes, bool forward) {
  for (const int64_t axis : axes) RL_TRY(transform_complex(job, static_cast<int>(axis), x, x, forward));
  return {};
}

Status complex_to_complex(Job& job) {
  RL_ASSIGN(const Dims axes, axes_of(job, kComplex));
  RL_TRY(copy_out(job, job.out(), job.tensor(0)));
  return job.is_shape_inference() ? Status() : transform_in_place(job, job.out(), axes, job.boolean(3));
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
  return transform_in_place(job, job.out(), slice(axes, 0, axes.size() - 1), true);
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
    RL_ASSIGN(x, job.temporary(DType::Complex128, x.sizes()));
    copy(job, x, job.tensor(0));
    RL_TRY(transform_in_place(job, x, slice(axes, 0, axes.size() - 1), false));
  }
  return (job.integer(3) % 2 == 0 ? transform_to_even_real : transform_to_real)(job, last, x, job.out());
}

template <bool kCopiesInput>
Status prepare_transform(Call& call, Preparation& preparation) {
  const size_t copied =
      kCopiesInput && call.dims(1).size() > 1 ? scratch_bytes(call.tensor(0).numel(), sizeof(Complex)) : 0;
  preparation.reserve({scratch_bytes(plan_size(longest_axis(call)), sizeof(Complex)) + copied, 0});
  return prepare_lanes<kWorkBytes>(call, preparation);
}

constexpr Operator kRows[] = {
    op<complex_to_complex>("aten::_fft_c2c.out", "TDnnO", kComplex, prepare_transform<false>),
    op<complex_to_real>("aten::_fft_c2r.out", "TDnnO", kSpectral, prepare_transform<true>),
    op<real_to_complex>("aten::_fft_r2c.out", "TDnnO", kSpectral, prepare_transform<false>),
};

}  // namespace

extern constexpr Span<const Operator> kSpectrumOps = selected<kRows>();

}  // namespace rushlight::kernels
