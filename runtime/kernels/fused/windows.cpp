#include "runtime/kernels/fused/windows.h"

#include "runtime/kernels/loops/window.h"

namespace rushlight::kernels {
namespace {

using compute::Axis;
using compute::Geometry;

// An image of fewer than three axes has the last of these.
constexpr Axis Geometry::* kAxes[] = {&Geometry::depth, &Geometry::height, &Geometry::width};

// Calls measure(axis, index, size, extent), for it to set the axis's sizes. `extent` is a window's, less the padding.
template <class Measure>
Result<Geometry> lay_out(const Dims& sizes, const WindowArguments& arguments, const Measure& measure) {
  const int axes = sizes.size() - 2;
  RL_CHECK(1 <= axes && axes <= 3, "expected 3 to 5 dimensions, got {}", sizes);
  RL_ASSIGN(const Dims kernel, per_axis("the kernel's size", arguments.kernel, axes, 1));
  RL_ASSIGN(const Dims stride, per_axis("stride", arguments.stride, axes, 1));
  RL_ASSIGN(const Dims dilation, per_axis("dilation", arguments.dilation, axes, 1));
  RL_ASSIGN(const Dims before, per_axis("padding", arguments.padding_before, axes, 0));
  RL_ASSIGN(const Dims after, per_axis("padding", arguments.padding_after, axes, 0));
  Geometry geometry;
  geometry.images = sizes[0];
  for (int i = 0; i < axes; ++i) {
    RL_TRY(check_range("the size of an image", {sizes[2 + i]}, sizes[0] == 0 ? 0 : 1));
    Axis& axis = geometry.*kAxes[3 - axes + i] = {0, 0, kernel[i], stride[i], before[i], dilation[i]};
    RL_TRY(measure(axis, i, sizes[2 + i], (kernel[i] - 1) * dilation[i] + 1 - before[i] - after[i]));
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
    RL_ASSIGN(const Dims extra, per_axis("output_padding", output_padding, features.size() - 2, 0));
    RL_CHECK(extra[index] < std::max(axis.stride, axis.dilation),
             "output_padding {} must be less than stride {} or dilation {}", output_padding, arguments.stride,
             arguments.dilation);
    axis.out = size;
    axis.in = (size - 1) * axis.stride + extent + extra[index];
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
