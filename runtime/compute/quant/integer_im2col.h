#pragma once

#include <atomic>

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/quant/quantize_rows.h"

namespace rushlight::compute {

// im2col for static quantization. With fixed ranges a pixel is the same bytes in every patch. So images are rounded and
// padded once, in the shared scratch, and a patch is then one run of bytes for each line of the kernel. For flat images
// with one group, and no dilation along the width.
class IntegerIm2col {
 public:
  // It takes padded_bytes(geometry).
  IntegerIm2col(const Geometry& geometry, const float* images, const Calibration& calibration,
                const Workspace& workspace);

  // If not, the bytes do not stand for the images.
  bool are_finite() const { return are_finite_; }
  // Writes the patches of those output pixels, and may spoil a cache line after each.
  void gather(Range pixels, const IntegerRows& out) const;

 private:
  bool round_line(const float* images, int64_t line, const Calibration& calibration) const;

  const Geometry& geometry_;
  int64_t lines_;  // In each image.
  int64_t line_bytes_;
  std::byte* data_;
  std::atomic<bool> are_finite_{true};
};

}  // namespace rushlight::compute
