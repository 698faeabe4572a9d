// A quantized node computes in float32, and its result is then rounded to the values that its datatype has.

#include "runtime/backends/xnnpack/expander.h"

namespace rushlight::xnnpack {
namespace {

int least_stored(const Operand& operand) { return operand.datatype == Datatype::QUINT8 ? 0 : -128; }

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

Result<Slot*> Expander::round_to_output(const Node& node, Slot* result) {
  const Operand& output = *node.output;
  if (only_selects(node) && have_same_values(*node.inputs[0], output)) return result;
  if (output.datatype == Datatype::QDINT8) return round_dynamically(output, result);
  if (!output.is_float()) return dequantize(output, quantize(output, result));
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

Result<Slot*> Expander::round_dynamically(const Operand& operand, Slot* real) {
  const int rank = real->tensor.rank();
  RL_REQUIRE(1 <= operand.dynamic_axes && operand.dynamic_axes <= rank, InvalidProgram,
             "{} cannot share scales over {} axes", real->tensor, operand.dynamic_axes);
  Slot* rows = real;
  if (operand.dynamic_axes > 1) {
    Slots row_sizes;
    RL_TRY(append_sizes(row_sizes, real, 0, rank - operand.dynamic_axes));
    RL_ASSIGN(Slot * inferred, builder_.number(-1));
    row_sizes.push_back(inferred);
    RL_ASSIGN(rows, builder_.view("aten::view", {builder_.contiguous(real), row_sizes}));
  }
  RL_ASSIGN(Slot * scales, builder_.result(DType::Float64));
  RL_ASSIGN(Slot * zero_points, builder_.result(DType::Int64));
  RL_TRY(builder_.call("quantized_decomposed::choose_qparams_per_token_asymmetric.out",
                       {rows, DType::Int8, scales, zero_points}));
  RL_ASSIGN(Slot * stored,
            builder_.compute("quantized_decomposed::quantize_per_token.out",
                             {rows, scales, zero_points, -128, 127, DType::Int8}, builder_.result(DType::Int8)));
  RL_ASSIGN(Slot * rounded, builder_.compute("quantized_decomposed::dequantize_per_token.out",
                                             {stored, scales, zero_points, -128, 127, DType::Int8, DType::Float32}));
  if (rows == real) return rounded;
  Slots sizes;
  RL_TRY(append_sizes(sizes, real, 0, rank));
  return builder_.view("aten::view", {rounded, sizes});
}

}  // namespace rushlight::xnnpack
