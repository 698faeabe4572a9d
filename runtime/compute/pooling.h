#pragma once

#include "runtime/compute/geometry.h"

// Pooling of flat channels-last images, whose channels are the geometry's groups.
namespace rushlight::compute {

// A window that holds NaN gives NaN.
void max_pool(const Geometry& geometry, const float* in, float* out, const Workspace& workspace);

}  // namespace rushlight::compute
