#include "runtime/kernels/fused/windows.h"

#include "runtime/kernels/loops/job.h"

namespace rushlight::kernels {
namespace {

using compute::Axis;
using compute::Geometry;

// An image of fewer than three axes has the last of these.
constexpr Axis Geometry::* kAxes[] = {&Geometry::depth, &Geometry::height, &Geometry::width};

Result<int64_t> along(const char* name, const Dims& values, int axis, int axes, int64_t least) {
  RL_CHECK(values.size() == 1 || values.size() == axes, "{} needs 1 or {} numbers, got {}", name, axes, values);
  RL_TRY(check_range(name, values, least));
  return values[values.size() == 1 ? 0 : axis];
}

// Calls measure(axis, index, size, extent), for it to set the axis's sizes. `extent` is a window's, less the padding.
template <class Measure>
Result<Geometry> lay_out(const Dims& sizes, const WindowArguments& arguments, const Measure& measure) {
  const int axes = sizes.size() - 2;
  RL_CHECK(1 <= axes && axes <= 3, "expected 3 to 5 dimensions, got {}", sizes);
  Geometry geometry;
  geometry.images = sizes[0];
  for (int i = 0; i < axes; ++i) {
    Axis& axis = geometry.*kAxes[3 - axes + i];
    RL_TRY(check_range("the size of an image", {sizes[2 + i]}, sizes[0] == 0 ? 0 : 1));
    RL_ASSIGN(axis.kernel, along("the kernel's size", arguments.kernel, i, axes, 1));
    RL_ASSIGN(axis.stride, along("stride", arguments.stride, i, axes, 1));
    RL_ASSIGN(axis.dilation, along("dilation", arguments.dilation, i, axes, 1));
    RL_ASSIGN(axis.padding, along("padding", arguments.padding_before, i, axes, 0));
    RL_ASSIGN(const int64_t after, along("padding", arguments.padding_after, i, axes, 0));
    RL_TRY(measure(axis, i, sizes[2 + i], (axis.kernel - 1) * axis.dilation + 1 - axis.padding - after));
  }
  return geometry;
}

Dims sizes_of(const Geometry& geometry, int rank, int64_t channels, int64_t Axis::* size) {
  Dims sizes{geometry.images, geometry.groups * channels};
  for (int i = 5 - rank; i < 3; ++i) sizes.push_back(geometry.*kAxes[i].*size);
  return sizes;
}

}  // namespace

Result<Geometry> slide_over(const Dims& images, const WindowArguments& arguments) {
  return lay_out(images, arguments, [&](Axis& axis, int /*index*/, int64_t size, int64_t extent) -> Status {
    RL_CHECK(size >= extent, "an input of {} is too small for a kernel of {} with dilation {} and padding {}", images,
             arguments.kernel, arguments.dilation, arguments.padding_before);
    axis.in = size;
    axis.out = (size - extent) / axis.stride + 1;
    return {};
  });
}

Result<Geometry> slide_onto(const Dims& features, const WindowArguments& arguments, const Dims& output_padding) {
  return lay_out(features, arguments, [&](Axis& axis, int index, int64_t size, int64_t extent) -> Status {
    RL_ASSIGN(const int64_t extra, along("output_padding", output_padding, index, features.size() - 2, 0));
    RL_CHECK(extra < std::max(axis.stride, axis.dilation),
             "output_padding {} must be less than stride {} or dilation {}", output_padding, arguments.stride,
             arguments.dilation);
    axis.out = size;
    axis.in = (size - 1) * axis.stride + extent + extra;
    return check_range("the size of the output", {axis.in}, 1);
  });
}

Dims image_sizes(const Geometry& geometry, int rank) {
  return sizes_of(geometry, rank, geometry.in_channels, &Axis::in);
}

Dims feature_sizes(const Geometry& geometry, int rank) {
  return sizes_of(geometry, rank, geometry.out_channels, &Axis::out);
}

}  // namespace rushlight::kernels
