// A quantized node gives float32, which is then rounded to the values that its output's datatype has.

#include <algorithm>
#include <cmath>

#include "runtime/backends/xnnpack/expander.h"
#include "runtime/kernels/loops/map.h"
#include "runtime/kernels/loops/rounding.h"

namespace rushlight::xnnpack {
namespace {

int least_stored(const Operand& operand) { return operand.datatype == Datatype::QUINT8 ? 0 : -128; }

// To a whole number of steps within [low, high]. On a way through int8, a NaN or an infinity would become a number.
struct RoundToSteps : kernels::Elementwise {
  static constexpr DTypeSet kDTypes = {DType::Float32};
  static constexpr int kPromoted = 1;
  template <class T>
  T operator()(T x, T inverse_step, T low, T high, T step) const {
    // Adding 0 leaves no negative zero.
    const T steps = std::min(std::max(kernels::nearest_whole(x * inverse_step), low), high) + 0;
    return std::isfinite(x) ? steps * step : x;
  }
};
constexpr Operator kRoundToSteps = kernels::map_op<RoundToSteps>("rounding to 8 bits", "TnnnnO");

// Whether each result is one of the input's elements, and so needs no rounding to the input's datatype.
bool only_selects(const Node& node) {
  const NodeKind kind = node.kind;
  return node.activation.is_none() &&
         (kind == NodeKind::StaticTranspose || kind == NodeKind::StaticReshape || kind == NodeKind::StaticSlice ||
          kind == NodeKind::Copy || kind == NodeKind::MaxPooling2d);
}

bool have_same_values(const Operand& a, const Operand& b) {
  return a.datatype == b.datatype && a.scales.only == b.scales.only && a.scales.zero_point == b.scales.zero_point;
}

}  // namespace

Result<DType> stored_dtype(const Operand& operand) {
  switch (operand.datatype) {
    case Datatype::FP32:
      return DType::Float32;
    case Datatype::FP16:
      return DType::Float16;
    case Datatype::BF16:
      return DType::BFloat16;
    case Datatype::QINT8:
      return DType::Int8;
    case Datatype::QUINT8:
      return DType::UInt8;
    default:
      return fail(Error::InvalidProgram, "value {} cannot be {} where it is used", operand.id,
                  EnumNameDatatype(operand.datatype));
  }
}

Status Expander::define_output(const Node& node, Slot* result) {
  const Operand& output = *node.output;
  Forms& forms = forms_of(output);
  // A fully connected node reads these as integers, so their real values are made only if another asks.
  if (output.datatype == Datatype::QDINT8 && output.dynamic_axes == 1) return quantize_rows(result, forms);
  RL_ASSIGN(forms.real, round_to_output(node, result));
  return {};
}

Result<Slot*> Expander::round_to_output(const Node& node, Slot* result) {
  const Operand& output = *node.output;
  if (only_selects(node) && have_same_values(*node.inputs[0], output)) return result;
  if (output.datatype == Datatype::QDINT8) return round_slices(result, output.dynamic_axes);
  if (!output.is_float()) {
    RL_TRY(stored_dtype(output));
    const double step = output.scales.only;
    const int64_t low = int64_t{least_stored(output)} - output.scales.zero_point;
    return builder_.compute(kRoundToSteps, {result, 1 / step, low, low + 255, step});
  }
  // Only a cast is meant to lose bits. Elsewhere float32 is closer to the model than a 16-bit float would be.
  if (node.kind != NodeKind::Convert || output.datatype == Datatype::FP32) return result;
  RL_ASSIGN(const DType narrow, stored_dtype(output));
  return builder_.contiguous(builder_.contiguous(result, narrow));
}

Result<Slot*> Expander::quantize(const Operand& operand, const Result<Slot*>& real) {
  RL_TRY(real);
  RL_ASSIGN(const DType dtype, stored_dtype(operand));
  const int least = least_stored(operand);
  return builder_.compute("quantized_decomposed::quantize_per_tensor.out",
                          {real, operand.scales.only, operand.scales.zero_point, least, least + 255, dtype},
                          builder_.result(dtype));
}

Result<Slot*> Expander::dequantize(const Operand& operand, const Result<Slot*>& stored) {
  RL_TRY(stored);
  const int least = least_stored(operand);
  return builder_.compute(
      "quantized_decomposed::dequantize_per_tensor.out",
      {stored, operand.scales.only, operand.scales.zero_point, least, least + 255, (*stored)->tensor.dtype(), nullptr});
}

Status Expander::quantize_rows(Slot* rows, Forms& forms) {
  RL_ASSIGN(forms.row_scales, builder_.result(DType::Float64));
  RL_ASSIGN(forms.row_zero_points, builder_.result(DType::Int64));
  RL_TRY(builder_.call("quantized_decomposed::choose_qparams_per_token_asymmetric.out",
                       {rows, DType::Int8, forms.row_scales, forms.row_zero_points}));
  // Scales of float64 would make the arithmetic float64.
  RL_ASSIGN(forms.row_scales, builder_.contiguous(forms.row_scales));
  RL_ASSIGN(forms.row_zero_points, builder_.contiguous(forms.row_zero_points));
  RL_ASSIGN(forms.stored, builder_.compute("quantized_decomposed::quantize_per_token.out",
                                           {rows, forms.row_scales, forms.row_zero_points, -128, 127, DType::Int8},
                                           builder_.result(DType::Int8)));
  return {};
}

Result<Slot*> Expander::dequantize_rows(const Forms& forms) {
  return builder_.compute(
      "quantized_decomposed::dequantize_per_token.out",
      {forms.stored, forms.row_scales, forms.row_zero_points, -128, 127, DType::Int8, DType::Float32});
}

// Each slice over the last `axes` gets a scale of its own.
Result<Slot*> Expander::round_slices(Slot* real, int axes) {
  const int rank = real->tensor.rank();
  RL_REQUIRE(1 <= axes && axes <= rank, InvalidProgram, "{} cannot share scales over {} axes", real->tensor, axes);
  Slots sizes;
  RL_TRY(append_sizes(sizes, real, 0, rank - axes));
  Slots row_sizes = sizes;
  RL_ASSIGN(Slot * inferred, builder_.number(-1));
  row_sizes.push_back(inferred);
  RL_TRY(append_sizes(sizes, real, rank - axes, rank));
  RL_ASSIGN(Slot * rows, builder_.view("aten::view", {builder_.contiguous(real), row_sizes}));
  Forms forms;
  RL_TRY(quantize_rows(rows, forms));
  return builder_.view("aten::view", {dequantize_rows(forms), sizes});
}

}  // namespace rushlight::xnnpack
