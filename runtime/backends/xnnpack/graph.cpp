#include "runtime/backends/xnnpack/graph.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "runtime/backends/xnnpack/payload.h"
#include "runtime/loader/flatbuffer.h"

namespace rushlight::xnnpack {
namespace {

namespace fbx = fb::xnnpack;

constexpr uint32_t kNoValue = 0xFFFFFFFF;
constexpr const char* kAdvice = "export the model again with rushlight.export, or with ExecuTorch 1.5";

// What all kinds of node have, each in its own fields.
struct Wiring {
  Dims inputs;
  uint32_t output;
  uint32_t flags;
  uint32_t known_flags = 0;
};

template <class Table>
Wiring one_input(const Node& node, uint32_t known_flags = 0) {
  const auto& table = node.table<Table>();
  return {{table.input_id()}, table.output_id(), table.flags(), known_flags};
}

Wiring two_inputs(const Node& node, uint32_t known_flags = 0) {
  const auto& table = node.table<fbx::Binary>();
  return {{table.input1_id(), table.input2_id()}, table.output_id(), table.flags(), known_flags};
}

template <class Table>
Wiring with_weights(const Node& node, uint32_t known_flags = 0) {
  const auto& table = node.table<Table>();
  Wiring wiring = one_input<Table>(node, known_flags);
  wiring.inputs.push_back(table.filter_id());
  if (table.bias_id() != kNoValue) wiring.inputs.push_back(table.bias_id());
  return wiring;
}

Wiring parts(const Node& node, int count) {
  const auto& table = node.table<fbx::Concatenation>();
  Dims inputs{table.input1_id(), table.input2_id(), table.input3_id(), table.input4_id(), table.input5_id()};
  while (inputs.size() > count) inputs.erase(count);
  return {inputs, table.output_id(), table.flags()};
}

Result<Wiring> wiring_of(const Node& node) {
  switch (node.kind) {
    case NodeKind::Add:
    case NodeKind::Subtract:
    case NodeKind::Multiply:
    case NodeKind::Div:
    case NodeKind::Minimum:
    case NodeKind::Maximum:
    case NodeKind::PReLU:
      return two_inputs(node);
    case NodeKind::BatchMatrixMultiply:
      return two_inputs(node, kTransposed);
    case NodeKind::FullyConnected:
      return with_weights<fbx::FullyConnected>(node, kTransposed);
    case NodeKind::Conv2d:
    case NodeKind::DepthwiseConv2d:
    case NodeKind::ConvTranspose2d:
      return with_weights<fbx::Convolution>(node);
    case NodeKind::AvgPooling2d:
    case NodeKind::MaxPooling2d:
      return one_input<fbx::Pooling>(node, kKeepDims);
    case NodeKind::GlobalAvgPooling2d:
      return one_input<fbx::Unary>(node, kKeepDims);
    case NodeKind::StaticResizeBilinear2D:
      return one_input<fbx::StaticResizeBilinear2D>(node, kAlignCorners);
    case NodeKind::StaticTranspose:
      return one_input<fbx::StaticTranspose>(node);
    case NodeKind::StaticReshape:
      return one_input<fbx::StaticReshape>(node);
    case NodeKind::StaticSlice:
      return one_input<fbx::StaticSlice>(node);
    case NodeKind::StaticConstantPad:
      return one_input<fbx::StaticConstantPad>(node);
    case NodeKind::LeakyReLU:
    case NodeKind::ELU:
      return one_input<fbx::ScaledUnary>(node);
    case NodeKind::Concatenate2:
      return parts(node, 2);
    case NodeKind::Concatenate3:
      return parts(node, 3);
    case NodeKind::Concatenate4:
      return parts(node, 4);
    case NodeKind::Concatenate5:
      return parts(node, 5);
    case NodeKind::ArgMaxPooling2d:
    case NodeKind::ScaledDotProductAttention:
      return fail(Error::NotSupported, "the XNNPACK node {} is retired; {}", EnumNameNodeKind(node.kind), kAdvice);
    default:
      static_assert(NodeKind::MAX == NodeKind::Cos, "a new kind of node needs a case, unless its table is Unary");
      return one_input<fbx::Unary>(node);
  }
}

// The operands are sorted by id.
Result<Operand*> find(Span<Operand> operands, int64_t id) {
  Operand* found = std::partition_point(operands.begin(), operands.end(), [&](const Operand& o) { return o.id < id; });
  RL_REQUIRE(found != operands.end() && found->id == id, InvalidProgram, "there is no value {}", id);
  return found;
}

bool exists(const Operand& operand) {
  return operand.constant || operand.role == Operand::Role::Input || operand.writer != nullptr;
}

Status read_node(const fbx::Node& source, Span<Operand> operands, Node& node) {
  node.kind = source.kind_type();
  node.fields = source.kind();
  RL_REQUIRE(node.kind <= NodeKind::MAX, NotSupported, "XNNPACK node type {} is unknown to this release; {}",
             static_cast<int>(node.kind), kAdvice);
  RL_REQUIRE(node.kind != NodeKind::NONE && node.fields != nullptr, InvalidProgram, "it is empty");
  RL_ASSIGN(const Wiring wiring, wiring_of(node));
  node.flags = wiring.flags;
  RL_REQUIRE((node.flags & ~wiring.known_flags) == 0, NotSupported, "{} has the unknown flags {}; {}",
             EnumNameNodeKind(node.kind), node.flags & ~wiring.known_flags, kAdvice);
  for (int i = 0; i < wiring.inputs.size(); ++i) {
    RL_ASSIGN(node.inputs[i], find(operands, wiring.inputs[i]));
    RL_REQUIRE(exists(*node.inputs[i]), InvalidProgram, "it reads value {} before anything writes it",
               wiring.inputs[i]);
    node.inputs[i]->last_reader = &node;
    ++node.inputs[i]->reads;
  }
  RL_ASSIGN(node.output, find(operands, wiring.output));
  RL_REQUIRE(!exists(*node.output), InvalidProgram, "it writes value {}, which already has its contents",
             wiring.output);
  node.output->writer = &node;
  if (const fbx::Bounds* bounds = source.bounds()) {
    RL_REQUIRE(!std::isnan(bounds->low()) && !std::isnan(bounds->high()), InvalidProgram, "a bound is NaN");
    node.activation = {"clamp", bounds->low(), bounds->high()};
  }
  return {};
}

Result<Span<Operand>> read_operands(const Payload& payload, Allocator& allocator) {
  const Tables<fbx::Value> sources = items(payload.root.values());
  RL_ASSIGN(const Span<Operand> operands, allocator.make_array<Operand>(sources.size()));
  for (size_t i = 0; i < sources.size(); ++i) {
    const Result<Operand> operand = payload.read_operand(sources[i]);
    RL_TRY(with_context(operand.status(), "value {}", i));
    operands[i] = *operand;
  }
  const auto precedes = [](const Operand& a, const Operand& b) { return a.id < b.id; };
  if (!std::is_sorted(operands.begin(), operands.end(), precedes))
    std::sort(operands.begin(), operands.end(), precedes);
  const Operand* twin = std::adjacent_find(operands.begin(), operands.end(), std::not_fn(precedes));
  RL_REQUIRE(twin == operands.end(), InvalidProgram, "two values have the id {}", twin->id);
  return operands;
}

}  // namespace

Result<Graph> read_graph(Bytes bytes, const Program& program, Allocator& allocator) {
  RL_ASSIGN(const Payload payload, Payload::open(bytes, program));
  const Tables<fbx::Node> sources = items(payload.root.nodes());
  const size_t size = std::max(sources.size(), items(payload.root.values()).size());
  RL_REQUIRE(size <= kMaxGraphSize, NotSupported, "the graph has {} nodes or values, and the limit is {}", size,
             kMaxGraphSize);
  Graph graph;
  RL_ASSIGN(graph.operands, read_operands(payload, allocator));
  RL_ASSIGN(graph.nodes, allocator.make_array<Node>(sources.size()));
  for (size_t i = 0; i < sources.size(); ++i) {
    RL_TRY(with_context(read_node(sources[i], graph.operands, graph.nodes[i]), "node {}", i));
  }
  return graph;
}

}  // namespace rushlight::xnnpack
