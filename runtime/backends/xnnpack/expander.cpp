#include "runtime/backends/xnnpack/expander.h"

namespace rushlight::xnnpack {
namespace {

struct Twin {
  NodeKind kind;
  const char* name;
};

// Nodes whose inputs are all that an operator takes.
constexpr Twin kTwins[] = {
    {NodeKind::Abs, "aten::abs.out"},
    {NodeKind::Ceiling, "aten::ceil.out"},
    {NodeKind::Cos, "aten::cos.out"},
    {NodeKind::Div, "aten::div.out"},
    {NodeKind::Exp, "aten::exp.out"},
    {NodeKind::Floor, "aten::floor.out"},
    {NodeKind::Hardswish, "aten::hardswish.out"},
    {NodeKind::Log, "aten::log.out"},
    {NodeKind::Maximum, "aten::maximum.out"},
    {NodeKind::Minimum, "aten::minimum.out"},
    {NodeKind::Multiply, "aten::mul.out"},
    {NodeKind::Negate, "aten::neg.out"},
    {NodeKind::ReciprocalSquareRoot, "aten::rsqrt.out"},
    {NodeKind::Sigmoid, "aten::sigmoid.out"},
    {NodeKind::Sin, "aten::sin.out"},
    {NodeKind::SquareRoot, "aten::sqrt.out"},
    {NodeKind::Tanh, "aten::tanh.out"},
};

}  // namespace

Result<Expander> Expander::make(const Graph& graph, ScheduleBuilder& builder, const Program& program,
                                bool reads_weights) {
  RL_ASSIGN(const Span<Forms> forms, builder.allocator().make_array<Forms>(graph.operands.size()));
  return Expander(graph, builder, program, reads_weights, forms);
}

Status Expander::define_input(const Operand& operand, Slot* stored) {
  RL_ASSIGN(forms_of(operand).real, operand.is_float() ? builder_.contiguous(stored) : dequantize(operand, stored));
  return {};
}

Result<Slot*> Expander::stored_output(const Operand& operand) {
  return operand.is_float() ? contiguous(&operand) : quantize(operand, real(&operand));
}

Status Expander::expand(const Node& node) {
  RL_ASSIGN(Slot * result, node.has_epilogue() ? expand_kind(node) : clamp(node, expand_kind(node)));
  RL_REQUIRE(result->tensor.rank() <= kMaxAxes, InvalidProgram, "its result, {}, has too many axes", result->tensor);
  return define_output(node, result);
}

Result<Slot*> Expander::real(const Operand* operand) {
  if (operand == nullptr) return static_cast<Slot*>(nullptr);
  Forms& forms = forms_of(*operand);
  if (forms.real == nullptr) {
    RL_ASSIGN(forms.real, operand->constant ? constant(*operand) : dequantize_rows(forms));
  }
  return forms.real;
}

Result<Slot*> Expander::contiguous(const Operand* operand) {
  if (operand == nullptr) return static_cast<Slot*>(nullptr);
  Forms& forms = forms_of(*operand);
  if (forms.contiguous == nullptr) {
    RL_ASSIGN(forms.contiguous, builder_.contiguous(real(operand)));
  }
  return forms.contiguous;
}

Status Expander::append_sizes(Slots& sizes, Slot* tensor, int begin, int end) {
  for (int axis = begin; axis < end; ++axis) {
    RL_ASSIGN(Slot * size, builder_.size_of(tensor, axis));
    sizes.push_back(size);
  }
  return {};
}

Result<Slot*> Expander::expand_kind(const Node& node) {
  const auto input = [&](int index) { return real(node.inputs[index]); };
  const auto alpha = [&] { return node.table<fb::xnnpack::ScaledUnary>().alpha(); };
  for (const auto& [kind, name] : kTwins) {
    if (kind != node.kind) continue;
    return node.inputs[1] == nullptr ? builder_.compute(name, {input(0)})
                                     : builder_.compute(name, {input(0), input(1)});
  }
  switch (node.kind) {
    case NodeKind::Clamp:
    case NodeKind::Convert:
    case NodeKind::Copy:
      return input(0);
    case NodeKind::Add:
      return builder_.compute("aten::add.out", {input(0), input(1), 1});
    case NodeKind::Subtract:
      return builder_.compute("aten::sub.out", {input(0), input(1), 1});
    case NodeKind::Square:
      return builder_.compute("aten::mul.out", {input(0), input(0)});
    case NodeKind::Gelu:
      return builder_.compute("aten::gelu.out", {input(0), "none"});
    case NodeKind::LeakyReLU:
      return builder_.compute("aten::leaky_relu.out", {input(0), alpha()});
    case NodeKind::ELU:
      return builder_.compute("aten::elu.out", {input(0), alpha(), 1, 1});
    case NodeKind::PReLU:
      return prelu(node);
    case NodeKind::Softmax:
      return builder_.compute("aten::_softmax.out", {input(0), -1, false});
    case NodeKind::GlobalAvgPooling2d:
      return builder_.compute("aten::mean.out", {input(0), Dims{-3, -2}, (node.flags & kKeepDims) != 0, nullptr});
    case NodeKind::FullyConnected:
      return fully_connected(node);
    case NodeKind::BatchMatrixMultiply:
      return batch_multiply(node);
    case NodeKind::Conv2d:
    case NodeKind::DepthwiseConv2d:
      return node.joined_before == nullptr ? convolution(node) : separable_convolution(node);
    case NodeKind::ConvTranspose2d:
      return transposed_convolution(node);
    case NodeKind::MaxPooling2d:
      return max_pooling(node);
    case NodeKind::AvgPooling2d:
      return average_pooling(node);
    case NodeKind::StaticResizeBilinear2D:
      return resize(node);
    case NodeKind::StaticTranspose:
      return transpose(node);
    case NodeKind::StaticReshape:
      return reshape(node);
    case NodeKind::StaticSlice:
      return slice(node);
    case NodeKind::StaticConstantPad:
      return pad(node);
    case NodeKind::Concatenate2:
    case NodeKind::Concatenate3:
    case NodeKind::Concatenate4:
    case NodeKind::Concatenate5:
      return concatenate(node);
    default:
      return fail(Error::Internal, "it has no kernels");
  }
}

Result<Slot*> Expander::clamp(const Node& node, const Result<Slot*>& result) {
  if (node.activation.is_none()) return result;
  return builder_.compute("aten::clamp.out", {result, node.activation.alpha, node.activation.beta});
}

Result<Slot*> Expander::prelu(const Node& node) {
  RL_ASSIGN(Slot * x, real(node.inputs[0]));
  RL_ASSIGN(Slot * is_positive, builder_.compute("aten::gt.Scalar_out", {x, 0}, builder_.result(DType::Bool)));
  return builder_.compute("aten::where.self_out",
                          {is_positive, x, builder_.compute("aten::mul.out", {x, real(node.inputs[1])})});
}

}  // namespace rushlight::xnnpack
