#include "runtime/backends/xnnpack/backend.h"

#include <algorithm>

#include "runtime/backends/xnnpack/expander.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::xnnpack {
namespace {

using Role = Operand::Role;

// One argument of the call, and the tensor that stands for it in the graph.
struct Port {
  Slot* slot = nullptr;  // Null for an input that the graph does not use.
  Destination destination;
};

// The graph sees an argument's axes in the order that they have in memory, and one axis in a 0-d tensor.
Tensor as_seen_inside(const Tensor& argument) {
  const Tensor seen = kernels::at_least_1d(kernels::permute(argument, argument.dim_order()));
  return Tensor::strided(seen.dtype(), seen.sizes(), seen.strides(), seen.data());
}

Status size_output(Tensor& argument, const Tensor& result) {
  if (argument.rank() == 0 && result.numel() == 1) return {};
  RL_REQUIRE(argument.rank() == result.rank(), InvalidProgram, "the graph gives {} for the output {}", result,
             argument);
  const Dims order = argument.dim_order();
  Dims sizes = order;
  for (int i = 0; i < order.size(); ++i) sizes[order[i]] = result.size(i);
  return argument.resize(sizes);
}

class Expansion final : public Delegate {
 public:
  size_t num_outputs() const override { return ports_.size() - num_inputs_; }

  Status load(const Graph& graph, const DelegateSource& source, Call& call, Preparation& preparation) {
    RL_ASSIGN(ports_, preparation.allocator().make_array<Port>(call.size()));
    RL_TRY(match_arguments(graph, call));
    Tensor any_constant;
    any_constant.set_read_only(true);
    ScheduleBuilder builder(schedule_, source.operators, preparation);
    RL_ASSIGN(Expander expander, Expander::make(graph, builder, source.program, preparation.is_constant(any_constant)));
    RL_TRY(connect_inputs(graph, call, builder, expander));
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      const Node& node = graph.nodes[i];
      if (node.kind == NodeKind::NONE || node.is_joined_to_next) continue;
      builder.set_origin(i, EnumNameNodeKind(node.kind));
      RL_TRY(with_context(expander.expand(node), "node {} ({})", i, EnumNameNodeKind(node.kind)));
    }
    builder.set_origin(0, nullptr);
    RL_TRY(connect_outputs(graph, call, builder, expander));
    return builder.finish();
  }

  Status run(Call& call) override {
    for (size_t i = 0; i < ports_.size(); ++i) {
      Port& port = ports_[i];
      if (port.slot == nullptr) continue;
      RL_REQUIRE(call[i].is_tensor(), InvalidProgram, "argument {} is no longer a tensor", i);
      const Tensor& argument = call.tensor(i);
      if (i >= num_inputs_) {
        port.destination = {argument.data(), argument.capacity()};
        continue;
      }
      const Tensor seen = as_seen_inside(argument);
      RL_REQUIRE(seen.rank() == port.slot->tensor.rank() && seen.dtype() == port.slot->tensor.dtype(), InvalidProgram,
                 "argument {} has become {}", i, argument);
      port.slot->tensor = seen;
    }
    RL_ASSIGN(const Workspace* workspace, call.workspace());
    RL_TRY(schedule_.run(*workspace));
    for (size_t i = num_inputs_; i < ports_.size(); ++i) RL_TRY(size_output(call.tensor(i), ports_[i].slot->tensor));
    return {};
  }

 private:
  Status match_arguments(const Graph& graph, const Call& call) {
    num_inputs_ = call.size();
    for (const Operand& operand : graph.operands) {
      if (operand.role == Role::Internal) continue;
      const size_t i = operand.argument;
      RL_REQUIRE(i < call.size() && call[i].is_tensor(), InvalidProgram,
                 "value {} stands for argument {}, but the call has no such tensor", operand.id, i);
      RL_ASSIGN(const DType dtype, stored_dtype(operand));
      RL_REQUIRE(call.tensor(i).dtype() == dtype && call.tensor(i).rank() <= kMaxAxes, InvalidProgram,
                 "argument {} should be {}{}, got {}", i, dtype, operand.sizes, call[i]);
      if (operand.role == Role::Output) num_inputs_ = std::min(num_inputs_, i);
    }
    return {};
  }

  Status connect_inputs(const Graph& graph, const Call& call, ScheduleBuilder& builder, Expander& expander) {
    for (const Operand& operand : graph.operands) {
      if (operand.role != Role::Input) continue;
      RL_REQUIRE(operand.argument < num_inputs_, InvalidProgram, "input {} comes after an output", operand.argument);
      Slot*& slot = ports_[operand.argument].slot;
      if (slot == nullptr) {
        const Tensor bounds = as_seen_inside(call.tensor(operand.argument));
        RL_ASSIGN(slot, builder.given(Tensor::strided(bounds.dtype(), bounds.sizes(), bounds.strides(), nullptr)));
      }
      RL_TRY(expander.define_input(operand, slot));
    }
    return {};
  }

  Status connect_outputs(const Graph& graph, const Call& call, ScheduleBuilder& builder, Expander& expander) {
    for (const Operand& operand : graph.operands) {
      if (operand.role != Role::Output || operand.writer == nullptr) continue;
      Port& port = ports_[operand.argument];
      RL_REQUIRE(port.slot == nullptr, InvalidProgram, "two nodes write argument {}", operand.argument);
      Tensor bounds = call.tensor(operand.argument);
      RL_ASSIGN(port.slot, builder.deliver(expander.stored_output(operand), bounds.dtype(), port.destination));
      // A view has no memory yet, and is checked in each run.
      if (bounds.data() != nullptr) RL_TRY(size_output(bounds, port.slot->tensor));
    }
    for (size_t i = num_inputs_; i < ports_.size(); ++i) {
      RL_REQUIRE(ports_[i].slot != nullptr, InvalidProgram, "no node writes argument {}", i);
    }
    return {};
  }

  Span<Port> ports_;
  size_t num_inputs_ = 0;
  Schedule schedule_;
};

}  // namespace

Result<Delegate*> load(const DelegateSource& source, Call& call, Preparation& preparation) {
  RL_ASSIGN(const Graph graph, read_graph(source.payload, source.program, preparation.allocator()));
  fuse_epilogues(graph);
  join_separable_convolutions(graph);
  RL_ASSIGN(Expansion * expansion, preparation.allocator().make<Expansion>());
  RL_TRY(expansion->load(graph, source, call, preparation));
  return static_cast<Delegate*>(expansion);
}

}  // namespace rushlight::xnnpack
