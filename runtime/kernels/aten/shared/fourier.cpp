#include "runtime/kernels/aten/shared/fourier.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rushlight::kernels {
namespace {

// A butterfly costs the square of its radix, so beyond this Bluestein's method is quicker.
constexpr int64_t kMaxRadix = 31;

// 0 if every factor is too large.
int64_t next_radix(int64_t n) {
  if (n % 4 == 0) return 4;
  for (int64_t radix = 2; radix <= kMaxRadix; ++radix) {
    if (n % radix == 0) return radix;
  }
  return 0;
}

bool is_smooth(int64_t n) {
  while (n > 1 && next_radix(n) != 0) n /= next_radix(n);
  return n == 1;
}

OneSample root(int64_t k, int64_t period) {
  const double angle = -2 * kPi * static_cast<double>(k) / static_cast<double>(period);
  return {std::cos(angle), std::sin(angle)};
}

// The transform of `radix` numbers, in place, given the radix-th roots of unity.
template <int kRadix, class Z, class Root>
void butterfly(Z* x, int64_t radix, const Root* roots) {
  if constexpr (kRadix == 2) {
    const Z sum = x[0] + x[1];
    x[1] = x[0] - x[1];
    x[0] = sum;
  } else if constexpr (kRadix == 4) {
    const Z even[] = {x[0] + x[2], x[0] - x[2]};
    const Z odd[] = {x[1] + x[3], (x[1] - x[3]).times_minus_i()};
    x[0] = even[0] + odd[0];
    x[1] = even[1] + odd[1];
    x[2] = even[0] - odd[0];
    x[3] = even[1] - odd[1];
  } else {
    // Inputs j and radix - j meet conjugate roots, and so do the outputs.
    const Z first = x[0];
    Z sums[kRadix / 2];
    Z differences[kRadix / 2];
#pragma GCC unroll 2
    for (int64_t j = 1; j <= radix / 2; ++j) {
      sums[j - 1] = x[j] + x[radix - j];
      differences[j - 1] = (x[j] - x[radix - j]).times_minus_i();
      x[0] = x[0] + sums[j - 1];
    }
#pragma GCC unroll 2
    for (int64_t k = 1; k <= radix / 2; ++k) {
      Z cosines = first;
      Z sines = {};
#pragma GCC unroll 2
      for (int64_t j = 1; j <= radix / 2; ++j) {
        cosines = cosines + sums[j - 1] * roots[j * k % radix].real;
        sines = sines - differences[j - 1] * roots[j * k % radix].imaginary;
      }
      x[k] = cosines + sines;
      x[radix - k] = cosines - sines;
    }
  }
}

// One pass of Stockham's method: `count` interleaved transforms become radix * count of `length` numbers each.
template <int kRadix, class Z>
void pass(const Job& job, const Z* from, Z* to, int64_t any_radix, int64_t length, int64_t count,
          const OneSample* roots) {
  Z::run([=, &job] {
    using T = typename Z::Scalar;
    const auto root_at = [=](int64_t k) {
      return Samples<T, 1>{static_cast<T>(roots[k].real), static_cast<T>(roots[k].imaginary)};
    };
    const int64_t radix = kRadix == kMaxRadix ? any_radix : kRadix;
    Z x[kRadix];
    Samples<T, 1> own_roots[kRadix];
    Samples<T, 1> turns[kRadix];
#pragma GCC unroll 5
    for (int64_t j = 0; j < radix; ++j) own_roots[j] = root_at(j * length * count);
    uint64_t butterflies = 0;
    for (int64_t p = 0; p < length; ++p) {
#pragma GCC unroll 5
      for (int64_t j = 1; j < radix; ++j) turns[j] = root_at(j * p * count);
      for (int64_t q = 0; q < count; ++q) {
        // Only lone signals are long.
        if (Z::kLanes == 1 && ++butterflies % Job::kIndicesInStep == 0 && job.must_stop()) return;
#pragma GCC unroll 5
        for (int64_t j = 0; j < radix; ++j) x[j] = from[q + count * (p + j * length)];
        butterfly<kRadix>(x, radix, own_roots);
        to[q + count * radix * p] = x[0];
#pragma GCC unroll 5
        for (int64_t j = 1; j < radix; ++j) {
          if (p != 0) x[j] = x[j] * turns[j];
          to[q + count * (radix * p + j)] = x[j];
        }
      }
    }
  });
}

}  // namespace

void fill_roots(const Job& job, OneSample* roots, int64_t count, int64_t period) {
  // Products of two exact roots are nearly as good, and need few sines.
  constexpr int64_t kRun = 64;
  job.for_each_index(count, [&](int64_t k) {
    roots[k] = k < kRun || k % kRun == 0 ? root(k, period) : roots[k - k % kRun] * roots[k % kRun];
  });
}

Fourier::Fourier(const Job& job, int64_t n, OneSample* plan_memory)
    : job_(job), n_(n), length_(n), roots_(plan_memory) {
  if (is_smooth(n)) {
    fill_roots(job, roots_, n, n);
    return;
  }
  // Bluestein: the transform is a convolution with a chirp, which may be padded to any length.
  for (length_ = 1; length_ < 2 * n - 1;) length_ *= 2;
  fill_roots(job, roots_, length_, length_);
  chirp_ = roots_ + length_;
  OneSample* kernel = chirp_ + n;
  job.for_each_index(length_, [&](int64_t k) { kernel[k] = {}; });
  job.for_each_index(n, [&](int64_t k) {
    chirp_[k] = root(k * k % (2 * n), 2 * n);
    kernel[k] = kernel[(length_ - k) % length_] = chirp_[k].conjugate() * (1 / static_cast<double>(length_));
  });
  chirp_spectrum_ = transform_smooth(kernel, kernel + length_);
}

template <class Z>
Z* Fourier::transform_smooth(Z* x, Z* spare) const {
  for (int64_t count = 1; count < length_ && !job_.stopped_within(length_);) {
    const int64_t radix = next_radix(length_ / count);
    const auto run = radix == 4   ? pass<4, Z>
                     : radix == 2 ? pass<2, Z>
                     : radix == 3 ? pass<3, Z>
                     : radix == 5 ? pass<5, Z>
                                  : pass<kMaxRadix, Z>;
    run(job_, x, spare, radix, length_ / count / radix, count, roots_);
    std::swap(x, spare);
    count *= radix;
  }
  return x;
}

template <class Z>
const Z* Fourier::transform(Z* x, Z* work) const {
  if (chirp_ == nullptr) return transform_smooth(x, work);
  Z::for_each(job_, length_, [=](int64_t k) { work[k] = k < n_ ? x[k] * chirp_[k] : Z{}; });
  const Z* spectrum = transform_smooth(work, work + length_);
  // Between two conjugations, the forward transform is the inverse.
  Z::for_each(job_, length_, [=](int64_t k) { work[k] = (spectrum[k] * chirp_spectrum_[k]).conjugate(); });
  const Z* convolved = transform_smooth(work, work + length_);
  Z::for_each(job_, n_, [=](int64_t k) { x[k] = convolved[k].conjugate() * chirp_[k]; });
  return x;
}

template const OneSample* Fourier::transform(OneSample*, OneSample*) const;
template const FloatSamples* Fourier::transform(FloatSamples*, FloatSamples*) const;
template const DoubleSamples* Fourier::transform(DoubleSamples*, DoubleSamples*) const;

}  // namespace rushlight::kernels
