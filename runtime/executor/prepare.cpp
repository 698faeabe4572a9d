#include <algorithm>
#include <utility>

#include "runtime/executor/executable.h"
#include "runtime/loader/flatbuffer.h"
#include "runtime/loader/limits.h"
#include "schema/program_generated.h"

namespace rushlight {
namespace {

using Kind = Instruction::Kind;

// What the instructions, and the caller, can do to one value.
struct Facts {
  uint8_t rebinders = 0;     // How many instructions replace it whole, counted up to 2.
  bool is_variable = false;  // Whether its sizes, address or number can change after the load.
  bool is_movable = false;   // Whether the file leaves its memory to the caller.
  bool is_input = false;
  bool is_used = false;
  bool is_written = false;
  bool is_written_first = false;  // Whether its first use ignores what it held.
  bool is_filled_first = false;   // Whether its first use gives it all its elements.
  bool is_state = false;          // Whether it keeps its contents from run to run, or may be a view of one that does.
};

// Whether `visit` is true of a value or, if that is a list of other values, of any of them.
template <class Visit>
bool any_item(const Value& value, const Visit& visit) {
  if (value.kind() != Value::Kind::IntList && value.kind() != Value::Kind::TensorList) return visit(value);
  return std::any_of(value.items().begin(), value.items().end(), [&](const Value* item) { return visit(*item); });
}

// Whether each axis steps over all those with smaller strides. No element then comes twice, and even a kernel that
// took the view for a dense tensor would stay within its memory.
bool has_nested_axes(const Tensor& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    int64_t inner_span = 1;
    for (int other = 0; other < view.rank(); ++other) {
      if (other == axis || view.size(other) <= 1 || view.stride(other) > view.stride(axis)) continue;
      inner_span += (view.size(other) - 1) * view.stride(other);
    }
    if (view.size(axis) > 1 && view.stride(axis) < inner_span) return false;
  }
  return true;
}

class Preparer final : public Preparation {
 public:
  Preparer(Executable& executable, const Environment& environment, const MethodMemory& memory, Span<Facts> facts)
      : Preparation(memory.allocator),
        executable_(executable),
        environment_(environment),
        sparse_(memory.sparse == nullptr ? memory.allocator : *memory.sparse),
        facts_(facts) {}

  bool is_constant(const Tensor& tensor) const override { return tensor.is_read_only() && !environment_.only_check; }
  void release(const Tensor& constant) override {
    // For a view with gaps these are not quite its bytes, which is harmless in a hint.
    executable_.program.release({constant.data(), constant.nbytes()});
  }

  Status run() {
    const MethodMeta& meta = executable_.meta;
    for (const Instruction& instruction : executable_.instructions) note_rebinding(instruction);
    RL_TRY(with_context(survey_values(), "{}", meta.name()));
    for (Instruction& instruction : executable_.instructions) {
      if (const Status status = prepare(instruction); !status.ok()) return locate(status, meta, instruction);
    }
    for (const Input& input : executable_.inputs) facts_of(*input.value).is_input = true;
    for (const Instruction& instruction : executable_.instructions) note_writes(instruction);
    find_state();
    RL_TRY(list_changed_inputs());
    allow_loans();
    empty_unmade_views();
    RL_TRY(list_counters());
    RL_ASSIGN(executable_.workspace, make_workspace(reserved(), environment_.runner, environment_.workers, sparse_));
    executable_.workspace.generator = environment_.generator;
    return {};
  }

 private:
  Facts& facts_of(const Value& value) const { return facts_[&value - executable_.values.data()]; }

  void note_rebinding(const Instruction& instruction) {
    if (instruction.kind == Kind::Delegate) return;
    for (size_t i = 0; i < instruction.call.size(); ++i) {
      const Value& value = instruction.call[i];
      // A kernel fills the tensors that it writes, and leaves them where they are.
      if ((instruction.kind == Kind::Kernel && !value.is_number()) || !instruction.writes(i)) continue;
      Facts& facts = facts_of(value);
      facts.rebinders = std::min(facts.rebinders + 1, 2);
      facts.is_variable = true;
    }
  }

  Status survey_values() {
    for (const Input& input : executable_.inputs) {
      Facts& facts = facts_of(*input.value);
      RL_REQUIRE(facts.rebinders == 0 && !(input.value->is_tensor() && input.value->tensor().is_read_only()),
                 InvalidProgram, "the input {} is a constant, or an instruction replaces it", *input.value);
      if (!input.value->is_tensor() && !input.is_frozen()) facts.is_variable = true;
    }
    const Tables<fb::EValue> sources = items(executable_.meta.plan().values());
    for (size_t i = 0; i < sources.size(); ++i) {
      if (const fb::Tensor* source = sources[i].val_as_Tensor()) {
        RL_TRY(with_context(survey_tensor(*source, executable_.values[i].tensor(), facts_[i]), "value {}", i));
      }
    }
    return {};
  }

  Status survey_tensor(const fb::Tensor& source, Tensor& tensor, Facts& facts) {
    if (tensor.is_read_only()) {
      RL_REQUIRE(facts.rebinders == 0, InvalidProgram, "an instruction replaces the constant {}", tensor);
      return {};
    }
    if (source.shape_dynamism() != fb::TensorShapeDynamism::STATIC) facts.is_variable = true;
    if (source.allocation_info() != nullptr || facts.rebinders != 0) return {};
    // The file leaves this memory to the caller, who need not care, but may lend other memory.
    RL_ASSIGN(std::byte * data, sparse_.allocate(tensor.nbytes(), Allocator::kAlignment));
    tensor.set_data(data, tensor.nbytes());
    facts.is_variable = facts.is_movable = true;
    return {};
  }

  Status prepare(Instruction& instruction) {
    if (instruction.kind == Kind::View) return prepare_view(instruction);
    if (instruction.kind != Kind::Kernel && instruction.kind != Kind::Delegate) return {};
    Call& call = instruction.call;
    if (instruction.kind == Kind::Delegate) RL_TRY(load_delegate(instruction));
    RL_TRY(check_writes(instruction));
    for (size_t i = 0; i < call.size(); ++i) {
      instruction.is_variable |= is_variable(call[i]);
      const auto is_alias = [&](const Value& item) {
        return item.is_tensor() && facts_of(item).rebinders != 0 && facts_of(item).is_variable;
      };
      instruction.writes_to_alias |= any_item(call[i], is_alias) && instruction.writes(i);
    }
    if (instruction.kind == Kind::Delegate) return {};
    const Operator& op = *instruction.op;
    if (!instruction.is_variable && op.infer != nullptr) RL_TRY(op.infer(call));
    return op.prepare == nullptr ? Status() : op.prepare(call, *this);
  }

  // A view of what never changes is made here, once, and then costs a run nothing.
  Status prepare_view(Instruction& instruction) {
    const Span<Value* const> args = instruction.call.args();
    Value& result = *args[args.size() - 1];
    instruction.max_view_numel = result.tensor().numel();
    instruction.memory_limit = std::min<uint64_t>(environment_.memory_limit, kMaxArenaSize);
    instruction.is_variable =
        facts_of(result).rebinders > 1 ||
        std::any_of(args.begin(), args.end() - 1, [&](const Value* arg) { return is_variable(*arg); });
    if (instruction.is_variable) return {};
    RL_TRY(make_view(instruction));
    Tensor& view = result.tensor();
    // It can then be a kernel's output, as a part of a concatenation is.
    if (view.numel() > 0 && has_nested_axes(view)) view.set_data(view.data(), view.nbytes());
    view.freeze();
    facts_of(result).is_variable = false;
    return {};
  }

  bool is_variable(const Value& value) const {
    return any_item(value, [&](const Value& item) { return facts_of(item).is_variable; });
  }

  Status load_delegate(Instruction& instruction) {
    const fb::BackendDelegate& source = items(executable_.meta.plan().delegates())[instruction.target];
    const Span<const Backend> backends = environment_.backends;
    const Backend* backend =
        std::find_if(backends.begin(), backends.end(), [&](const Backend& row) { return text(source.id()) == row.id; });
    RL_REQUIRE(backend != backends.end(), NotSupported,
               "this runtime has no backend '{}'; export the model again for the CPU, with rushlight.export",
               text(source.id()));
    instruction.name = backend->id;
    const Tables<fb::CompileSpec> listed = items(source.compile_specs());
    RL_ASSIGN(const Span<CompileSpec> specs, allocator().make_array<CompileSpec>(listed.size()));
    for (size_t i = 0; i < specs.size(); ++i) specs[i] = {text(listed[i].key()), bytes_of(listed[i].value())};
    RL_ASSIGN(const Bytes payload, executable_.program.delegate_payload(source));
    Call& call = instruction.call;
    RL_ASSIGN(instruction.delegate,
              backend->load({payload, specs, executable_.program, environment_.operators}, call, *this));
    for (size_t i = 0; i < call.size(); ++i) {
      RL_REQUIRE(call[i].is_tensor() || !instruction.writes(i), InvalidProgram, "output {} is not a tensor", call[i]);
    }
    return {};
  }

  void find_state() {
    const Program& program = executable_.program;
    const Tables<fb::EValue> sources = items(executable_.meta.plan().values());
    for (size_t i = 0; i < sources.size(); ++i) {
      const fb::Tensor* source = sources[i].val_as_Tensor();
      if (source == nullptr || source->allocation_info() == nullptr) continue;
      const size_t arena = source->allocation_info()->memory_id() - 1;
      // Among another exporter's activations, state is what a run reads before it writes it.
      Facts& facts = facts_[i];
      const bool is_updated = facts.is_written && !facts.is_written_first && !facts.is_input;
      facts.is_state = program.is_ours() ? arena > 0 : program.shares_arena(arena) || is_updated;
      if (facts.is_state && environment_.condition != nullptr) executable_.condition = environment_.condition;
    }
    const auto is_state = [&](const Value& value) { return facts_of(value).is_state; };
    for (Instruction& instruction : executable_.instructions) {
      const bool makes_alias = instruction.kind == Kind::View || instruction.kind == Kind::Move;
      for (size_t i = 0; i < instruction.call.size(); ++i) {
        if (!instruction.writes(i)) continue;
        if (makes_alias) facts_of(instruction.call[i]).is_state |= is_state(instruction.call[0]);
        instruction.writes_state |= !makes_alias && any_item(instruction.call[i], is_state);
      }
    }
  }

  // Our files record them. Another exporter's list the inputs themselves ahead of the results.
  Status list_changed_inputs() {
    const MethodMeta& meta = executable_.meta;
    const Span<const int32_t> recorded = meta.changed_inputs();
    size_t count = recorded.size();
    while (meta.record() == nullptr && count < meta.num_outputs()) {
      const Facts& facts = facts_of(*executable_.outputs[count].value);
      if (!facts.is_input || !facts.is_written) break;
      ++count;
    }
    RL_ASSIGN(executable_.changed_inputs, allocator().make_array<size_t>(count));
    for (size_t i = 0; i < count; ++i)
      executable_.changed_inputs[i] = recorded.empty() ? *meta.input_returned_as(i) : recorded[i];
    return {};
  }

  void allow_loans() {
    const Span<Input> inputs = executable_.inputs;
    const Span<Instruction> instructions = executable_.instructions;
    const auto is_movable = [&](const Value* value) { return facts_of(*value).is_movable; };
    bool wanted =
        std::any_of(inputs.begin(), inputs.end(), [&](const Input& input) { return is_movable(input.value); });
    for (Output& output : executable_.outputs) {
      output.is_movable = is_movable(output.value) && !facts_of(*output.value).is_input;
      wanted = wanted || output.is_movable;
    }
    // With any of these, there is no telling at load which tensors a run writes.
    const auto is_obscure = [](const Instruction& instruction) {
      return instruction.writes_to_alias || instruction.kind == Kind::Move || instruction.kind == Kind::Jump;
    };
    if (!wanted || std::any_of(instructions.begin(), instructions.end(), is_obscure)) return;
    for (Input& input : inputs) {
      if (is_movable(input.value) && !facts_of(*input.value).is_written) input.home = input.value->tensor().data();
    }
    for (size_t i = 0; i < executable_.outputs.size(); ++i) {
      Output& output = executable_.outputs[i];
      // The mark is taken, so that a tensor which is listed twice is lent to once.
      output.is_lendable = output.is_movable && std::exchange(facts_of(*output.value).is_filled_first, false) &&
                           !executable_.meta.output_tensor(i)->is_dynamic && output.value->tensor().is_contiguous();
    }
  }

  void note_writes(const Instruction& instruction) {
    for (size_t i = 0; i < instruction.call.size(); ++i) {
      const bool writes = instruction.writes(i);
      const char letter = instruction.kind == Kind::Kernel ? parameter_letter(*instruction.op, i) : '\0';
      any_item(instruction.call[i], [&](const Value& item) {
        Facts& facts = facts_of(item);
        if (!std::exchange(facts.is_used, true)) {
          facts.is_filled_first = letter == 'O';
          facts.is_written_first = writes && letter != 'M';
        }
        facts.is_written = facts.is_written || writes;
        return false;
      });
    }
  }

  // Until now these had their upper bounds and no memory. A faulty file may read one before it is made.
  void empty_unmade_views() {
    for (const Value& value : executable_.values) {
      if (value.is_tensor() && facts_of(value).is_variable && value.tensor().data() == nullptr) {
        value.tensor() = Tensor::contiguous(value.tensor().dtype(), {0}, nullptr);
      }
    }
  }

  Status list_counters() {
    const auto is_counter = [&](const Value& value) { return value.is_number() && facts_of(value).rebinders != 0; };
    const Span<Value> values = executable_.values;
    RL_ASSIGN(executable_.counters,
              allocator().make_array<Counter>(std::count_if(values.begin(), values.end(), is_counter)));
    Counter* next = executable_.counters.data();
    for (Value& value : values) {
      if (is_counter(value)) *next++ = {&value, value};
    }
    return {};
  }

  Executable& executable_;
  const Environment& environment_;
  Allocator& sparse_;
  Span<Facts> facts_;
};

}  // namespace

Status prepare_instructions(Executable& executable, const Environment& environment, const MethodMemory& memory) {
  RL_ASSIGN(const Span<Facts> facts, memory.allocator.make_array<Facts>(executable.values.size()));
  return Preparer(executable, environment, memory, facts).run();
}

}  // namespace rushlight
