#pragma once

#include "runtime/compute/conv/geometry.h"

// Pooling of channels-last images.
namespace rushlight::compute {

// The images are flat, and their channels are the geometry's groups. A window that holds NaN gives NaN.
void max_pool(const Geometry& geometry, const float* in, float* out, const Workspace& workspace);

// Likewise, with no dilation. A sum is divided by `divisor` or, if that is 0, by how much of its window is in the image
// or, with `counts_padding`, in the image and as much padding on both sides.
void average_pool(const Geometry& geometry, bool counts_padding, int64_t divisor, const float* in, float* out,
                  const Workspace& workspace);

// The mean of each channel of each image, from [images, pixels, channels] to [images, channels]. Pixels are `stride`
// apart.
Scratch mean_scratch(int64_t images, int64_t channels);
void average_pixels(int64_t images, int64_t pixels, int64_t channels, int64_t stride, const float* in, float* out,
                    const Workspace& workspace);

}  // namespace rushlight::compute
