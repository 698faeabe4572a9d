// Layers whose inputs and weights are both integers, for the integer kernels. Other quantized layers use float32 ones.

#include <algorithm>
#include <cstring>

#include "runtime/backends/xnnpack/expander.h"
#include "runtime/compute/quant/quantized_weights.h"
#include "runtime/kernels/loops/half.h"

namespace rushlight::xnnpack {
namespace {

using compute::kPanel;
using compute::QuantizedWeights;
using compute::WeightFormat;

constexpr const WeightFormat& kNarrow = *compute::weight_format(4);
constexpr const WeightFormat& kBytes = *compute::weight_format(8);

// Whether each of the filter's scales covers a feature, or for QBINT4 a group of a feature's weights that kernels take.
bool has_scales_of_features(const Operand& filter, const Block& matrix, int64_t groups) {
  const Scales& scales = filter.scales;
  if (filter.datatype == Datatype::QINT8) return scales.zero_point == 0;
  if (filter.datatype == Datatype::QBINT4) {
    return scales.table_is_bfloat16 && matrix.row_stride == 1 && scales.run % compute::kGroupUnit == 0 &&
           scales.run <= kNarrow.longest_group;
  }
  return (filter.datatype == Datatype::QCINT8 || filter.datatype == Datatype::QCINT4) &&
         scales.run == matrix.column_stride && scales.count == groups * matrix.columns;
}

// Writes one feature's weights, which start at element `first`, to its place in a panel. Returns their real sum.
template <int Bits>
double pack_feature(const Operand& filter, int64_t first, int64_t stride, const QuantizedWeights& layout,
                    uint32_t* words, std::byte* scales) {
  constexpr WeightFormat kFormat = *compute::weight_format(Bits);
  double sum = 0;
  for (int64_t group = 0; group < layout.groups(); ++group) {
    const int64_t begin = group * layout.group;
    int64_t group_sum = 0;
    for (int64_t k = begin; k < std::min(begin + layout.group, layout.depth); ++k) {
      const auto weight = static_cast<int>(filter.constant->stored(first + k * stride));
      group_sum += weight;
      // The place holds a weight of zero.
      words[k / kFormat.per_word() * kPanel] += static_cast<uint32_t>(weight) << kFormat.shift(k % kFormat.per_word());
    }
    const float scale = filter.scales.at(first + begin * stride);
    if (kFormat.scale == DType::Float32) {
      *reinterpret_cast<float*>(scales) = scale;
    } else {
      *reinterpret_cast<kernels::BFloat16*>(scales + group * layout.scale_row_bytes()) = kernels::BFloat16(scale);
    }
    sum += static_cast<double>(group_sum) * scale;
  }
  return sum;
}

}  // namespace

bool Expander::suits_integers(const Node& node, const Block& matrix, int64_t groups) const {
  const Operand& input = *node.inputs[0];
  const Operand& filter = *node.inputs[1];
  const Operand* bias = node.inputs[2];
  const bool is_static = input.datatype == Datatype::QINT8 && filter.datatype != Datatype::QBINT4 &&
                         (bias == nullptr || (bias->constant && bias->sizes == Dims{groups * matrix.columns}));
  const bool is_dynamic = node.kind == NodeKind::FullyConnected && forms_of(input).row_scales != nullptr;
  if (!(is_static || is_dynamic) || !has_scales_of_features(filter, matrix, groups)) return false;
  // The kernels take no weight of -128.
  const Bytes bytes = filter.constant->bytes();
  const bool has_bytes = filter.datatype == Datatype::QINT8 || filter.datatype == Datatype::QCINT8;
  return !has_bytes || !reads_weights_ || std::memchr(bytes.data(), 0x80, bytes.size()) == nullptr;
}

Result<Expander::IntegerFilter> Expander::integer_filter(const Operand& filter, const Block& matrix, int64_t groups) {
  const Dims recipe{groups, matrix.rows, matrix.row_stride, matrix.columns};
  Forms& forms = forms_of(filter);
  if (forms.recipe == recipe) return forms.integers;
  const bool is_narrow = filter.datatype == Datatype::QBINT4;
  const WeightFormat& format = is_narrow ? kNarrow : kBytes;
  const QuantizedWeights layout{&format, matrix.rows, is_narrow ? filter.scales.run : format.longest_group};
  const int64_t panels = divide_up(matrix.columns, kPanel);
  IntegerFilter packed{format.bits, layout.group};
  RL_ASSIGN(packed.panels, new_constant(format.stored, {groups, panels, layout.steps(), kPanel, 4}));
  RL_ASSIGN(packed.scales, new_constant(format.scale, {groups, panels, layout.scale_rows(), kPanel}));
  RL_ASSIGN(packed.sums, new_constant(DType::Float32, {groups * matrix.columns}));
  if (reads_weights_) {
    const Tensor& steps = packed.panels->tensor;
    uint32_t zeros = 0;
    for (int i = 0; i < format.per_word(); ++i) zeros |= format.encode(0, i);
    std::fill_n(steps.data<uint32_t>(), steps.nbytes() / 4, zeros);
    const auto pack = is_narrow ? pack_feature<kNarrow.bits> : pack_feature<kBytes.bits>;
    for (int64_t feature = 0; feature < groups * matrix.columns; ++feature) {
      const int64_t column = feature % matrix.columns;
      const int64_t panel = feature / matrix.columns * panels + column / kPanel;
      const int64_t lane = column % kPanel;
      packed.sums->tensor.data<float>()[feature] = static_cast<float>(
          pack(filter, feature * matrix.column_stride, matrix.row_stride, layout,
               steps.data<uint32_t>() + panel * layout.steps() * kPanel + lane,
               packed.scales->tensor.data() + panel * layout.panel_scale_bytes() + lane * format.scale_bytes()));
    }
    program_.release(filter.constant->bytes());
  }
  forms.recipe = recipe;
  return forms.integers = packed;
}

Result<Slot*> Expander::filled(int64_t size, float value) {
  RL_ASSIGN(Slot * vector, new_constant(DType::Float32, {size}));
  if (reads_weights_) std::fill_n(vector->tensor.data<float>(), size, value);
  return vector;
}

// The kernel sums the stored inputs, so the input's scale goes into the weights' and its zero point into the bias.
Result<Expander::StaticLayer> Expander::static_layer(const Node& node, const Block& matrix, int64_t groups) {
  const Scales& input = node.inputs[0]->scales;
  const int64_t features = groups * matrix.columns;
  RL_ASSIGN(const IntegerFilter filter, integer_filter(*node.inputs[1], matrix, groups));
  StaticLayer layer{filter, input.zero_point};
  RL_ASSIGN(layer.scales, new_constant(DType::Float32, filter.scales->tensor.sizes()));
  RL_ASSIGN(layer.multipliers, filled(groups * matrix.rows, 1 / input.only));
  RL_ASSIGN(layer.bias, new_constant(DType::Float32, {features}));
  if (!reads_weights_) return layer;
  const float* scales = filter.scales->tensor.data<float>();
  std::transform(scales, scales + filter.scales->tensor.numel(), layer.scales->tensor.data<float>(),
                 [&](float scale) { return scale * input.only; });
  auto* bias = layer.bias->tensor.data<float>();
  if (node.inputs[2] != nullptr) node.inputs[2]->constant->read({0, 1, 0, features, 1}, bias, 0);
  for (int64_t i = 0; i < features; ++i) {
    bias[i] -= static_cast<float>(input.zero_point) * input.only * filter.sums->tensor.data<float>()[i];
  }
  return layer;
}

// Each row has its own scale and zero point: scale * (stored * weights - zero_point * sums of the weights) + bias.
Result<Slot*> Expander::dynamic_linear(const Node& node, const Block& matrix) {
  const Forms& input = forms_of(*node.inputs[0]);
  RL_ASSIGN(const IntegerFilter filter, integer_filter(*node.inputs[1], matrix, 1));
  RL_ASSIGN(Slot * offsets, builder_.compute("aten::neg.out", {input.row_zero_points}));
  RL_ASSIGN(Slot * sums,
            builder_.compute("rushlight::quantized_linear.out",
                             {builder_.contiguous(input.stored), filter.panels, matrix.columns, filter.scales,
                              filter.bits, filter.group, "static", filled(matrix.rows, 1), 0, nullptr,
                              builder_.compute("aten::mul.out", {offsets, filter.sums}), "none", 0, 0}));
  const Result<Slot*> product = builder_.compute("aten::mul.out", {sums, input.row_scales});
  return node.inputs[2] == nullptr ? product : builder_.compute("aten::add.out", {product, bias(node), 1});
}

}  // namespace rushlight::xnnpack
