#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/gemm/gemm.h"

namespace rushlight::compute {

// im2col, a block at a time. It is the left side of a convolution's GEMM: for each group, a matrix with a row for each
// output pixel that holds what its window sees, in the order (taps, in_channels).
class Im2col final : public RowSource {
 public:
  Im2col(const Geometry& geometry, const float* images) : geometry_(geometry), images_(images) {}

  void gather(int64_t group, Range pixels, Range columns, float* out, int64_t stride) const override;

 private:
  const Geometry& geometry_;
  const float* images_;
};

// The transpose of gathering, for one image: each pixel of `out` gets the bias, and every element of `patches` that
// would have been read from it. `patches` is [output pixels, groups, patch_size].
void col2im(const Geometry& geometry, const float* patches, const float* bias, float* out, const Workspace& workspace);

}  // namespace rushlight::compute
