#pragma once

#include <optional>

#include "runtime/compute/conv/geometry.h"
#include "runtime/kernels/loops/arguments.h"

// The loop for pooling: each output position looks at a box of input positions, in every channel.
namespace rushlight::kernels {

inline constexpr int kSpatialAxes = 3;

// A number for each axis, from an argument in which one may stand for all.
Result<Dims> per_axis(const char* name, const Dims& values, int axes, int64_t least);
// A batch of images as [N, C, D, H, W], with axes of size 1 for those that it lacks.
Tensor as_volumes(const Tensor& x, int spatial_axes);
// Checks that `x` is [C, ...] or [N, C, ...], and that only N may be 0.
Status check_images(const Tensor& x, int spatial_axes);

// Where the windows lie along one axis.
struct Sliding {
  int64_t kernel = 1;  // 0 for adaptive pooling, whose windows share out the input evenly.
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

struct Window {
  // The input positions along each axis.
  int64_t begin[kSpatialAxes];
  int64_t end[kSpatialAxes];
  int64_t step[kSpatialAxes];
  int64_t count;         // The volume of that box,
  int64_t padded_count;  // and the same with the padding.

  // Calls body(offset, position) for each, where `position` counts through one channel of the input.
  template <class Body>
  void for_each(const Tensor& volumes, const Body& body) const {
    for (int64_t d = begin[0]; d < end[0]; d += step[0]) {
      for (int64_t h = begin[1]; h < end[1]; h += step[1]) {
        const int64_t offset = d * volumes.stride(2) + h * volumes.stride(3);
        const int64_t position = (d * volumes.size(3) + h) * volumes.size(4);
        for (int64_t w = begin[2]; w < end[2]; w += step[2]) body(offset + w * volumes.stride(4), position + w);
      }
    }
  }
};

// One output position in a run of channels.
struct Site {
  static constexpr int64_t kMaxChannels = 64;

  int64_t image;
  int64_t first_channel;
  int64_t channels;
  int64_t position[kSpatialAxes];

  // Where the first channel starts in a tensor of volumes, and where this position is in that channel.
  template <class T>
  T* channel_of(const Tensor& volumes) const {
    return volumes.data<T>() + image * volumes.stride(0) + first_channel * volumes.stride(1);
  }
  template <class T>
  T* element_of(const Tensor& volumes) const {
    return channel_of<T>(volumes) + position[0] * volumes.stride(2) + position[1] * volumes.stride(3) +
           position[2] * volumes.stride(4);
  }
};

struct Pooling {
  Sliding axes[kSpatialAxes];
  Dims out_sizes;  // With the input's rank.
};

// From the arguments of the same names, where one number may stand for every axis.
Result<Pooling> sliding_windows(const Tensor& x, int spatial_axes, const Dims& kernel, const Dims& stride,
                                const Dims& padding, const Dims& dilation, bool ceil_mode);

struct MaxPoolArguments : NamedArguments {
  const Tensor& input = read.tensor();
  Ints kernel = read.ints();
  Ints stride = read.ints();
  Ints padding = read.ints();
  Ints dilation = read.ints();
  bool ceil_mode = read.boolean();
};

inline Result<Pooling> max_windows(const MaxPoolArguments& args, int axes) {
  return sliding_windows(args.input, axes, *args.kernel, *args.stride, *args.padding, *args.dilation, args.ceil_mode);
}

Result<Pooling> adaptive_windows(const Tensor& x, int spatial_axes, const Dims& output_size);

// How many elements lie between one pixel's channels and the next one's, if `images` is [N, C, ...] and is all, or a
// slice, of the channels of a dense channels-last tensor.
std::optional<int64_t> pixel_gap(const Tensor& images);

// For a batch of flat images and windows of a fixed size.
compute::Geometry as_geometry(const Tensor& x, const Pooling& pooling);

// `x` and `out` are volumes. One thread takes all of a channel, so the body may also write to its window.
void for_each_window(const Job& job, const Pooling& pooling, const Tensor& x, const Tensor& out,
                     FunctionRef<void(const Site&, const Window&)> body);

}  // namespace rushlight::kernels
