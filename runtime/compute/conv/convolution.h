#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/conv/im2col.h"
#include "runtime/compute/vecmath/activation.h"

// Convolutions of channels-last images. No output may overlap an input, and the scratch that a geometry asks for is
// enough for any with fewer or smaller images.
namespace rushlight::compute {

// `panels` holds a matrix of [patch_size, out_channels] for each group, whose rows run over (taps, in_channels).
Scratch convolution_scratch(const Geometry& geometry);
void convolve(const Geometry& geometry, const float* in, const Weights& panels, const Epilogue& epilogue, float* out,
              const Workspace& workspace);
// That convolution as a matrix product, all but its right side. `patches` are those of `in`.
Gemm as_product(const Geometry& geometry, const float* in, const Im2col& patches, const Epilogue& epilogue, float* out);

// For images with one channel in each group. `weights` is [taps, groups].
void convolve_depthwise(const Geometry& geometry, const float* in, const float* weights, const Epilogue& epilogue,
                        float* out, const Workspace& workspace);

// The transpose of `convolve`: takes images shaped like its output to images shaped like its input. `weights` holds a
// row-major matrix of [out_channels, patch_size] for each group. `patches` is room for all of one image's.
Scratch transposed_scratch(const Geometry& geometry);
void convolve_transposed(const Geometry& geometry, const float* in, const float* weights, const float* bias,
                         float* patches, float* out, const Workspace& workspace);

}  // namespace rushlight::compute
