// Operators on images of bytes. exir/quantize/byte_operators.py says what each computes.

#include <cmath>

#include "runtime/compute/calibrated/byte_layer.h"
#include "runtime/kernels/fused/layer.h"
#include "runtime/kernels/fused/windows.h"
#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/window.h"

namespace rushlight::kernels {
namespace {

using compute::ByteLayer;
using compute::Geometry;
using compute::kPanel;
using compute::Pixels;
using compute::Requantization;

Result<const uint8_t*> read_bytes(const Job& job, const Tensor& x) {
  RL_CHECK(x.dtype() == DType::UInt8 && x.rank() == 4, "the input must be uint8 with 4 dimensions, got {}", x);
  RL_TRY(job.check_layout("the input", x, channels_last(4)));
  return x.data<const uint8_t>();
}

Result<Pixels> read_pixels(const Job& job, const char* name, const Tensor& x) {
  RL_CHECK((x.dtype() == DType::UInt8 || x.dtype() == DType::Float32) && x.rank() == 4,
           "{} must be uint8 or float32 with 4 dimensions, got {}", name, x);
  RL_TRY(job.check_layout(name, x, channels_last(4)));
  return x.dtype() == DType::UInt8 ? Pixels{x.data<const uint8_t>()} : Pixels{nullptr, x.data<const float>()};
}

template <class T>
Result<const T*> read_array(const char* name, const Tensor& x, DType dtype, const Dims& sizes) {
  RL_TRY(check_array(name, x, dtype, sizes));
  return x.data<const T>();
}

// Null for None, and otherwise that many numbers for each image.
Result<const float*> read_for_each_image(const Job& job, const char* name, const Tensor* x, int64_t images,
                                         int64_t count) {
  if (x == nullptr) return static_cast<const float*>(nullptr);
  RL_TRY(check_floats(job, name, *x, row_major(4)));
  const Dims sizes{images, count, 1, 1};
  RL_CHECK(job.is_loading() || x->sizes() == sizes, "expected {} of sizes {}, got {}", name, sizes, *x);
  return x->data<const float>();
}

struct RequantizationArguments : NamedArguments {
  const Tensor& scales = read.tensor();
  const Tensor& bias = read.tensor();
  const Tensor* residual = read.optional_tensor();
  const Tensor* residual_scales = read.optional_tensor();
  ActivationArguments activation{read};
  const Tensor* multipliers = read.optional_tensor();
  const Tensor* offsets = read.optional_tensor();
  bool rounds = read.boolean();
  const Tensor* taint = read.optional_tensor();
};

// Sizes the output, and has compute(requantization, threads) fill it.
Status requantized(Job& job, const RequantizationArguments& args, const Dims& sizes, Scratch scratch,
                   FunctionRef<void(const Requantization&, const Workspace&)> compute) {
  Requantization how;
  const int64_t channels = how.channels = sizes[1];
  RL_TRY(check_range("the number of channels", {channels}, 1));
  RL_CHECK((args.residual == nullptr) == (args.residual_scales == nullptr) &&
               (args.multipliers == nullptr) == (args.offsets == nullptr),
           "a residual and its scales go together, as do multipliers and offsets");
  RL_CHECK(!args.rounds || args.taint == nullptr, "only a result of floats can show a taint");
  RL_ASSIGN(how.scales, optional_vector(job, "the scales", &args.scales, channels));
  RL_ASSIGN(how.bias, optional_vector(job, "the bias", &args.bias, channels));
  RL_ASSIGN(how.residual_scales, optional_vector(job, "the residual's scales", args.residual_scales, channels));
  RL_ASSIGN(how.activation, read_activation(args.activation));
  RL_ASSIGN(how.multipliers, optional_vector(job, "the multipliers", args.multipliers, channels));
  RL_ASSIGN(how.offsets, optional_vector(job, "the offsets", args.offsets, channels));

  Tensor& out = job.out();
  RL_TRY(job.shape(out, args.rounds ? DType::UInt8 : DType::Float32, sizes));
  RL_TRY(job.check_layout("the output", out, channels_last(4)));
  how.out = {args.rounds ? out.data<uint8_t>() : nullptr, args.rounds ? nullptr : out.data<float>()};
  if (const Tensor* residual = args.residual) {
    RL_ASSIGN(how.residual, read_pixels(job, "the residual", *residual));
    RL_CHECK(job.is_loading() || residual->sizes() == sizes, "expected a residual of sizes {}, got {}", sizes,
             *residual);
  }
  RL_ASSIGN(const float* taint, read_for_each_image(job, "a taint", args.taint, sizes[0], 1));
  return job.with_threads(scratch, [&](const Workspace& threads) {
    compute(how, threads);
    const int64_t size = channels * sizes[2] * sizes[3];
    for (int64_t image = 0; taint != nullptr && image < sizes[0]; ++image) {
      if (std::isnan(taint[image])) std::fill_n(how.out.floats + image * size, size, NAN);
    }
  });
}

struct ByteConv2d : NamedArguments {
  ConvolutionArguments convolution{read};
  const Tensor& zero_points = read.tensor();
  const Tensor& weight_sums = read.tensor();
  int64_t largest_norm = read.integer();
  RequantizationArguments requantization{read};
};

// All of a layer but its panels and its requantization.
Result<ByteLayer> read_layer(const Job& job, const ByteConv2d& args, int64_t groups) {
  const ConvolutionArguments& convolution = args.convolution;
  const Tensor& input = convolution.input;
  const int64_t features = convolution.features;
  ByteLayer layer;
  RL_ASSIGN(layer.in, read_bytes(job, input));
  RL_TRY(check_range("the number of features", {features}, 1));
  RL_ASSIGN(layer.geometry, convolution_geometry(convolution, groups));
  RL_TRY(checked_numel(feature_sizes(layer.geometry, 4)));
  RL_ASSIGN(layer.zero_points, read_array<uint8_t>("the zero points", args.zero_points, DType::UInt8, {input.size(1)}));
  RL_ASSIGN(layer.weight_sums, read_array<int32_t>("the weights' sums", args.weight_sums, DType::Int32, {features}));
  layer.largest_norm = args.largest_norm;
  return layer;
}

Result<const int8_t*> read_panels(const ByteConv2d& args, int64_t matrices, int64_t steps) {
  const int64_t panels = divide_up(args.convolution.features / matrices, kPanel);
  return read_array<int8_t>("the panels", args.convolution.panels, DType::Int8, {matrices, panels, steps, kPanel, 4});
}

Status run_layer(Job& job, const ByteConv2d& args, ByteLayer& layer, Scratch scratch,
                 void (*convolve)(const ByteLayer&, const Workspace&)) {
  return requantized(job, args.requantization, feature_sizes(layer.geometry, 4), scratch,
                     [&](const Requantization& how, const Workspace& threads) {
                       layer.requantization = how;
                       convolve(layer, threads);
                     });
}

Status byte_conv2d(Job& job, const ByteConv2d& args) {
  RL_TRY(check_rank(args.convolution.panels, 5, 5));
  RL_ASSIGN(ByteLayer layer, read_layer(job, args, args.convolution.panels.size(0)));
  RL_ASSIGN(layer.panels, read_panels(args, layer.geometry.groups, compute::convolution_steps(layer.geometry)));
  return run_layer(job, args, layer, compute::byte_convolution_scratch(layer.geometry), compute::convolve);
}

Status byte_depthwise_conv2d(Job& job, const ByteConv2d& args) {
  RL_ASSIGN(ByteLayer layer, read_layer(job, args, args.convolution.features));
  RL_CHECK(layer.geometry.in_channels == 1, "expected {} channels, got {}", layer.geometry.groups,
           args.convolution.input);
  RL_ASSIGN(layer.panels, read_panels(args, 1, compute::depthwise_steps(layer.geometry)));
  return run_layer(job, args, layer, compute::byte_depthwise_scratch(layer.geometry), compute::convolve_depthwise);
}

struct Requantize : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor* gates = read.optional_tensor();
  RequantizationArguments requantization{read};
};

Status requantize(Job& job, const Requantize& args) {
  RL_ASSIGN(const Pixels in, read_pixels(job, "the input", args.input));
  const Dims sizes = args.input.sizes();
  RL_ASSIGN(const float* gates, read_for_each_image(job, "gates", args.gates, sizes[0], sizes[1]));
  return requantized(job, args.requantization, sizes, {}, [&](const Requantization& how, const Workspace& threads) {
    compute::requantize_images(how, in, gates, sizes[0], sizes[2] * sizes[3], threads);
  });
}

struct ByteSpatialMean : NamedArguments {
  const Tensor& input = read.tensor();
  RequantizationArguments requantization{read};
};

Status byte_spatial_mean(Job& job, const ByteSpatialMean& args) {
  RL_ASSIGN(const uint8_t* in, read_bytes(job, args.input));
  RL_TRY(check_images(args.input, 2));
  const Dims sizes = args.input.sizes();
  return requantized(job, args.requantization, {sizes[0], sizes[1], 1, 1}, {},
                     [&](const Requantization& how, const Workspace& threads) {
                       compute::average_pixels(sizes[0], sizes[2] * sizes[3], in, how, threads);
                     });
}

Status byte_max_pool2d(Job& job, const MaxPoolArguments& args) {
  RL_ASSIGN(const uint8_t* in, read_bytes(job, args.input));
  RL_ASSIGN(const Pooling pooling, max_windows(args, 2));
  const Geometry geometry = as_geometry(args.input, pooling);
  RL_TRY(job.shape(job.out(), DType::UInt8, pooling.out_sizes));
  RL_TRY(job.check_layout("the output", job.out(), channels_last(4)));
  return job.with_threads(
      {}, [&](const Workspace& threads) { compute::max_pool(geometry, in, job.out().data<uint8_t>(), threads); });
}

struct Taint : NamedArguments {
  const Tensor& input = read.tensor();
};

Status taint(Job& job, const Taint& args) {
  const Tensor input = args.input;
  RL_TRY(check_floats(job, "the input", input, channels_last(4)));
  RL_TRY(size_float_output(job, {input.size(0), 1, 1, 1}, channels_last(4)));
  const int64_t size = input.size(1) * input.size(2) * input.size(3);
  job.parallel_for(input.size(0), size, [&](int64_t begin, int64_t end, Worker&) {
    for (int64_t image = begin; image < end; ++image)
      job.out().data<float>()[image] = compute::are_finite(input.data<float>() + image * size, size) ? 0 : NAN;
  });
  return {};
}

constexpr DTypeSet kDTypes = {DType::Float32, DType::UInt8, DType::Int8, DType::Int32};

constexpr Operator kOps[] = {
    fused_op<byte_conv2d>("rushlight::byte_conv2d.out", kDTypes),
    fused_op<byte_depthwise_conv2d>("rushlight::byte_depthwise_conv2d.out", kDTypes),
    fused_op<byte_max_pool2d>("rushlight::byte_max_pool2d.out", {DType::UInt8}),
    fused_op<byte_spatial_mean>("rushlight::byte_spatial_mean.out", {DType::Float32, DType::UInt8}),
    fused_op<requantize>("rushlight::requantize.out", {DType::Float32, DType::UInt8}),
    fused_op<taint>("rushlight::taint.out"),
};

}  // namespace

extern constexpr Span<const Operator> kCalibratedOps = selected<kOps>();

}  // namespace rushlight::kernels
