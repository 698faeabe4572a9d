#include "runtime/kernels/loops/window.h"

#include <algorithm>

#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

// How many elements of a channel are read between two looks at the watchdog.
constexpr int64_t kElementsInStep = 1 << 16;

// Sets one axis of the window, and returns its length with the padding.
int64_t place(Window& window, int axis, const Sliding& sliding, int64_t position, int64_t size, int64_t out_size) {
  window.step[axis] = sliding.dilation;
  if (sliding.kernel == 0) {
    window.begin[axis] = position * size / out_size;
    window.end[axis] = divide_up((position + 1) * size, out_size);
    return window.end[axis] - window.begin[axis];
  }
  const int64_t start = position * sliding.stride - sliding.padding;
  const int64_t stop = start + (sliding.kernel - 1) * sliding.dilation + 1;
  window.begin[axis] = start >= 0 ? start : start + divide_up(-start, sliding.dilation) * sliding.dilation;
  window.end[axis] = std::min(stop, size);
  return std::min(stop, size + sliding.padding) - start;
}

}  // namespace

Result<Dims> per_axis(const char* name, const Dims& values, int axes, int64_t least) {
  RL_CHECK(values.size() == 1 || values.size() == axes, "{} needs 1 or {} numbers, got {}", name, axes, values);
  RL_TRY(check_range(name, values, least));
  return values.size() == 1 ? Dims::filled(axes, values[0]) : values;
}

Tensor as_volumes(const Tensor& x, int spatial_axes) {
  Tensor volumes = x.rank() == spatial_axes + 1 ? unsqueeze(x, 0) : x;
  while (volumes.rank() < 2 + kSpatialAxes) volumes = unsqueeze(volumes, 2);
  return volumes;
}

Status check_images(const Tensor& x, int spatial_axes) {
  RL_TRY(check_rank(x, spatial_axes + 1, spatial_axes + 2));
  return check_range("the size of each dimension but the batch",
                     slice(x.sizes(), x.rank() - spatial_axes - 1, x.rank()), 1);
}

Result<Pooling> sliding_windows(const Tensor& x, int spatial_axes, const Dims& kernel, const Dims& stride,
                                const Dims& padding, const Dims& dilation, bool ceil_mode) {
  RL_TRY(check_images(x, spatial_axes));
  RL_ASSIGN(const Dims kernels, per_axis("kernel_size", kernel, spatial_axes, 1));
  RL_ASSIGN(const Dims strides, per_axis("stride", stride.empty() ? kernel : stride, spatial_axes, 1));
  RL_ASSIGN(const Dims paddings, per_axis("padding", padding, spatial_axes, 0));
  RL_ASSIGN(const Dims dilations, per_axis("dilation", dilation, spatial_axes, 1));
  Pooling pooling{{}, x.sizes()};
  for (int i = 0; i < spatial_axes; ++i) {
    RL_CHECK(paddings[i] <= kernels[i] / 2, "padding {} is more than half of kernel_size {}", paddings, kernels);
    int64_t& size = pooling.out_sizes[x.rank() - spatial_axes + i];
    const int64_t slack = size + 2 * paddings[i] - (kernels[i] - 1) * dilations[i] - 1;
    int64_t count = floor_quotient(slack + (ceil_mode ? strides[i] - 1 : 0), strides[i]) + 1;
    // The last window must start before the padding at the end.
    if (ceil_mode && (count - 1) * strides[i] >= size + paddings[i]) --count;
    RL_CHECK(count >= 1, "{} is too small for kernel_size {} with padding {}", x, kernels, paddings);
    size = count;
    pooling.axes[kSpatialAxes - spatial_axes + i] = {kernels[i], strides[i], paddings[i], dilations[i]};
  }
  return pooling;
}

Result<Pooling> adaptive_windows(const Tensor& x, int spatial_axes, const Dims& output_size) {
  RL_TRY(check_images(x, spatial_axes));
  RL_ASSIGN(const Dims sizes, per_axis("output_size", output_size, spatial_axes, 0));
  Pooling pooling{{{0}, {0}, {0}}, x.sizes()};
  std::copy(sizes.begin(), sizes.end(), pooling.out_sizes.end() - spatial_axes);
  return pooling;
}

std::optional<int64_t> pixel_gap(const Tensor& images) {
  if (images.numel() == 0) return 0;
  if (images.size(1) != 1 && images.stride(1) != 1) return std::nullopt;
  int64_t gap = 0;
  int64_t pixels = 1;
  for (int axis = images.rank() - 1; axis >= 0; --axis) {
    if (axis == 1 || images.size(axis) == 1) continue;
    if (pixels == 1) gap = images.stride(axis) - images.size(1);
    if (gap < 0 || images.stride(axis) != pixels * (images.size(1) + gap)) return std::nullopt;
    pixels *= images.size(axis);
  }
  return gap;
}

compute::Geometry as_geometry(const Tensor& x, const Pooling& pooling) {
  const auto along = [&](int axis) {
    const auto& [kernel, stride, padding, dilation] = pooling.axes[axis - 1];
    return compute::Axis{x.size(axis), pooling.out_sizes[axis], kernel, stride, padding, dilation};
  };
  return {x.size(0), {}, along(2), along(3), x.size(1)};
}

void for_each_window(const Job& job, const Pooling& pooling, const Tensor& x, const Tensor& out,
                     FunctionRef<void(const Site&, const Window&)> body) {
  if (out.numel() == 0) return;
  // Channels that lie apart still share the work of placing a window, but each is one more stream for the cache.
  const int64_t run = x.stride(1) == 1 ? Site::kMaxChannels : 8;
  const int64_t runs = divide_up(x.size(1), run);
  const int64_t weight = std::max(x.numel(), out.numel()) / (x.size(0) * runs) * 4;
  job.parallel_for(x.size(0) * runs, weight, [&](int64_t begin, int64_t end, Worker&) {
    int64_t elements = 0;
    bool stops = false;
    for (int64_t task = begin; task < end && !stops; ++task) {
      Site site{task / runs, task % runs * run, std::min(run, x.size(1) - task % runs * run), {}};
      Window window{};
      int64_t padded[kSpatialAxes];
      int64_t counts[kSpatialAxes];
      const auto slide = [&](int axis, const auto& inner) {
        for (site.position[axis] = 0; site.position[axis] < out.size(2 + axis) && !stops; ++site.position[axis]) {
          padded[axis] =
              place(window, axis, pooling.axes[axis], site.position[axis], x.size(2 + axis), out.size(2 + axis));
          counts[axis] = std::max<int64_t>(window.end[axis] - window.begin[axis], 0);
          inner();
        }
      };
      const auto visit = [&] {
        window.count = counts[0] * counts[1] * counts[2];
        window.padded_count = times(times(padded[0], padded[1]), padded[2]);
        body(site, window);
        elements += window.count + 1;
        if (elements < kElementsInStep) return;
        elements = 0;
        stops = job.must_stop();
      };
      slide(0, [&] { slide(1, [&] { slide(2, visit); }); });
    }
  });
}

}  // namespace rushlight::kernels
