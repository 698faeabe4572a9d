#include "runtime/kernels/aten/shared/fourier.h"

#include <algorithm>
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

Complex root(int64_t k, int64_t period) {
  return std::polar(1.0, -2 * kPi * static_cast<double>(k) / static_cast<double>(period));
}
Complex times_minus_i(Complex z) { return {z.imag(), -z.real()}; }

// The transform of `radix` numbers, in place. roots[k * step] is the k-th of the radix-th roots of unity.
template <int kRadix>
void butterfly(Complex* x, int64_t radix, const Complex* roots, int64_t step) {
  if constexpr (kRadix == 2) {
    x[1] = std::exchange(x[0], x[0] + x[1]) - x[1];
  } else if constexpr (kRadix == 4) {
    const Complex even[] = {x[0] + x[2], x[0] - x[2]};
    const Complex odd[] = {x[1] + x[3], times_minus_i(x[1] - x[3])};
    x[0] = even[0] + odd[0];
    x[1] = even[1] + odd[1];
    x[2] = even[0] - odd[0];
    x[3] = even[1] - odd[1];
  } else {
    // Inputs j and radix - j meet conjugate roots, and so do the outputs.
    const Complex first = x[0];
    Complex sums[kRadix / 2];
    Complex differences[kRadix / 2];
    for (int64_t j = 1; 2 * j < radix; ++j) {
      sums[j - 1] = x[j] + x[radix - j];
      differences[j - 1] = times_minus_i(x[j] - x[radix - j]);
      x[0] += sums[j - 1];
    }
    for (int64_t k = 1; 2 * k < radix; ++k) {
      Complex cosines = first;
      Complex sines = 0;
      for (int64_t j = 1; 2 * j < radix; ++j) {
        cosines += sums[j - 1] * roots[j * k % radix * step].real();
        sines -= differences[j - 1] * roots[j * k % radix * step].imag();
      }
      x[k] = cosines + sines;
      x[radix - k] = cosines - sines;
    }
  }
}

// One pass of Stockham's method: `count` interleaved transforms become radix * count of `length` numbers each.
template <int kRadix>
void pass(const Job& job, const Complex* from, Complex* to, int64_t any_radix, int64_t length, int64_t count,
          const Complex* roots) {
  const int64_t radix = kRadix == kMaxRadix ? any_radix : kRadix;
  Complex x[kRadix];
  Complex turns[kRadix];
  int64_t butterflies = 0;
  for (int64_t p = 0; p < length; ++p) {
#pragma GCC unroll 5
    for (int64_t j = 1; j < radix; ++j) turns[j] = roots[j * p * count];
    for (int64_t q = 0; q < count; ++q) {
      if (++butterflies % Job::kIndicesInStep == 0 && job.must_stop()) return;
#pragma GCC unroll 5
      for (int64_t j = 0; j < radix; ++j) x[j] = from[q + count * (p + j * length)];
      butterfly<kRadix>(x, radix, roots, length * count);
      to[q + count * radix * p] = x[0];
#pragma GCC unroll 5
      for (int64_t j = 1; j < radix; ++j) to[q + count * (radix * p + j)] = p == 0 ? x[j] : times(x[j], turns[j]);
    }
  }
}

}  // namespace

void fill_roots(const Job& job, Complex* roots, int64_t count, int64_t period) {
  // Products of two exact roots are nearly as good, and need few sines.
  constexpr int64_t kRun = 64;
  job.for_each_index(count, [&](int64_t k) {
    roots[k] = k < kRun || k % kRun == 0 ? root(k, period) : times(roots[k - k % kRun], roots[k % kRun]);
  });
}

Fourier::Fourier(const Job& job, int64_t n, Complex* plan_memory) : job_(job), n_(n), length_(n), roots_(plan_memory) {
  if (is_smooth(n)) {
    fill_roots(job, roots_, n, n);
    return;
  }
  // Bluestein: the transform is a convolution with a chirp, which may be padded to any length.
  for (length_ = 1; length_ < 2 * n - 1;) length_ *= 2;
  fill_roots(job, roots_, length_, length_);
  chirp_ = roots_ + length_;
  Complex* kernel = chirp_ + n;
  job.for_each_index(length_, [&](int64_t k) { kernel[k] = 0; });
  job.for_each_index(n, [&](int64_t k) {
    chirp_[k] = root(k * k % (2 * n), 2 * n);
    kernel[k] = kernel[(length_ - k) % length_] = std::conj(chirp_[k]) / static_cast<double>(length_);
  });
  chirp_spectrum_ = transform_smooth(kernel, kernel + length_);
}

Complex* Fourier::transform_smooth(Complex* x, Complex* spare) const {
  for (int64_t count = 1; count < length_ && !job_.stopped_within(length_);) {
    const int64_t radix = next_radix(length_ / count);
    const auto run = radix == 4   ? pass<4>
                     : radix == 2 ? pass<2>
                     : radix == 3 ? pass<3>
                     : radix == 5 ? pass<5>
                                  : pass<kMaxRadix>;
    run(job_, x, spare, radix, length_ / count / radix, count, roots_);
    std::swap(x, spare);
    count *= radix;
  }
  return x;
}

Complex* Fourier::transform(Complex* work) const {
  if (chirp_ == nullptr) return transform_smooth(work, work + n_);
  job_.for_each_index(length_, [&](int64_t k) { work[k] = k < n_ ? times(work[k], chirp_[k]) : 0; });
  const Complex* spectrum = transform_smooth(work, work + length_);
  // Between two conjugations, the forward transform is the inverse.
  job_.for_each_index(length_, [&](int64_t k) { work[k] = std::conj(times(spectrum[k], chirp_spectrum_[k])); });
  const Complex* convolved = transform_smooth(work, work + length_);
  job_.for_each_index(n_, [&](int64_t k) { work[k] = times(std::conj(convolved[k]), chirp_[k]); });
  return work;
}

}  // namespace rushlight::kernels
