#pragma once

#include <cstdint>
#include <optional>

#include "runtime/backends/xnnpack/constant.h"
#include "runtime/core/allocator.h"
#include "runtime/loader/program.h"

// A payload's graph, with its references looked up and checked. Whether its sizes fit together is for kernels to say.
namespace rushlight::xnnpack {

using fb::xnnpack::NodeKind;

inline constexpr int kMaxAxes = 6;
// Of nodes, and of values. ViT-base as a single delegate has fewer than a thousand.
inline constexpr size_t kMaxGraphSize = size_t{1} << 16;

// The flags of nodes.
inline constexpr uint32_t kTransposed = 0x1;
inline constexpr uint32_t kAlignCorners = 0x8;
inline constexpr uint32_t kKeepDims = 0x40;

struct Node;

// One of the graph's values.
struct Operand {
  enum class Role : uint8_t { Internal, Input, Output };

  bool is_float() const {
    return datatype == Datatype::FP32 || datatype == Datatype::FP16 || datatype == Datatype::BF16;
  }

  uint32_t id = 0;
  Datatype datatype = Datatype::INVALID;
  Dims sizes;
  Scales scales;
  int dynamic_axes = 0;  // For QDINT8: how many of the last axes share a scale.
  std::optional<Constant> constant;
  Role role = Role::Internal;
  size_t argument = 0;  // Of the call, unless it is internal.

  Node* writer = nullptr;
  Node* last_reader = nullptr;
  size_t reads = 0;
};

// In the terms of the rushlight:: operators.
struct Activation {
  bool is_none() const { return name == "none"; }

  std::string_view name = "none";
  float alpha = 0;
  float beta = 0;
};

struct Node {
  template <class Table>
  const Table& table() const {
    return *static_cast<const Table*>(fields);
  }
  // Whether its kernel can add a residual and apply any activation.
  bool has_epilogue() const {
    return kind == NodeKind::Conv2d || kind == NodeKind::DepthwiseConv2d ||
           (kind == NodeKind::FullyConnected && inputs[1]->constant && inputs[0]->datatype != Datatype::QDINT8);
  }

  NodeKind kind = NodeKind::NONE;  // NONE once it has become part of another node.
  const void* fields = nullptr;    // The table that goes with its kind.
  uint32_t flags = 0;
  Operand* inputs[5] = {};  // Null from the first that it does not have.
  Operand* output = nullptr;
  // The result is activation(node + residual). A payload can only ask for a clamp; the rest comes from fusion.
  Operand* residual = nullptr;
  Activation activation;
  // A depthwise convolution and the 1x1 ones around it may be one call, which the last of them makes.
  const Node* joined_before = nullptr;
  bool is_joined_to_next = false;
};

struct Graph {
  Span<Operand> operands;
  Span<Node> nodes;  // Each reads only what exists before it, and writes what nothing else does.
};

Result<Graph> read_graph(Bytes payload, const Program& program, Allocator& allocator);

// Folds additions and activations into the convolution or the fully connected node before them.
void fuse_epilogues(const Graph& graph);
// Follows that. Joins convolutions whose images in between would leave the cache.
void join_separable_convolutions(const Graph& graph);

}  // namespace rushlight::xnnpack
