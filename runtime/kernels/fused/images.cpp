#include "runtime/compute/conv/convolution.h"
#include "runtime/compute/conv/pooling.h"
#include "runtime/compute/conv/separable.h"
#include "runtime/compute/conv/transposed.h"
#include "runtime/compute/vecmath/rows.h"
#include "runtime/kernels/fused/layer.h"
#include "runtime/kernels/fused/windows.h"
#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/window.h"

namespace rushlight::kernels {
namespace {

using compute::Geometry;

Dims pixel_order() { return {0, 2, 3, 1}; }

Result<WindowArguments> read_window_arguments(const Tensor& input, const Dims& kernel, const Dims& stride,
                                              const Dims& padding, const Dims& dilation) {
  RL_TRY(check_range("the number of channels", {input.size(1)}, 1));
  RL_CHECK(padding.size() == 4, "expected padding as [top, left, bottom, right], got {}", padding);
  return WindowArguments{kernel, stride, slice(padding, 0, 2), slice(padding, 2, 4), dilation};
}

Result<Geometry> windows_over(const Tensor& input, const Dims& kernel, const Dims& stride, const Dims& padding,
                              const Dims& dilation) {
  RL_ASSIGN(const WindowArguments windows, read_window_arguments(input, kernel, stride, padding, dilation));
  return slide_over(input.sizes(), windows);
}

Status split_into_groups(Geometry& geometry, const ConvolutionArguments& args, int64_t groups) {
  const int64_t channels = args.input.size(1);
  RL_CHECK(groups > 0 && channels % groups == 0 && args.features % groups == 0,
           "{} channels and {} features cannot be split into {} groups", channels, args.features, groups);
  geometry.groups = groups;
  geometry.in_channels = channels / groups;
  geometry.out_channels = args.features / groups;
  return checked_numel({geometry.taps(), geometry.in_channels}).status();
}

// Checks that `x` is float32 images, or a slice of their channels, and returns the gap between its pixels.
Result<int64_t> read_gap(const Job& job, const char* name, const Tensor& x) {
  RL_CHECK(x.dtype() == DType::Float32 && x.rank() == 4, "{} must be float32 with 4 dimensions, got {}", name, x);
  if (job.is_loading()) return 0;
  const std::optional<int64_t> gap = pixel_gap(x);
  RL_CHECK(gap, "{} must be dense in dim order {}, or a slice of the channels of such a tensor, but {} has strides {}",
           name, pixel_order(), x, x.strides());
  return *gap;
}

// Sizes the output, and returns the gap between its pixels.
Result<int64_t> size_images(const Job& job, const Dims& sizes) {
  RL_TRY(job.shape(job.out(), DType::Float32, sizes));
  return read_gap(job, "the output", job.out());
}

Result<Geometry> read_windows(const Job& job, const Tensor& input, const Dims& kernel, const Dims& stride,
                              const Dims& padding, const Dims& dilation) {
  RL_ASSIGN(const int64_t gap, read_gap(job, "the input", input));
  RL_ASSIGN(Geometry geometry, windows_over(input, kernel, stride, padding, dilation));
  geometry.in_gap = gap;
  return geometry;
}

// Also sizes the output, and notes its gap.
Result<compute::Epilogue> read_image_epilogue(const Job& job, const EpilogueArguments& args, const Dims& sizes,
                                              int64_t& gap, bool has_scales = false) {
  RL_ASSIGN(gap, size_images(job, sizes));
  return read_epilogue(job, args, sizes, 1, has_scales);
}

struct Conv2d : NamedArguments {
  ConvolutionArguments convolution{read};
  EpilogueArguments epilogue{read};
};

Status conv2d(Job& job, const Conv2d& args) {
  const Tensor& input = args.convolution.input;
  const Tensor& weight = args.convolution.panels;
  RL_TRY(check_rank(weight, 4, 4));
  RL_ASSIGN(const int64_t gap, read_gap(job, "the input", input));
  RL_ASSIGN(Geometry geometry, convolution_geometry(args.convolution, weight.size(0)));
  geometry.in_gap = gap;
  const Tensor* bias = args.epilogue.bias;
  RL_ASSIGN(const compute::Weights panels,
            read_panels(job, weight, geometry.groups, geometry.patch_size(), geometry.out_channels, bias));
  RL_ASSIGN(const compute::Epilogue epilogue, read_image_epilogue(job, args.epilogue, feature_sizes(geometry, 4),
                                                                  geometry.out_gap, is_scaled(&weight, bias)));
  return job.with_threads(compute::convolution_scratch(geometry), [&](const Workspace& threads) {
    compute::convolve(geometry, input.data<float>(), panels, epilogue, job.out().data<float>(), threads);
  });
}

struct ConvTranspose2d : NamedArguments {
  ConvolutionArguments convolution{read};
  Ints output_padding = read.ints();
  EpilogueArguments epilogue{read};
};

Status conv_transpose2d(Job& job, const ConvTranspose2d& args) {
  const ConvolutionArguments& layer = args.convolution;
  RL_TRY(check_rank(layer.panels, 4, 4));
  RL_ASSIGN(const int64_t gap, read_gap(job, "the input", layer.input));
  RL_ASSIGN(const WindowArguments windows,
            read_window_arguments(layer.input, *layer.kernel, *layer.stride, *layer.padding, *layer.dilation));
  RL_ASSIGN(Geometry geometry, slide_onto(layer.input.sizes(), windows, *args.output_padding));
  RL_TRY(split_into_groups(geometry, layer, layer.panels.size(0)));
  geometry.in_gap = gap;
  const Tensor* bias = args.epilogue.bias;
  RL_ASSIGN(const compute::Weights panels,
            read_panels(job, layer.panels, geometry.groups, geometry.patch_size(), geometry.out_channels, bias));
  RL_ASSIGN(const compute::Epilogue epilogue,
            read_image_epilogue(job, args.epilogue, with_size(image_sizes(geometry, 4), 1, layer.features),
                                geometry.out_gap, is_scaled(&layer.panels, bias)));
  return job.with_threads({}, [&](const Workspace& threads) {
    compute::convolve_onto(geometry, layer.input.data<float>(), panels, epilogue, job.out().data<float>(), threads);
  });
}

struct DepthwiseConv2d : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor& weight = read.tensor();
  Ints stride = read.ints();
  Ints padding = read.ints();
  Ints dilation = read.ints();
  EpilogueArguments epilogue{read};
};

Status depthwise_conv2d(Job& job, const DepthwiseConv2d& args) {
  const Tensor& input = args.input;
  const Tensor& weight = args.weight;
  RL_TRY(check_floats(job, "the weight", weight, {0, 1, 2}));
  RL_ASSIGN(Geometry geometry,
            read_windows(job, input, slice(weight.sizes(), 0, 2), *args.stride, *args.padding, *args.dilation));
  geometry.groups = weight.size(2);
  RL_CHECK(input.size(1) == geometry.groups, "a weight of {} takes {} channels, got {}", weight, geometry.groups,
           input);
  RL_ASSIGN(const compute::Epilogue epilogue,
            read_image_epilogue(job, args.epilogue, feature_sizes(geometry, 4), geometry.out_gap));
  return job.with_threads({}, [&](const Workspace& threads) {
    compute::convolve_depthwise(geometry, input.data<float>(), weight.data<float>(), epilogue, job.out().data<float>(),
                                threads);
  });
}

// Between two layers there is no residual.
struct InnerEpilogue : NamedArguments {
  const Tensor* bias = read.optional_tensor();
  ActivationArguments activation{read};
};

Result<compute::Epilogue> read_inner_epilogue(const Job& job, const InnerEpilogue& args, int64_t channels,
                                              bool has_scales = false) {
  compute::Epilogue epilogue;
  RL_ASSIGN(epilogue.bias, read_bias(job, args.bias, channels, has_scales));
  RL_ASSIGN(epilogue.activation, read_activation(args.activation));
  return epilogue;
}

// Null for an argument that is None, which stands for a layer that keeps the channels as they are.
Result<compute::Weights> optional_panels(const Job& job, const Tensor* panels, int64_t channels, int64_t features,
                                         const Tensor* bias) {
  if (panels == nullptr) {
    RL_CHECK(channels == features, "{} channels cannot become {} without a weight", channels, features);
    return compute::Weights();
  }
  return read_panels(job, *panels, 1, channels, features, bias);
}

struct SeparableConv2d : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor* expansion = read.optional_tensor();
  InnerEpilogue after_expansion{read};
  const Tensor& weight = read.tensor();
  Ints stride = read.ints();
  Ints padding = read.ints();
  InnerEpilogue after_depthwise{read};
  const Tensor* projection = read.optional_tensor();
  int64_t features = read.integer();
  EpilogueArguments epilogue{read};
};

Status separable_conv2d(Job& job, const SeparableConv2d& args) {
  const Tensor& input = args.input;
  const Tensor& weight = args.weight;
  RL_TRY(check_floats(job, "the weight", weight, {0, 1, 2}));
  RL_TRY(check_range("the number of channels", {weight.size(2)}, 1));
  compute::Separable layers;
  Geometry& geometry = layers.geometry;
  RL_ASSIGN(geometry, read_windows(job, input, slice(weight.sizes(), 0, 2), *args.stride, *args.padding, {1}));
  const int64_t channels = geometry.groups = weight.size(2);
  RL_TRY(checked_numel({geometry.height.kernel + 1, std::max(geometry.width.in, geometry.width.out), channels}));
  RL_TRY(checked_numel(feature_sizes(geometry, 4)));
  layers.weights = weight.data<float>();
  RL_ASSIGN(layers.epilogue, read_inner_epilogue(job, args.after_depthwise, channels));

  layers.expansion.outer_channels = input.size(1);
  RL_ASSIGN(layers.expansion.panels,
            optional_panels(job, args.expansion, input.size(1), channels, args.after_expansion.bias));
  RL_ASSIGN(layers.expansion.epilogue, read_inner_epilogue(job, args.after_expansion, channels,
                                                           is_scaled(args.expansion, args.after_expansion.bias)));
  const int64_t features = layers.projection.outer_channels = args.features;
  RL_ASSIGN(layers.projection.panels, optional_panels(job, args.projection, channels, features, args.epilogue.bias));
  RL_ASSIGN(layers.projection.epilogue,
            read_image_epilogue(job, args.epilogue, with_size(feature_sizes(geometry, 4), 1, features),
                                geometry.out_gap, is_scaled(args.projection, args.epilogue.bias)));

  return job.with_threads(compute::separable_scratch(layers), [&](const Workspace& threads) {
    compute::convolve_separable(layers, input.data<float>(), job.out().data<float>(), threads);
  });
}

Status max_pool2d(Job& job, const MaxPoolArguments& args) {
  const Tensor& input = args.input;
  RL_ASSIGN(const int64_t gap, read_gap(job, "the input", input));
  RL_ASSIGN(const Pooling pooling, max_windows(args, 2));
  Geometry geometry = as_geometry(input, pooling);
  geometry.in_gap = gap;
  RL_ASSIGN(geometry.out_gap, size_images(job, pooling.out_sizes));
  return job.with_threads({}, [&](const Workspace& threads) {
    compute::max_pool(geometry, input.data<float>(), job.out().data<float>(), threads);
  });
}

struct SpatialMean : NamedArguments {
  const Tensor& input = read.tensor();
};

Status spatial_mean(Job& job, const SpatialMean& args) {
  const Tensor& input = args.input;
  RL_ASSIGN(const int64_t gap, read_gap(job, "the input", input));
  RL_TRY(check_images(input, 2));
  RL_TRY(size_float_output(job, {input.size(0), input.size(1), 1, 1}, pixel_order()));
  return job.with_threads(compute::mean_scratch(input.size(0), input.size(1)), [&](const Workspace& threads) {
    compute::average_pixels(input.size(0), input.size(2) * input.size(3), input.size(1), input.size(1) + gap,
                            input.data<float>(), job.out().data<float>(), threads);
  });
}

struct ChannelAffine : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor& scale = read.tensor();
  const Tensor& shift = read.tensor();
  ActivationArguments activation{read};
};

Status channel_affine(Job& job, const ChannelAffine& args) {
  const Tensor& input = args.input;
  RL_ASSIGN(const int64_t in_gap, read_gap(job, "the input", input));
  const int64_t channels = input.size(1);
  RL_ASSIGN(const float* scale, optional_vector(job, "the scale", &args.scale, channels));
  RL_ASSIGN(const float* shift, optional_vector(job, "the shift", &args.shift, channels));
  RL_ASSIGN(const compute::Activation activation, read_activation(args.activation));
  RL_ASSIGN(const int64_t out_gap, size_images(job, input.sizes()));
  if (channels == 0) return {};
  job.parallel_for(input.numel() / channels, channels, [&](int64_t begin, int64_t end, Worker&) {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      float* out = job.out().data<float>() + pixel * (channels + out_gap);
      compute::scale_shift_row(input.data<float>() + pixel * (channels + in_gap), scale, shift, out, channels);
      compute::activate_row(activation, out, out, channels);
    }
  });
  return {};
}

constexpr Operator kOps[] = {
    fused_op<conv2d>("rushlight::conv2d.out", kPanelDTypes),
    fused_op<conv_transpose2d>("rushlight::conv_transpose2d.out", kPanelDTypes),
    fused_op<depthwise_conv2d>("rushlight::depthwise_conv2d.out"),
    fused_op<separable_conv2d>("rushlight::separable_conv2d.out", kPanelDTypes),
    fused_op<max_pool2d>("rushlight::max_pool2d.out"),
    fused_op<spatial_mean>("rushlight::spatial_mean.out"),
    fused_op<channel_affine>("rushlight::channel_affine.out"),
};

}  // namespace

extern constexpr Span<const Operator> kFusedImageOps = selected<kOps>();

Result<Geometry> read_convolution(const Job& job, const ConvolutionArguments& args, int64_t groups) {
  RL_TRY(check_floats(job, "the input", args.input, pixel_order()));
  return convolution_geometry(args, groups);
}

Result<Geometry> convolution_geometry(const ConvolutionArguments& args, int64_t groups) {
  RL_ASSIGN(Geometry geometry, windows_over(args.input, *args.kernel, *args.stride, *args.padding, *args.dilation));
  RL_TRY(split_into_groups(geometry, args, groups));
  return geometry;
}

}  // namespace rushlight::kernels
