#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/kernels/loops/job.h"

namespace rushlight::kernels {

// A convolution ties three tensors together: images, a weight in PyTorch's layout, and features. Each method computes
// one from the other two. All of them may have any layout and any real dtype; the caller has checked their sizes.
class Convolver {
 public:
  Convolver(Job& job, const compute::Geometry& geometry, const Tensor& weight)
      : job_(job),
        geometry_(geometry),
        weight_(weight),
        dtype_(computed_as(weight.dtype())),
        order_(channels_last(weight.rank())) {}

  // Images or features, as the methods below take them.
  Result<Tensor> operand(const Tensor& x) const { return job_.converted(x, dtype_, order_); }

  Status to_features(const Tensor& images, const Tensor* bias, const Tensor& out) const;
  Status to_images(const Tensor& features, const Tensor* bias, const Tensor& out) const;
  Status to_weight(const Tensor& images, const Tensor& features, const Tensor& out) const;
  // The sum of each channel of an operand.
  Status to_bias(const Tensor& x, const Tensor& out) const;

 private:
  enum class Unknown : uint8_t { Features, Images, Weight };

  Status convolve(const compute::Geometry& geometry, const Tensor& matrices, const Tensor& in, const Tensor* bias,
                  const Tensor& out) const;
  Dims taps_first() const;
  bool is_depthwise() const;
  Tensor grouped_weight() const;
  Result<Tensor> panels(const Tensor& matrices) const;
  Result<const float*> float_bias(const Tensor* bias) const;
  // For the dtypes that have no SIMD kernel.
  Status solve_plainly(Unknown unknown, const Tensor& a, const Tensor& b, const Tensor* bias, const Tensor& out) const;

  Job& job_;
  const compute::Geometry& geometry_;
  const Tensor& weight_;
  DType dtype_;
  Dims order_;
};

}  // namespace rushlight::kernels
