#pragma once

#include <atomic>

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/gemm/weights.h"
#include "runtime/compute/vecmath/activation.h"

// Winograd's F(4x4, 3x3) in blocks, with the weight transformed once.
namespace rushlight::compute {

// For a geometry to which Winograd's convolution applies.
bool has_many_tiles(const Geometry& geometry);
Scratch many_tiles_scratch(const Geometry& geometry);

// As `convolve`. Marks each image in which a sum is not finite.
void convolve_many_tiles(const Geometry& geometry, const float* in, const Weights& panels, const Epilogue& epilogue,
                         float* out, std::atomic<bool>* is_spoilt, const Workspace& workspace);

}  // namespace rushlight::compute
