#include "runtime/compute/conv/convolution.h"
#include "runtime/compute/conv/pooling.h"
#include "runtime/compute/conv/separable.h"
#include "runtime/compute/vecmath/rows.h"
#include "runtime/kernels/fused/fused.h"
#include "runtime/kernels/fused/windows.h"
#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/window.h"

namespace rushlight::kernels {
namespace {

using compute::Geometry;

Dims pixel_order() { return {0, 2, 3, 1}; }

// The windows over argument 0, from the two arguments that start at `first`: stride and padding.
Result<Geometry> read_windows(const TunedJob& job, const Dims& kernel, size_t first, const Dims& dilation) {
  RL_TRY(check_floats(job, "the input", job.tensor(0), pixel_order()));
  RL_TRY(check_range("the number of channels", {job.tensor(0).size(1)}, 1));
  const Dims padding = job.dims(first + 1);
  RL_CHECK(padding.size() == 4, "expected padding as [top, left, bottom, right], got {}", padding);
  return slide_over(job.tensor(0).sizes(),
                    {kernel, job.dims(first), slice(padding, 0, 2), slice(padding, 2, 4), dilation});
}

// From the four arguments that start at `first`: bias, activation, alpha and beta.
Result<compute::Epilogue> read_inner_epilogue(const TunedJob& job, size_t first, int64_t channels) {
  compute::Epilogue epilogue;
  RL_ASSIGN(epilogue.bias, optional_vector(job, "the bias", first, channels));
  RL_ASSIGN(epilogue.activation, read_activation(job, first + 1));
  return epilogue;
}

// Null for an argument that is None, which stands for a layer that keeps the channels as they are.
Result<const float*> optional_panels(const TunedJob& job, size_t argument, int64_t channels, int64_t features) {
  if (!job.has(argument)) {
    RL_CHECK(channels == features, "{} channels cannot become {} without a weight", channels, features);
    return static_cast<const float*>(nullptr);
  }
  RL_TRY(check_panels(job, job.tensor(argument), 1, channels, features));
  return job.tensor(argument).data<const float>();
}

}  // namespace

Result<Geometry> read_convolution(const TunedJob& job, int64_t groups) {
  const Tensor& input = job.tensor(0);
  const int64_t features = job.integer(2);
  RL_ASSIGN(Geometry geometry, read_windows(job, job.dims(3), 4, job.dims(6)));
  RL_CHECK(groups > 0 && input.size(1) % groups == 0 && features % groups == 0,
           "{} channels and {} features cannot be split into {} groups", input.size(1), features, groups);
  geometry.groups = groups;
  geometry.in_channels = input.size(1) / groups;
  geometry.out_channels = features / groups;
  RL_TRY(checked_numel({geometry.taps(), geometry.in_channels}));
  return geometry;
}

Status fused_conv2d(TunedJob& job) {
  const Tensor& input = job.tensor(0);
  const Tensor& weight = job.tensor(1);
  RL_TRY(check_rank(weight, 4, 4));
  RL_ASSIGN(const Geometry geometry, read_convolution(job, weight.size(0)));
  RL_TRY(check_panels(job, weight, geometry.groups, geometry.patch_size(), geometry.out_channels));
  RL_ASSIGN(const compute::Epilogue epilogue, read_epilogue(job, feature_sizes(geometry, 4), pixel_order()));
  RL_ASSIGN(const Workspace* threads, job.threads(compute::convolution_scratch(geometry)));
  if (job.is_shape_inference()) return {};
  compute::convolve(geometry, input.data<float>(), weight.data<float>(), epilogue, job.out().data<float>(), *threads);
  return {};
}

Status fused_depthwise_conv2d(TunedJob& job) {
  const Tensor& input = job.tensor(0);
  const Tensor& weight = job.tensor(1);
  RL_TRY(check_floats(job, "the weight", weight, {0, 1, 2}));
  RL_ASSIGN(Geometry geometry, read_windows(job, slice(weight.sizes(), 0, 2), 2, job.dims(4)));
  geometry.groups = weight.size(2);
  RL_CHECK(input.size(1) == geometry.groups, "a weight of {} takes {} channels, got {}", weight, geometry.groups,
           input);
  RL_ASSIGN(const compute::Epilogue epilogue, read_epilogue(job, feature_sizes(geometry, 4), pixel_order()));
  RL_ASSIGN(const Workspace* threads, job.threads());
  if (job.is_shape_inference()) return {};
  compute::convolve_depthwise(geometry, input.data<float>(), weight.data<float>(), epilogue, job.out().data<float>(),
                              *threads);
  return {};
}

Status fused_separable_conv2d(TunedJob& job) {
  const Tensor& input = job.tensor(0);
  const Tensor& weight = job.tensor(6);
  RL_TRY(check_floats(job, "the weight", weight, {0, 1, 2}));
  RL_TRY(check_range("the number of channels", {weight.size(2)}, 1));
  compute::Separable layers;
  Geometry& geometry = layers.geometry;
  RL_ASSIGN(geometry, read_windows(job, slice(weight.sizes(), 0, 2), 7, {1}));
  const int64_t channels = geometry.groups = weight.size(2);
  RL_TRY(checked_numel({geometry.height.kernel + 1, std::max(geometry.width.in, geometry.width.out), channels}));
  RL_TRY(checked_numel(feature_sizes(geometry, 4)));
  layers.weights = weight.data<float>();
  RL_ASSIGN(layers.epilogue, read_inner_epilogue(job, 9, channels));

  layers.expansion.outer_channels = input.size(1);
  RL_ASSIGN(layers.expansion.panels, optional_panels(job, 1, input.size(1), channels));
  RL_ASSIGN(layers.expansion.epilogue, read_inner_epilogue(job, 2, channels));
  const int64_t features = layers.projection.outer_channels = job.integer(14);
  RL_ASSIGN(layers.projection.panels, optional_panels(job, 13, channels, features));
  RL_ASSIGN(layers.projection.epilogue,
            read_epilogue(job, with_size(feature_sizes(geometry, 4), 1, features), pixel_order()));

  RL_ASSIGN(const Workspace* threads, job.threads(compute::separable_scratch(geometry)));
  if (job.is_shape_inference()) return {};
  compute::convolve_separable(layers, input.data<float>(), job.out().data<float>(), *threads);
  return {};
}

Status fused_max_pool2d(TunedJob& job) {
  const Tensor& input = job.tensor(0);
  RL_TRY(check_floats(job, "the input", input, pixel_order()));
  RL_ASSIGN(const Pooling pooling,
            sliding_windows(input, 2, job.dims(1), job.dims(2), job.dims(3), job.dims(4), job.boolean(5)));
  RL_TRY(size_float_output(job, pooling.out_sizes, pixel_order()));
  RL_ASSIGN(const Workspace* threads, job.threads());
  if (job.is_shape_inference()) return {};
  compute::max_pool(as_geometry(input, pooling), input.data<float>(), job.out().data<float>(), *threads);
  return {};
}

Status fused_spatial_mean(TunedJob& job) {
  const Tensor& input = job.tensor(0);
  RL_TRY(check_floats(job, "the input", input, pixel_order()));
  RL_TRY(check_images(input, 2));
  RL_TRY(size_float_output(job, {input.size(0), input.size(1), 1, 1}, pixel_order()));
  RL_ASSIGN(const Workspace* threads, job.threads(compute::mean_scratch(input.size(0), input.size(1))));
  if (job.is_shape_inference()) return {};
  compute::average_pixels(input.size(0), input.size(2) * input.size(3), input.size(1), input.data<float>(),
                          job.out().data<float>(), *threads);
  return {};
}

Status fused_channel_affine(TunedJob& job) {
  const Tensor& input = job.tensor(0);
  RL_TRY(check_floats(job, "the input", input, pixel_order()));
  const int64_t channels = input.size(1);
  RL_ASSIGN(const float* scale, optional_vector(job, "the scale", 1, channels));
  RL_ASSIGN(const float* shift, optional_vector(job, "the shift", 2, channels));
  RL_ASSIGN(const compute::Activation activation, read_activation(job, 3));
  RL_TRY(size_float_output(job, input.sizes(), pixel_order()));
  if (channels == 0) return {};
  job.parallel_for(input.numel() / channels, channels, [&](int64_t begin, int64_t end, int /*worker*/) {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      float* out = job.out().data<float>() + pixel * channels;
      compute::scale_shift_row(input.data<float>() + pixel * channels, scale, shift, out, channels);
      compute::activate_row(activation, out, out, channels);
    }
  });
  return {};
}

}  // namespace rushlight::kernels
