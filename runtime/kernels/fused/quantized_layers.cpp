// Layers whose weights are integers. exir/quantize/operators.py says what each computes.

#include "runtime/compute/conv/convolution.h"
#include "runtime/compute/quant/integer_gemm.h"
#include "runtime/compute/quant/speed.h"
#include "runtime/kernels/fused/layer.h"
#include "runtime/kernels/fused/recurrence.h"
#include "runtime/kernels/fused/windows.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

using compute::Geometry;
using compute::kPanel;
using compute::QuantizedLayer;
using compute::QuantizedWeights;

// The sizes of a layer's weight: that many matrices of [depth, columns].
struct Matrices {
  int64_t count;
  int64_t depth;
  int64_t columns;

  int64_t panels() const { return divide_up(columns, kPanel); }
};

struct WeightArguments : NamedArguments {
  const Tensor& scales = read.tensor();
  int64_t bits = read.integer();
  int64_t group = read.integer();
};

Result<QuantizedWeights> read_weights(const Tensor& panels, const WeightArguments& args, const Matrices& sizes) {
  const Tensor& scales = args.scales;
  const compute::WeightFormat* format = compute::weight_format(args.bits);
  const int64_t group = args.group;
  RL_TRY(check_range("the sizes of the weight", {sizes.depth, sizes.columns}, 1));
  RL_CHECK(format != nullptr, "there is no format of weights with {} bits", args.bits);
  RL_CHECK(group > 0 && group % compute::kGroupUnit == 0 && group <= format->longest_group,
           "a group must be a multiple of {} up to {}, got {}", compute::kGroupUnit, format->longest_group, group);
  const QuantizedWeights weights{format, sizes.depth, group, panels.data<const std::byte>(),
                                 scales.data<const std::byte>()};
  RL_TRY(check_array(
      "the panels", panels, format->stored,
      {sizes.count, sizes.panels(), weights.steps(), kPanel, 4 / static_cast<int64_t>(element_size(format->stored))}));
  RL_TRY(check_array("the scales", scales, format->scale, {sizes.count, sizes.panels(), weights.scale_rows(), kPanel}));
  return weights;
}

struct Layer : QuantizedLayer {
  bool computes_in_float = false;
};

struct LayerArguments : NamedArguments {
  WeightArguments weights{read};
  std::string_view arithmetic = read.string();
  const Tensor* multipliers = read.optional_tensor();
  int64_t zero_point = read.integer();
};

Result<Layer> read_layer(const Job& job, const Tensor& panels, const LayerArguments& args, const Matrices& sizes,
                         const Geometry& geometry) {
  Layer layer;
  RL_ASSIGN(layer.weights, read_weights(panels, args.weights, sizes));
  const std::string_view arithmetic = args.arithmetic;
  constexpr std::string_view kKnown[] = {"float", "dynamic", "bounded", "adaptive", "static"};
  RL_REQUIRE(std::count(std::begin(kKnown), std::end(kKnown), arithmetic) != 0, NotSupported,
             "there is no arithmetic called '{}'", arithmetic);
  layer.weights.is_bounded =
      (arithmetic == "bounded" || arithmetic == "adaptive") && compute::needs_bounds(layer.weights, sizes.columns);
  layer.computes_in_float = arithmetic == "float";
  if (arithmetic == "adaptive") {
    // A run goes by whether the load made the floats.
    layer.computes_in_float = job.is_loading() ? panels.is_read_only() && args.weights.scales.is_read_only() &&
                                                     compute::are_floats_quicker(geometry, layer.weights)
                                               : job.state != nullptr;
  }
  if (arithmetic != "static") return layer;
  RL_CHECK(layer.weights.format->activation_bytes == 1 && args.multipliers != nullptr,
           "static arithmetic needs at most 8 bits, and multipliers");
  RL_TRY(check_range("the zero point", {args.zero_point}, -128, 127));
  RL_ASSIGN(layer.calibration.multipliers,
            optional_vector(job, "the multipliers", args.multipliers, sizes.count * sizes.depth));
  layer.calibration.zero_point = static_cast<int>(args.zero_point);
  return layer;
}

// If the load makes anything of constant panels, it reads their scales too.
Status check_constant_scales(const Job& job, const QuantizedWeights& weights) {
  RL_CHECK(!job.is_loading() || weights.panels == nullptr || weights.scales != nullptr,
           "the scales must be a constant");
  return {};
}

// Floats of `sizes`, made once at load by dequantize(panel, its weights, the floats) for each panel.
Result<const float*> dequantized(Job& job, const Tensor& source, const QuantizedWeights& weights, const Dims& sizes,
                                 FunctionRef<void(int64_t, const QuantizedWeights&, float*)> dequantize) {
  RL_TRY(check_constant_scales(job, weights));
  const int64_t panels = source.size(0) * source.size(1);
  RL_ASSIGN(const Tensor floats, job.derived(source, sizes, [&](const Job&, const Tensor& out) {
    for (int64_t panel = 0; panel < panels; ++panel) dequantize(panel, weights.from_panel(panel), out.data<float>());
  }));
  return floats.data<const float>();
}

Result<const float*> float_panels(Job& job, const Tensor& source, const QuantizedWeights& weights,
                                  const Matrices& sizes) {
  return dequantized(job, source, weights, {sizes.count, sizes.panels(), sizes.depth, kPanel},
                     [&](int64_t panel, const QuantizedWeights& integers, float* out) {
                       compute::dequantize_panel(integers, kPanel, out + panel * sizes.depth * kPanel, kPanel);
                     });
}

struct QuantizedLinear : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor& panels = read.tensor();
  int64_t features = read.integer();
  LayerArguments layer{read};
  EpilogueArguments epilogue{read};
};

Status quantized_linear(Job& job, const QuantizedLinear& args) {
  RL_ASSIGN(compute::Gemm product, read_linear(job, args.input, args.features, args.epilogue));
  const Matrices sizes{1, product.depth, product.columns};
  RL_ASSIGN(const Layer layer,
            read_layer(job, args.panels, args.layer, sizes, {product.rows, {}, {}, {}, 1, sizes.depth, sizes.columns}));
  if (layer.computes_in_float) {
    RL_ASSIGN(product.right_panels, float_panels(job, args.panels, layer.weights, sizes));
  }
  return job.with_threads(compute::gemm_scratch(layer, product.rows), [&](const Workspace& threads) {
    layer.computes_in_float ? compute::multiply(product, threads) : compute::multiply(product, layer, threads);
  });
}

// Of a layer that always rounds its input on the fly.
struct DynamicArguments : NamedArguments {
  WeightArguments weights{read};
  std::string_view arithmetic = read.string();
};

// A row meets that many `columns` once it is rounded.
Result<QuantizedWeights> read_dynamic_weights(const Tensor& panels, const DynamicArguments& args, const Matrices& sizes,
                                              int64_t columns) {
  RL_ASSIGN(QuantizedWeights weights, read_weights(panels, args.weights, sizes));
  RL_REQUIRE(args.arithmetic == "dynamic" || args.arithmetic == "bounded", NotSupported,
             "this layer has no arithmetic called '{}'", args.arithmetic);
  weights.is_bounded = args.arithmetic == "bounded" && compute::needs_bounds(weights, columns);
  return weights;
}

struct QuantizedGroupedLinear : NamedArguments {
  GroupedArguments grouped{read};
  DynamicArguments weights{read};
};

Status quantized_grouped_linear(Job& job, const QuantizedGroupedLinear& args) {
  RL_ASSIGN(const compute::Gemm product, read_grouped_linear(job, args.grouped));
  const Matrices sizes{args.grouped.ends.numel(), product.depth, product.columns};
  RL_ASSIGN(const QuantizedWeights weights,
            read_dynamic_weights(args.grouped.panels, args.weights, sizes, sizes.columns));
  const auto multiply = [&](const compute::Gemm& part, int64_t first_panel, const Workspace& thread) {
    compute::multiply(part, {weights.from_panel(first_panel), {}}, thread);
  };
  return run_grouped_linear(job, args.grouped, product, compute::gemm_scratch({weights, {}}, product.rows), multiply);
}

struct QuantizedConv2d : NamedArguments {
  ConvolutionArguments convolution{read};
  LayerArguments layer{read};
  EpilogueArguments epilogue{read};
};

Status quantized_conv2d(Job& job, const QuantizedConv2d& args) {
  const Tensor& integers = args.convolution.panels;
  RL_TRY(check_rank(integers, 5, 5));
  RL_ASSIGN(const Geometry geometry, read_convolution(job, args.convolution, integers.size(0)));
  const Matrices sizes{geometry.groups, geometry.patch_size(), geometry.out_channels};
  RL_ASSIGN(const Layer layer, read_layer(job, integers, args.layer, sizes, geometry));
  RL_ASSIGN(const compute::Epilogue epilogue,
            read_epilogue(job, args.epilogue, feature_sizes(geometry, 4), channels_last(4)));
  const float* in = args.convolution.input.data<float>();
  if (layer.computes_in_float) {
    RL_ASSIGN(const float* panels, float_panels(job, integers, layer.weights, sizes));
    return job.with_threads(compute::convolution_scratch(geometry), [&](const Workspace& threads) {
      compute::convolve(geometry, in, panels, epilogue, job.out().data<float>(), threads);
    });
  }
  return job.with_threads(compute::convolution_scratch(geometry, layer), [&](const Workspace& threads) {
    compute::convolve(geometry, in, layer, epilogue, job.out().data<float>(), threads);
  });
}

Status quantized_depthwise_conv2d(Job& job, const QuantizedConv2d& args) {
  const Tensor& input = args.convolution.input;
  const Tensor& panels = args.convolution.panels;
  const int64_t channels = args.convolution.features;
  RL_ASSIGN(const Geometry geometry, read_convolution(job, args.convolution, channels));
  RL_CHECK(geometry.in_channels == 1, "expected {} channels, got {}", channels, input);
  RL_ASSIGN(const Layer layer, read_layer(job, panels, args.layer, {1, geometry.taps(), channels}, geometry));
  RL_REQUIRE(args.layer.arithmetic == "float", NotSupported, "a depthwise convolution has only float arithmetic");
  RL_ASSIGN(const compute::Epilogue epilogue,
            read_epilogue(job, args.epilogue, feature_sizes(geometry, 4), channels_last(4)));
  const auto dequantize = [&](int64_t panel, const QuantizedWeights& integers, float* out) {
    compute::dequantize_panel(integers, std::min(kPanel, channels - panel * kPanel), out + panel * kPanel, channels);
  };
  RL_ASSIGN(const float* weights, dequantized(job, panels, layer.weights, {geometry.taps(), channels}, dequantize));
  return job.with_threads({}, [&](const Workspace& threads) {
    compute::convolve_depthwise(geometry, input.data<float>(), weights, epilogue, job.out().data<float>(), threads);
  });
}

struct QuantizedEmbedding : NamedArguments {
  const Tensor& panels = read.tensor();
  int64_t rows = read.integer();
  int64_t width = read.integer();
  WeightArguments weights{read};
  const Tensor& indices = read.tensor();
};

Status quantized_embedding(Job& job, const QuantizedEmbedding& args) {
  RL_ASSIGN(const QuantizedWeights weights, read_weights(args.panels, args.weights, {1, args.width, args.rows}));
  return look_up_rows(job, args.indices, args.rows, args.width,
                      [&](int64_t row, float* out) { compute::dequantize_column(weights, row, out); });
}

struct QuantizedRecurrence : NamedArguments {
  RecurrenceArguments recurrence{read};
  DynamicArguments weights{read};
};

Status quantized_recurrence(Job& job, const QuantizedRecurrence& args) {
  RL_ASSIGN(const compute::Recurrence layer, read_recurrence(job, args.recurrence));
  const Matrices sizes{layer.directions * layer.matrices(), layer.width, layer.units};
  RL_ASSIGN(const QuantizedWeights weights, read_dynamic_weights(args.recurrence.panels, args.weights, sizes,
                                                                 compute::gates_of(layer.cell) * layer.units));
  RL_TRY(check_constant_scales(job, weights));
  const auto multiply = [&](const compute::Gemm& product, int64_t panel, bool /*backwards*/, const Workspace& thread) {
    compute::multiply(product, {weights.from_panel(panel), {}}, thread);
  };
  const Scratch scratch = compute::gemm_scratch({weights, {}}, std::min(layer.batch, compute::Recurrence::kMostRows));
  return run_recurrence(job, args.recurrence, layer, {multiply, scratch},
                        [&](int64_t column, float* out) { compute::dequantize_column(weights, column, out); });
}

constexpr DTypeSet kDTypes = [] {
  DTypeSet dtypes = {DType::Float32};
  for (const compute::WeightFormat& format : compute::kWeightFormats)
    dtypes = dtypes | DTypeSet{format.stored, format.scale};
  return dtypes;
}();

constexpr Operator kOps[] = {
    fused_op<quantized_linear>("rushlight::quantized_linear.out", kDTypes),
    fused_op<quantized_grouped_linear>("rushlight::quantized_grouped_linear.out", kDTypes),
    fused_op<quantized_conv2d>("rushlight::quantized_conv2d.out", kDTypes),
    fused_op<quantized_depthwise_conv2d>("rushlight::quantized_depthwise_conv2d.out", kDTypes),
    fused_op<quantized_embedding>("rushlight::quantized_embedding.out", kDTypes),
    fused_op<quantized_recurrence>("rushlight::quantized_recurrence.out", kDTypes),
};

}  // namespace

extern constexpr Span<const Operator> kQuantizedLayerOps = selected<kOps>();

}  // namespace rushlight::kernels
