#include "runtime/kernels/fused/convolver.h"
#include "runtime/kernels/fused/windows.h"
#include "runtime/kernels/loops/arguments.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

using compute::Geometry;

struct Options : NamedArguments {
  Ints stride = read.ints();
  Ints padding = read.ints();
  Ints dilation = read.ints();
  bool transposed = read.boolean();
  Ints output_padding = read.ints();
  int64_t groups = read.integer();
};

// A transposed convolution has the geometry of the plain one that leads from its output to its input.
Result<Geometry> geometry_of(const Tensor& input, const Tensor& weight, const Options& options) {
  RL_TRY(check_rank(weight, 3, 5));
  RL_TRY(check_rank(input, weight.rank(), weight.rank()));
  RL_TRY(check_same_dtype(input, weight));
  RL_TRY(check_range("each size of the weight", weight.sizes(), 1));
  const int64_t groups = options.groups;
  RL_CHECK(groups > 0 && weight.size(0) % groups == 0, "a weight of {} cannot be split into {} groups", weight, groups);
  const int64_t channels = options.transposed ? weight.size(0) : weight.size(1) * groups;
  RL_CHECK(input.size(1) == channels, "a weight of {} in {} groups takes {} channels, got {}", weight, groups, channels,
           input);

  const Dims padding = *options.padding;
  const WindowArguments windows{slice(weight.sizes(), 2, weight.rank()), *options.stride, padding, padding,
                                *options.dilation};
  RL_ASSIGN(Geometry geometry, options.transposed ? slide_onto(input.sizes(), windows, *options.output_padding)
                                                  : slide_over(input.sizes(), windows));
  geometry.groups = groups;
  geometry.in_channels = weight.size(1);
  geometry.out_channels = weight.size(0) / groups;
  return geometry;
}

Dims output_sizes(const Geometry& geometry, int rank, bool transposed) {
  return transposed ? image_sizes(geometry, rank) : feature_sizes(geometry, rank);
}

struct Convolution : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor& weight = read.tensor();
  const Tensor* bias = read.optional_tensor();
  Options options{read};
};

Status convolution(Job& job, const Convolution& args) {
  const Tensor& weight = args.weight;
  RL_TRY(check_dtype(weight, kRealNumbers));
  RL_ASSIGN(const Geometry geometry, geometry_of(args.input, weight, args.options));
  const Dims sizes = output_sizes(geometry, weight.rank(), args.options.transposed);
  if (args.bias != nullptr) {
    RL_TRY(check_same_dtype(*args.bias, weight));
    RL_CHECK(args.bias->sizes() == Dims{sizes[1]}, "expected a bias for {} channels, got {}", sizes[1], *args.bias);
  }
  RL_TRY(job.shape(job.out(), weight.dtype(), sizes));

  const Convolver convolver(job, geometry, weight);
  RL_ASSIGN(const Tensor x, convolver.operand(args.input));
  return args.options.transposed ? convolver.to_images(x, args.bias, job.out())
                                 : convolver.to_features(x, args.bias, job.out());
}

struct ConvolutionBackward : NamedArguments {
  const Tensor& gradient = read.tensor();
  const Tensor& input = read.tensor();
  const Tensor& weight = read.tensor();
  const Value& bias_sizes = read.value("D?");
  Options options{read};
  const Value& output_mask = read.value("B");
  const Value* outputs[3] = {&read.value("O?"), &read.value("O?"), &read.value("O?")};
};

Status convolution_backward(Job& job, const ConvolutionBackward& args) {
  const Tensor& weight = args.weight;
  const bool transposed = args.options.transposed;
  RL_TRY(check_dtype(weight, kFloats));
  RL_TRY(check_same_dtype(args.gradient, weight));
  RL_ASSIGN(const Geometry geometry, geometry_of(args.input, weight, args.options));
  const Dims sizes = output_sizes(geometry, weight.rank(), transposed);
  RL_CHECK(args.gradient.sizes() == sizes, "expected a gradient of sizes {}, got {}", sizes, args.gradient);

  const Span<const uint8_t> mask = args.output_mask.bools();
  RL_CHECK(mask.size() == 3, "output_mask needs 3 items, got {}", mask.size());
  const Dims gradient_sizes[] = {args.input.sizes(), weight.sizes(), {sizes[1]}};
  Tensor* gradients[3] = {};
  for (size_t i = 0; i < 3; ++i) {
    if (mask[i] == 0) continue;
    RL_CHECK(args.outputs[i]->is_tensor(), "output_mask asks for gradient {}, which has no output", i);
    gradients[i] = &args.outputs[i]->tensor();
    RL_TRY(job.shape(*gradients[i], weight.dtype(), gradient_sizes[i]));
  }

  const Convolver convolver(job, geometry, weight);
  RL_ASSIGN(const Tensor upstream, convolver.operand(args.gradient));
  if (gradients[0] != nullptr) {
    RL_TRY(transposed ? convolver.to_features(upstream, nullptr, *gradients[0])
                      : convolver.to_images(upstream, nullptr, *gradients[0]));
  }
  if (gradients[1] != nullptr) {
    RL_ASSIGN(const Tensor input, convolver.operand(args.input));
    RL_TRY(convolver.to_weight(transposed ? upstream : input, transposed ? input : upstream, *gradients[1]));
  }
  return gradients[2] != nullptr ? convolver.to_bias(upstream, *gradients[2]) : Status();
}

constexpr Operator kOps[] = {
    fused_op<convolution>("aten::convolution.out", kRealNumbers),
    fused_op<convolution_backward>("aten::convolution_backward.out", kFloats),
};

}  // namespace

extern constexpr Span<const Operator> kConvolutionOps = selected<kOps>();

}  // namespace rushlight::kernels
