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

// The same limits as in exir/backends/native/separable.py.
bool is_large(const Operand& images) {
  constexpr double kMostCached = 128 * 1024;
  constexpr int64_t kShortestLine = 24;
  const Dims& sizes = images.sizes;
  return sizes.size() == 4 && sizes[1] > 1 && sizes[2] >= kShortestLine &&
         static_cast<double>(sizes[1] * sizes[2]) * static_cast<double>(sizes[3]) > kMostCached;
}

bool is_plain_convolution(const Node* node, NodeKind kind) {
  if (node == nullptr || node->kind != kind || !node->inputs[0]->is_float() || !node->inputs[1]->is_float())
    return false;
  const auto& table = node->table<fb::xnnpack::Convolution>();
  return table.dilation_height() == 1 && table.dilation_width() == 1 && table.adjustment_height() == 0 &&
         table.adjustment_width() == 0 && node->joined_before == nullptr;
}

bool is_pointwise(const Node* node) {
  if (!is_plain_convolution(node, NodeKind::Conv2d)) return false;
  const auto& table = node->table<fb::xnnpack::Convolution>();
  const Dims ones{table.groups(), table.kernel_height(), table.kernel_width(), table.stride_height(),
                  table.stride_width()};
  const Dims zeros{table.padding_top(), table.padding_left(), table.padding_bottom(), table.padding_right()};
  return ones == Dims::filled(5, 1) && zeros == Dims::filled(4, 0);
}

bool can_join(const Node& first, const Node& second) {
  return first.residual == nullptr && is_private(*first.output, 1) && second.inputs[0] == first.output;
}

void join(Node& first, Node& second) {
  first.is_joined_to_next = true;
  second.joined_before = &first;
}

}  // namespace

void join_separable_convolutions(const Graph& graph) {
  for (Node& node : graph.nodes) {
    if (!is_plain_convolution(&node, NodeKind::DepthwiseConv2d) || node.residual != nullptr) continue;
    if (node.table<fb::xnnpack::Convolution>().group_output_channels() != 1) continue;
    Node* before = node.inputs[0]->writer;
    Node* after = node.output->last_reader;
    const bool expands = is_pointwise(before) && can_join(*before, node);
    const bool projects = is_pointwise(after) && can_join(node, *after);
    if (!(expands && is_large(*node.inputs[0])) && !(projects && is_large(*node.output))) continue;
    if (expands) join(*before, node);
    if (projects) join(node, *after);
  }
}

void fuse_epilogues(const Graph& graph) {
  for (Node& node : graph.nodes) {
    if (!node.has_epilogue()) continue;
    fuse_residual(node);
    fuse_activation(node);
    fuse_silu(node);
  }
}

}  // namespace rushlight::xnnpack
