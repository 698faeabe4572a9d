#pragma once

#include <cstdint>

#include "runtime/kernels/loops/job.h"

namespace rushlight::kernels {

// The forward discrete Fourier transform of any length n >= 1, in O(n log n). Its results mean nothing once the job
// must stop.
class Fourier {
 public:
  // Upper bounds, in numbers for each element, for the memory of a plan and of one transform.
  static constexpr int64_t kPlanSize = 13;
  static constexpr int64_t kWorkSize = 8;

  Fourier(const Job& job, int64_t n, Complex* plan_memory);

  // Transforms the first n numbers of `work`, and says where in it the result is.
  Complex* transform(Complex* work) const;

 private:
  Complex* transform_smooth(Complex* x, Complex* spare) const;

  const Job& job_;
  int64_t n_;
  int64_t length_;  // Of the transforms that do the work: n, or a power of two if n has a large prime factor.
  Complex* roots_;
  Complex* chirp_ = nullptr;
  Complex* chirp_spectrum_ = nullptr;
};

// roots[k] = exp(-2 pi i k / period)
void fill_roots(const Job& job, Complex* roots, int64_t count, int64_t period);

}  // namespace rushlight::kernels
