#pragma once

#include <cstdint>

#include "runtime/kernels/loops/job.h"
#include "runtime/kernels/loops/vectorized.h"

namespace rushlight::kernels {

template <class T, int kLanes>
struct LanesOf {
  typedef T Type __attribute__((vector_size(kLanes * sizeof(T))));  // NOLINT(modernize-use-using): GCC needs this.
};
template <class T>
struct LanesOf<T, 1> {
  using Type = T;
};

// One complex number from each of several signals. Those are transformed together, each in a lane of a vector, so no
// step of a transform moves numbers between lanes.
template <class T, int kCount>
struct Samples {
  using Scalar = T;
  using Part = typename LanesOf<T, kCount>::Type;
  static constexpr int kLanes = kCount;

  Part real;
  Part imaginary;

  Samples operator+(const Samples& z) const { return {real + z.real, imaginary + z.imaginary}; }
  Samples operator-(const Samples& z) const { return {real - z.real, imaginary - z.imaginary}; }
  Samples operator*(T factor) const { return {real * factor, imaginary * factor}; }
  template <class U>
  Samples operator*(const Samples<U, 1>& z) const {
    const auto a = static_cast<T>(z.real);
    const auto b = static_cast<T>(z.imaginary);
    return {real * a - imaginary * b, real * b + imaginary * a};
  }
  Samples conjugate() const { return {real, -imaginary}; }
  Samples times_minus_i() const { return {imaginary, -real}; }

  template <class Loop>
  static void run(Loop loop) {
    if constexpr (kLanes > 1) return vectorized(loop);
    loop();
  }
  template <class Body>
  static void for_each(const Job& job, int64_t count, const Body& body) {
    run([&job, count, body] { job.for_each_index(count, body); });
  }
};

using OneSample = Samples<double, 1>;
using FloatSamples = Samples<float, 8>;
using DoubleSamples = Samples<double, 4>;

// The forward discrete Fourier transform of any length n >= 1, in O(n log n). Its results mean nothing once the job
// must stop.
class Fourier {
 public:
  // Upper bounds, in numbers for each element, for the memory of a plan and of one transform.
  static constexpr int64_t kPlanSize = 13;
  static constexpr int64_t kWorkSize = 8;

  Fourier(const Job& job, int64_t n, OneSample* plan_memory);

  // Z is one of the three above. The result is in `x` or in `work`, both of which are overwritten.
  template <class Z>
  const Z* transform(Z* x, Z* work) const;

 private:
  template <class Z>
  Z* transform_smooth(Z* x, Z* spare) const;

  const Job& job_;
  int64_t n_;
  int64_t length_;  // Of the transforms that do the work: n, or a power of two if n has a large prime factor.
  OneSample* roots_;
  OneSample* chirp_ = nullptr;
  OneSample* chirp_spectrum_ = nullptr;
};

// roots[k] = exp(-2 pi i k / period)
void fill_roots(const Job& job, OneSample* roots, int64_t count, int64_t period);

}  // namespace rushlight::kernels
