#include "runtime/backends/xnnpack/graph.h"

namespace rushlight::xnnpack {
namespace {

// Whether nothing would miss the value if its only readers took over its computation. A quantized one is rounded.
bool is_private(const Operand& operand, size_t reads) {
  return operand.reads == reads && operand.role == Operand::Role::Internal && operand.is_float();
}

Operand* other_input(const Node& binary, const Operand* one) { return binary.inputs[binary.inputs[0] == one ? 1 : 0]; }

void absorb(Node& node, Node& follower, Activation activation) {
  node.activation = activation;
  node.output = follower.output;
  node.output->writer = &node;
  follower.kind = NodeKind::NONE;
}

void fuse_residual(Node& node) {
  if (!node.activation.is_none() || !is_private(*node.output, 1)) return;
  Node& sum = *node.output->last_reader;
  if (sum.kind != NodeKind::Add) return;
  Operand* addend = other_input(sum, node.output);
  if (addend->sizes != node.output->sizes || (addend->writer != nullptr && addend->writer > &node)) return;
  node.residual = addend;
  absorb(node, sum, sum.activation);
}

std::optional<Activation> as_activation(const Node& node) {
  if (node.kind == NodeKind::Clamp) return node.activation;
  if (!node.activation.is_none()) return std::nullopt;
  if (node.kind == NodeKind::Gelu) return Activation{"gelu"};
  if (node.kind == NodeKind::Hardswish) return Activation{"hardswish"};
  if (node.kind == NodeKind::Sigmoid) return Activation{"sigmoid"};
  if (node.kind == NodeKind::Tanh) return Activation{"tanh"};
  if (node.kind == NodeKind::LeakyReLU) return Activation{"leaky_relu", node.table<fb::xnnpack::ScaledUnary>().alpha()};
  return std::nullopt;
}

void fuse_activation(Node& node) {
  if (!node.activation.is_none() || !is_private(*node.output, 1)) return;
  Node& follower = *node.output->last_reader;
  if (const std::optional<Activation> activation = as_activation(follower)) absorb(node, follower, *activation);
}

// x * sigmoid(x)
void fuse_silu(Node& node) {
  if (!node.activation.is_none() || !is_private(*node.output, 2)) return;
  Node& product = *node.output->last_reader;
  if (product.kind != NodeKind::Multiply || !product.activation.is_none()) return;
  const Operand& factor = *other_input(product, node.output);
  Node* gate = factor.writer;
  if (gate == nullptr || gate->kind != NodeKind::Sigmoid || gate->inputs[0] != node.output) return;
  if (!gate->activation.is_none() || !is_private(factor, 1)) return;
  gate->kind = NodeKind::NONE;
  absorb(node, product, {"silu"});
}

}  // namespace

void fuse_epilogues(const Graph& graph) {
  for (Node& node : graph.nodes) {
    if (!node.has_epilogue()) continue;
    fuse_residual(node);
    fuse_activation(node);
    fuse_silu(node);
  }
}

}  // namespace rushlight::xnnpack
