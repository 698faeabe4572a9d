#include <algorithm>
#include <cstring>

#include "runtime/executor/executable.h"
#include "runtime/loader/flatbuffer.h"
#include "schema/program_generated.h"

namespace rushlight {
namespace {

using Kind = Instruction::Kind;

// Lists what all the methods lack, each operator once, so that one attempt tells the whole story.
Status list_missing(const Program& program, OperatorTables tables) {
  Status failure = fail(Error::OperatorMissing, "the program needs operators that this runtime lacks:");
  constexpr size_t kMostListed = 200;
  const fb::Operator* listed[kMostListed];
  size_t count = 0;
  for (const fb::ExecutionPlan& plan : items(program.root().execution_plan())) {
    for (const fb::Operator& op : items(plan.operators())) {
      const std::string_view name = text(op.name());
      const std::string_view overload = text(op.overload());
      const auto is_same = [&](const fb::Operator* other) {
        return text(other->name()) == name && text(other->overload()) == overload;
      };
      if (find_operator(tables, name, overload) != nullptr || std::any_of(listed, listed + count, is_same)) continue;
      if (count == kMostListed) return failure;
      listed[count++] = &op;
      failure = Message::append(failure, " {}{}{}", {name, overload.empty() ? "" : ".", overload});
    }
  }
  return failure;
}

Result<Span<const Operator*>> find_operators(const Executable& executable, OperatorTables tables,
                                             Allocator& allocator) {
  const Tables<fb::Operator> names = items(executable.meta.plan().operators());
  RL_ASSIGN(const Span<const Operator*> operators, allocator.make_array<const Operator*>(names.size()));
  for (size_t i = 0; i < names.size(); ++i) {
    operators[i] = find_operator(tables, text(names[i].name()), text(names[i].overload()));
    if (operators[i] == nullptr) return list_missing(executable.program, tables);
  }
  return operators;
}

// An upper bound: a kernel's trailing return value is dropped.
size_t count_arguments(const fb::Instruction& source) {
  if (const auto* call = source.instr_args_as_KernelCall()) return items(call->args()).size();
  if (const auto* call = source.instr_args_as_DelegateCall()) return items(call->args()).size();
  return 2;
}

Status check_move(const Value& from, const Value& to) {
  const bool tensors = from.is_tensor() && to.is_tensor() && from.tensor().dtype() == to.tensor().dtype();
  RL_REQUIRE(tensors || (from.is_number() && to.is_number()) || (from.is_none() && to.is_none()), InvalidProgram,
             "{} cannot take the place of {}", from, to);
  return {};
}

class Linker {
 public:
  Linker(Executable& executable, Span<const Operator*> operators, Span<Value*> arguments)
      : executable_(executable), operators_(operators), next_argument_(arguments.data()) {}

  Status link(const fb::Instruction& source, size_t chain_start, Instruction& instruction) {
    if (const auto* call = source.instr_args_as_KernelCall()) return link_kernel(*call, instruction);
    if (const auto* call = source.instr_args_as_DelegateCall()) {
      // Its backend is asked when the arguments are ready.
      bind(instruction, Kind::Delegate, "delegate", items(call->args()));
      instruction.target = call->delegate_index();
      return {};
    }
    if (const auto* move = source.instr_args_as_MoveCall()) {
      const int32_t indices[] = {move->move_from(), move->move_to()};
      bind(instruction, Kind::Move, "move", indices);
      return check_move(instruction.call[0], instruction.call[1]);
    }
    if (const auto* jump = source.instr_args_as_JumpFalseCall()) {
      const int32_t indices[] = {jump->cond_value_index()};
      bind(instruction, Kind::Jump, "jump", indices);
      instruction.target = chain_start + jump->destination_instruction();
      RL_REQUIRE(instruction.call[0].is_number() || instruction.call[0].is_tensor(), InvalidProgram,
                 "expected a bool or a tensor as the condition");
      return {};
    }
    bind(instruction, Kind::Free, "free", {});
    return {};
  }

 private:
  Status link_kernel(const fb::KernelCall& source, Instruction& instruction) {
    const Operator& op = *operators_[source.op_index()];
    Span<const int32_t> indices = items(source.args());
    if (indices.size() == parameter_count(op) + 1) indices = indices.subspan(0, indices.size() - 1);
    instruction.op = &op;
    bind(instruction, std::strchr(op.signature, 'V') != nullptr ? Kind::View : Kind::Kernel, op.name, indices);
    instruction.call.state = op.context;
    const Status fit = check_signature(op, instruction.call.args());
    RL_REQUIRE(fit.ok(), InvalidProgram, "{}", fit.message());
    return {};
  }

  void bind(Instruction& instruction, Kind kind, const char* name, Span<const int32_t> indices) {
    instruction.kind = kind;
    instruction.name = name;
    instruction.call = Call({next_argument_, indices.size()}, &executable_.workspace);
    for (const int32_t index : indices) *next_argument_++ = &executable_.values[index];
  }

  Executable& executable_;
  Span<const Operator*> operators_;
  Value** next_argument_;
};

}  // namespace

Status link_instructions(Executable& executable, const Environment& environment, Allocator& allocator) {
  RL_ASSIGN(const Span<const Operator*> operators, find_operators(executable, environment.operators, allocator));
  const Tables<fb::Chain> chains = items(executable.meta.plan().chains());
  size_t num_instructions = 0;
  size_t num_arguments = 0;
  for (const fb::Chain& chain : chains) {
    num_instructions += items(chain.instructions()).size();
    for (const fb::Instruction& source : items(chain.instructions())) num_arguments += count_arguments(source);
  }
  RL_ASSIGN(executable.instructions, allocator.make_array<Instruction>(num_instructions));
  RL_ASSIGN(const Span<Value*> arguments, allocator.make_array<Value*>(num_arguments));

  Linker linker(executable, operators, arguments);
  size_t index = 0;
  for (const fb::Chain& chain : chains) {
    const size_t chain_start = index;
    for (const fb::Instruction& source : items(chain.instructions())) {
      Instruction& instruction = executable.instructions[index];
      instruction.index = index++;
      const Status status = linker.link(source, chain_start, instruction);
      if (!status.ok()) return locate(status, executable.meta, instruction);
    }
  }
  return {};
}

}  // namespace rushlight
