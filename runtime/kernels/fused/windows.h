#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/core/result.h"
#include "runtime/core/tensor.h"

// From the arguments of a convolution to its geometry.
namespace rushlight::kernels {

// Each has a number for every spatial axis, or one for all.
struct WindowArguments {
  Dims kernel;
  Dims stride;
  Dims padding_before;
  Dims padding_after;
  Dims dilation;
};

// The windows over `images`, which are [N, C, ...] with one to three more axes. Leaves the channels to the caller.
Result<compute::Geometry> slide_over(const Dims& images, const WindowArguments& arguments);
// The windows that lead to `features`, from the images that a transposed convolution makes of them.
Result<compute::Geometry> slide_onto(const Dims& features, const WindowArguments& arguments,
                                     const Dims& output_padding);

// The sizes of a convolution's input and output.
Dims image_sizes(const compute::Geometry& geometry, int rank);
Dims feature_sizes(const compute::Geometry& geometry, int rank);

}  // namespace rushlight::kernels
