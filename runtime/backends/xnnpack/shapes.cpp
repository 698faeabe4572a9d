// The nodes that only move elements. All but padding and concatenation become views.

#include <algorithm>

#include "runtime/backends/xnnpack/expander.h"
#include "runtime/loader/flatbuffer.h"

namespace rushlight::xnnpack {
namespace {

namespace fbx = fb::xnnpack;

Result<Dims> read_list(const flatbuffers::Vector<uint32_t>* list, int64_t length) {
  const Span<const uint32_t> numbers = items(list);
  RL_REQUIRE(static_cast<int64_t>(numbers.size()) == length && length <= kMaxAxes, InvalidProgram,
             "it has a list of {} numbers for {} axes", numbers.size(), length);
  Dims dims;
  for (const uint32_t number : numbers) dims.push_back(number);
  return dims;
}

}  // namespace

Result<Slot*> Expander::transpose(const Node& node) {
  const auto& table = node.table<fbx::StaticTranspose>();
  RL_ASSIGN(const Dims order, read_list(table.perm(), table.num_dims()));
  RL_ASSIGN(Slot * x, real(node.inputs[0]));
  // A 0-d tensor has one axis here, but the list for it is empty.
  if (order.empty() && x->tensor.numel() == 1) return x;
  return builder_.view("aten::permute", {x, order});
}

Result<Slot*> Expander::reshape(const Node& node) {
  const auto& table = node.table<fbx::StaticReshape>();
  RL_ASSIGN(Dims sizes, read_list(table.new_shape(), table.num_dims()));
  std::replace(sizes.begin(), sizes.end(), 0, -1);
  if (sizes.empty()) sizes = {1};
  return builder_.view("aten::view", {contiguous(node.inputs[0]), sizes});
}

Result<Slot*> Expander::slice(const Node& node) {
  const auto& table = node.table<fbx::StaticSlice>();
  RL_ASSIGN(Slot * x, real(node.inputs[0]));
  const Dims whole = x->tensor.sizes();
  RL_ASSIGN(const Dims starts, read_list(table.offsets(), whole.size()));
  RL_ASSIGN(const Dims sizes, read_list(table.sizes(), whole.size()));
  for (int axis = 0; axis < whole.size(); ++axis) {
    const int64_t end = starts[axis] + sizes[axis];
    RL_REQUIRE(sizes[axis] > 0 && end <= whole[axis], InvalidProgram, "sizes {} have no block of {} at {}", whole,
               sizes, starts);
    if (sizes[axis] == whole[axis]) continue;
    RL_ASSIGN(x, builder_.view("aten::slice.Tensor", {x, axis, starts[axis], end, 1}));
  }
  return x;
}

Result<Slot*> Expander::pad(const Node& node) {
  const auto& table = node.table<fbx::StaticConstantPad>();
  RL_ASSIGN(Slot * x, real(node.inputs[0]));
  RL_ASSIGN(const Dims before, read_list(table.pre_paddings(), x->tensor.rank()));
  RL_ASSIGN(const Dims after, read_list(table.post_paddings(), x->tensor.rank()));
  Dims amounts;
  for (int axis = before.size() - 1; axis >= 0; --axis) {
    amounts.push_back(before[axis]);
    amounts.push_back(after[axis]);
  }
  return builder_.compute("aten::constant_pad_nd.out", {x, amounts, table.padding_value()});
}

Result<Slot*> Expander::concatenate(const Node& node) {
  Slots parts;
  for (const Operand* input : node.inputs) {
    RL_ASSIGN(Slot * part, real(input));
    if (part != nullptr) parts.push_back(part);
  }
  return builder_.compute("aten::cat.out", {parts, int64_t{node.table<fbx::Concatenation>().axis()}});
}

}  // namespace rushlight::xnnpack
