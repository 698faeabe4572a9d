// The nodes that multiply matrices.

#include <algorithm>

#include "runtime/backends/xnnpack/expander.h"

namespace rushlight::xnnpack {

Result<Slot*> Expander::bias(const Node& node) {
  RL_ASSIGN(Slot * vector, contiguous(node.inputs[2]));
  return vector == nullptr || vector->tensor.rank() == 1 ? vector : builder_.view("aten::view", {vector, Dims{-1}});
}

Result<Slot*> Expander::linear(const Node& node) {
  const Operand& filter = *node.inputs[1];
  RL_REQUIRE(filter.sizes.size() == 2, InvalidProgram, "its filter must be a matrix, got {}", filter.sizes);
  const bool is_transposed = (node.flags & kTransposed) != 0;
  const int64_t depth = filter.sizes[is_transposed ? 0 : 1];
  const int64_t features = filter.sizes[is_transposed ? 1 : 0];
  const Block matrix = is_transposed ? Block{0, depth, features, features, 1} : Block{0, depth, 1, features, depth};
  const bool in_integers = suits_integers(node, matrix, 1);
  if (in_integers && !node.has_epilogue()) return dynamic_linear(node, matrix);

  RL_ASSIGN(Slot * x, contiguous(node.inputs[0]));
  RL_ASSIGN(Slot * residual, contiguous(node.residual));
  const auto [activation, alpha, beta] = node.has_epilogue() ? node.activation : Activation();
  if (!in_integers) {
    return builder_.compute("rushlight::linear.out",
                            {x, panels(filter, matrix), features, bias(node), residual, activation, alpha, beta});
  }
  RL_ASSIGN(const StaticLayer layer, static_layer(node, matrix, 1));
  return builder_.compute(
      "rushlight::quantized_linear.out",
      {x, layer.filter.panels, features, layer.scales, layer.filter.bits, layer.filter.group, "static",
       layer.multipliers, layer.zero_point, layer.bias, residual, activation, alpha, beta});
}

Result<Slot*> Expander::fully_connected(const Node& node) {
  const Operand& filter = *node.inputs[1];
  if (filter.constant) return linear(node);
  const bool is_transposed = (node.flags & kTransposed) != 0;
  RL_ASSIGN(Slot * x, contiguous(node.inputs[0]));
  RL_ASSIGN(Slot * matrix, is_transposed ? real(&filter) : swap_last_axes(real(&filter)));
  RL_ASSIGN(Slot * rows, merge_leading_axes(x, 1));
  RL_ASSIGN(Slot * product, node.inputs[2] == nullptr
                                ? builder_.compute("aten::mm.out", {rows, matrix})
                                : builder_.compute("aten::addmm.out", {bias(node), rows, matrix, 1, 1}));
  Slots sizes;
  RL_TRY(append_sizes(sizes, x, 0, x->tensor.rank() - 1));
  RL_TRY(append_sizes(sizes, product, 1, 2));
  return builder_.view("aten::view", {product, sizes});
}

Result<Slot*> Expander::batch_multiply(const Node& node) {
  RL_ASSIGN(Slot * left, real(node.inputs[0]));
  RL_ASSIGN(Slot * right,
            (node.flags & kTransposed) != 0 ? swap_last_axes(real(node.inputs[1])) : real(node.inputs[1]));
  const Tensor& a = left->tensor;
  const Tensor& b = right->tensor;
  if (a.rank() == 3 && b.rank() == 3 && a.size(0) == b.size(0)) return builder_.compute("aten::bmm.out", {left, right});
  RL_REQUIRE(a.rank() >= 2 && b.rank() >= 2, InvalidProgram, "it cannot multiply {} by {}", a, b);

  // Broadcast the leading axes, and make one of them.
  Slots batch;
  for (int from_end = std::max(a.rank(), b.rank()); from_end > 2; --from_end) {
    const bool follows_left = from_end > b.rank() || (from_end <= a.rank() && a.size(a.rank() - from_end) != 1);
    Slot* leader = follows_left ? left : right;
    const int axis = leader->tensor.rank() - from_end;
    RL_TRY(append_sizes(batch, leader, axis, axis + 1));
  }
  const auto with_matrix_of = [&](const char* view, Slot* x, auto... rest) -> Result<Slot*> {
    Slots sizes = batch;
    RL_TRY(append_sizes(sizes, x, x->tensor.rank() - 2, x->tensor.rank()));
    return builder_.view(view, {x, sizes, rest...});
  };
  RL_ASSIGN(left, merge_leading_axes(with_matrix_of("aten::expand", left, false), 2));
  RL_ASSIGN(right, merge_leading_axes(with_matrix_of("aten::expand", right, false), 2));
  RL_ASSIGN(Slot * product, builder_.compute("aten::bmm.out", {left, right}));
  return with_matrix_of("aten::view", product);
}

Result<Slot*> Expander::swap_last_axes(const Result<Slot*>& x) {
  RL_TRY(x);
  const int rank = (*x)->tensor.rank();
  RL_REQUIRE(rank >= 2, InvalidProgram, "{} is no matrix", (*x)->tensor);
  Dims order{rank - 1, rank - 2};
  for (int axis = 0; axis < rank - 2; ++axis) order.insert(axis, axis);
  return builder_.view("aten::permute", {x, order});
}

Result<Slot*> Expander::merge_leading_axes(const Result<Slot*>& x, int kept) {
  RL_TRY(x);
  const Tensor& tensor = (*x)->tensor;
  const int merged = tensor.rank() - kept;
  Slots sizes;
  RL_ASSIGN(Slot * inferred, builder_.number(-1));
  sizes.push_back(inferred);
  RL_TRY(append_sizes(sizes, *x, merged, tensor.rank()));
  // Heads of a batch of one need no copy, whatever their strides.
  const auto is_long = [](int64_t size) { return size != 1; };
  const bool has_one_axis = std::count_if(tensor.sizes().begin(), tensor.sizes().begin() + merged, is_long) <= 1;
  return builder_.view("aten::view", {has_one_axis ? x : builder_.contiguous(x), sizes});
}

}  // namespace rushlight::xnnpack
