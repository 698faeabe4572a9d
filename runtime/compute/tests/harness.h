#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/compute/vecmath/activation.h"
#include "runtime/core/workspace.h"

namespace rushlight::compute {

// Floats that end where an unreadable page begins, and follow a zone whose bytes must not change.
class Guarded {
 public:
  explicit Guarded(int64_t size);        // All NaN.
  Guarded(int64_t size, unsigned seed);  // Uniform in [-1, 1].
  explicit Guarded(const std::vector<float>& values);
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded();

  float* data() const { return data_; }
  float& operator[](int64_t i) const { return data_[i]; }
  int64_t size() const { return size_; }
  std::vector<float> values() const { return {data_, data_ + size_}; }

 private:
  int64_t size_;
  size_t mapped_;
  unsigned char* mapping_;
  float* data_;
};

// The activation in float64, if it is Tanh or only clamps.
double activated(Activation activation, double x);

// For a float32 sum of that many products of numbers in [-1, 1]. Each partial sum is about sqrt(terms) and is rounded
// once, and the errors add as a random walk does.
inline double sum_tolerance(int64_t terms) { return 0x1p-24 * static_cast<double>(terms + 16); }

// Calls `body` with each target that this machine has made active in turn.
void on_every_target(const std::function<void()>& body);

// On every target, calls `compute` with 1, 2 and 3 threads and exactly the scratch asked for, full of NaN. Expects
// `out` to get the same bits each time, and to be within `tolerance` of `expected`, with NaN and infinities where it
// has them.
void expect_computes(const std::vector<double>& expected, double tolerance, const Guarded& out, Scratch scratch,
                     const std::function<void(const Workspace&)>& compute);

}  // namespace rushlight::compute
