#pragma once

#include "runtime/compute/geometry.h"
#include "runtime/compute/matmul.h"

namespace rushlight::compute {

// The left side of a convolution: for each group, a matrix with a row for each output pixel that holds what its window
// sees, in the order (taps, in_channels).
class Patches final : public RowSource {
 public:
  Patches(const Geometry& geometry, const float* images) : geometry_(geometry), images_(images) {}

  void gather(int64_t group, Range pixels, Range columns, float* out, int64_t stride) const override;

 private:
  const Geometry& geometry_;
  const float* images_;
};

// The transpose of gathering, for one image: each pixel of `out` gets the bias, and every element of `patches` that
// would have been read from it. `patches` is [output pixels, groups, patch_size].
void sum_patches(const Geometry& geometry, const float* patches, const float* bias, float* out,
                 const Workspace& workspace);

}  // namespace rushlight::compute
