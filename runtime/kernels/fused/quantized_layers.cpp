// Layers whose weights are integers. exir/quantize/operators.py says what each computes.

#include "runtime/compute/conv/convolution.h"
#include "runtime/compute/quant/integer_gemm.h"
#include "runtime/kernels/fused/fused.h"
#include "runtime/kernels/fused/tables.h"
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

Status check_array(const char* name, const Tensor& x, DType dtype, const Dims& sizes) {
  RL_CHECK(x.dtype() == dtype && x.sizes() == sizes, "expected {} as {} of sizes {}, got {}", name, dtype, sizes, x);
  RL_CHECK(x.is_dense_in(row_major(x.rank())), "{} must be contiguous, but have strides {}", name, x.strides());
  return {};
}

// From the panels, and the three arguments that start at `first`: scales, bits and group.
Result<QuantizedWeights> read_weights(const TunedJob& job, const Tensor& panels, size_t first, const Matrices& sizes) {
  const Tensor& scales = job.tensor(first);
  const int64_t bits = job.integer(first + 1);
  const int64_t group = job.integer(first + 2);
  RL_TRY(check_range("the sizes of the weight", {sizes.depth, sizes.columns}, 1));
  RL_CHECK(bits == 16 || bits == 8 || bits == 4, "weights have 16, 8 or 4 bits, got {}", bits);
  RL_CHECK(group > 0 && group % compute::kGroupUnit == 0 && group <= compute::longest_group(bits),
           "a group must be a multiple of {} up to {}, got {}", compute::kGroupUnit, compute::longest_group(bits),
           group);
  const QuantizedWeights weights{static_cast<int>(bits), sizes.depth, group, panels.data<const std::byte>(),
                                 scales.data<const std::byte>()};
  RL_TRY(check_array("the panels", panels, bits == 16 ? DType::Int16 : DType::UInt8,
                     {sizes.count, sizes.panels(), weights.steps(), kPanel, bits == 16 ? 2 : 4}));
  RL_TRY(check_array("the scales", scales, bits == 4 ? DType::BFloat16 : DType::Float32,
                     {sizes.count, sizes.panels(), weights.scale_rows(), kPanel}));
  return weights;
}

struct Layer : QuantizedLayer {
  bool computes_in_float = false;
};

// From argument 1, and the six before the epilogue: scales, bits, group, arithmetic, multipliers and zero point.
Result<Layer> read_layer(const TunedJob& job, const Matrices& sizes) {
  const size_t first = job.size() - 12;
  Layer layer;
  RL_ASSIGN(layer.weights, read_weights(job, job.tensor(1), first, sizes));
  const std::string_view arithmetic = job.string(first + 3);
  RL_REQUIRE(arithmetic == "float" || arithmetic == "dynamic" || arithmetic == "static", NotSupported,
             "there is no arithmetic called '{}'", arithmetic);
  layer.computes_in_float = arithmetic == "float";
  if (arithmetic != "static") return layer;
  RL_CHECK(layer.weights.bits <= 8 && job.has(first + 4), "static arithmetic needs at most 8 bits, and multipliers");
  RL_TRY(check_range("the zero point", {job.integer(first + 5)}, -128, 127));
  RL_ASSIGN(layer.calibration.multipliers,
            optional_vector(job, "the multipliers", first + 4, sizes.count * sizes.depth));
  layer.calibration.zero_point = static_cast<int>(job.integer(first + 5));
  return layer;
}

// Floats of `sizes`, made once at load by dequantize(panel, its weights, the floats) for each panel.
Result<const float*> dequantized(TunedJob& job, const QuantizedWeights& weights, const Dims& sizes,
                                 FunctionRef<void(int64_t, const QuantizedWeights&, float*)> dequantize) {
  RL_CHECK(!job.is_loading() || weights.panels == nullptr || weights.scales != nullptr,
           "the scales must be a constant");
  const int64_t panels = job.tensor(1).size(0) * job.tensor(1).size(1);
  RL_ASSIGN(const Tensor floats, job.derived(job.tensor(1), sizes, [&](const Job&, const Tensor& out) {
    for (int64_t panel = 0; panel < panels; ++panel) dequantize(panel, weights.from_panel(panel), out.data<float>());
  }));
  return floats.data<const float>();
}

Result<const float*> float_panels(TunedJob& job, const QuantizedWeights& weights, const Matrices& sizes) {
  return dequantized(job, weights, {sizes.count, sizes.panels(), sizes.depth, kPanel},
                     [&](int64_t panel, const QuantizedWeights& integers, float* out) {
                       compute::dequantize_panel(integers, kPanel, out + panel * sizes.depth * kPanel, kPanel);
                     });
}

Status quantized_linear(TunedJob& job) {
  RL_ASSIGN(compute::Gemm product, read_linear(job));
  const Matrices sizes{1, product.depth, product.columns};
  RL_ASSIGN(const Layer layer, read_layer(job, sizes));
  if (layer.computes_in_float) {
    RL_ASSIGN(product.right_panels, float_panels(job, layer.weights, sizes));
  }
  RL_ASSIGN(const Workspace* threads, job.threads(compute::gemm_scratch(layer, product.rows)));
  if (job.is_shape_inference()) return {};
  layer.computes_in_float ? compute::multiply(product, *threads) : compute::multiply(product, layer, *threads);
  return {};
}

Status quantized_conv2d(TunedJob& job) {
  RL_TRY(check_rank(job.tensor(1), 5, 5));
  RL_ASSIGN(const Geometry geometry, read_convolution(job, job.tensor(1).size(0)));
  const Matrices sizes{geometry.groups, geometry.patch_size(), geometry.out_channels};
  RL_ASSIGN(const Layer layer, read_layer(job, sizes));
  RL_ASSIGN(const compute::Epilogue epilogue, read_epilogue(job, feature_sizes(geometry, 4), channels_last(4)));
  const float* in = job.tensor(0).data<float>();
  if (layer.computes_in_float) {
    RL_ASSIGN(const float* panels, float_panels(job, layer.weights, sizes));
    RL_ASSIGN(const Workspace* threads, job.threads(compute::convolution_scratch(geometry)));
    if (!job.is_shape_inference()) compute::convolve(geometry, in, panels, epilogue, job.out().data<float>(), *threads);
  } else {
    RL_ASSIGN(const Workspace* threads, job.threads(compute::convolution_scratch(geometry, layer)));
    if (!job.is_shape_inference()) compute::convolve(geometry, in, layer, epilogue, job.out().data<float>(), *threads);
  }
  return {};
}

Status quantized_depthwise_conv2d(TunedJob& job) {
  const int64_t channels = job.integer(2);
  RL_ASSIGN(const Geometry geometry, read_convolution(job, channels));
  RL_CHECK(geometry.in_channels == 1, "expected {} channels, got {}", channels, job.tensor(0));
  RL_ASSIGN(const Layer layer, read_layer(job, {1, geometry.taps(), channels}));
  RL_REQUIRE(layer.computes_in_float, NotSupported, "a depthwise convolution has only float arithmetic");
  RL_ASSIGN(const compute::Epilogue epilogue, read_epilogue(job, feature_sizes(geometry, 4), channels_last(4)));
  const auto dequantize = [&](int64_t panel, const QuantizedWeights& integers, float* out) {
    compute::dequantize_panel(integers, std::min(kPanel, channels - panel * kPanel), out + panel * kPanel, channels);
  };
  RL_ASSIGN(const float* weights, dequantized(job, layer.weights, {geometry.taps(), channels}, dequantize));
  RL_ASSIGN(const Workspace* threads, job.threads());
  if (job.is_shape_inference()) return {};
  compute::convolve_depthwise(geometry, job.tensor(0).data<float>(), weights, epilogue, job.out().data<float>(),
                              *threads);
  return {};
}

Status quantized_embedding(TunedJob& job) {
  const int64_t rows = job.integer(1);
  const int64_t width = job.integer(2);
  RL_ASSIGN(const QuantizedWeights weights, read_weights(job, job.tensor(0), 3, {1, width, rows}));
  return look_up_rows(job, rows, width,
                      [&](int64_t row, float* out) { compute::dequantize_column(weights, row, out); });
}

constexpr DTypeSet kDTypes = {DType::Float32, DType::Int16, DType::UInt8, DType::BFloat16};

constexpr Operator kOps[] = {
    tuned_op<quantized_linear>("rushlight::quantized_linear.out", "TTnTnnsT?nT?T?snnO", kDTypes),
    tuned_op<quantized_conv2d>("rushlight::quantized_conv2d.out", "TTnDDDDTnnsT?nT?T?snnO", kDTypes),
    tuned_op<quantized_depthwise_conv2d>("rushlight::quantized_depthwise_conv2d.out", "TTnDDDDTnnsT?nT?T?snnO",
                                         kDTypes),
    tuned_op<quantized_embedding>("rushlight::quantized_embedding.out", "TnnTnnTO", kDTypes),
};

}  // namespace

constexpr Span<const Operator> kQuantizedLayerOps = selected<kOps>();

}  // namespace rushlight::kernels
