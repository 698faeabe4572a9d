#pragma once

#include <algorithm>

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/gemm/microkernel.h"
#include "runtime/core/workspace.h"

// The sizes of images of bytes with their padding, which also serves as many more windows as make the output's sides
// multiples of `tile`.
namespace rushlight::compute {

// From the first window's first position to the last one's last, or to the input's end.
inline int64_t padded_size(const Axis& axis, int64_t tile = 1) {
  return axis.padding + std::max(axis.in, axis.source(round_up(axis.out, tile) - 1, axis.kernel - 1) + 1);
}

// With room to read a vector from any byte.
inline uint64_t padded_bytes(const Geometry& geometry, int64_t tile = 1) {
  // Absurd padding must ask for too much, and not overflow.
  double size = static_cast<double>(geometry.images) * static_cast<double>(geometry.groups * geometry.in_channels);
  for (const Axis& axis : {geometry.height, geometry.width}) size *= static_cast<double>(padded_size(axis, tile));
  return float_bytes(static_cast<int64_t>(std::min(size, 0x1p60)) / 4 + 2 * kPanel);
}

}  // namespace rushlight::compute
