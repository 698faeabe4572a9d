#include "runtime/executor/method.h"

#include <algorithm>

#include "runtime/executor/executable.h"

namespace rushlight {
namespace {

using Kind = Instruction::Kind;

Result<bool> is_true(const Value& condition) {
  if (!condition.is_tensor()) return condition.to_bool();
  const Tensor& flags = condition.tensor();
  RL_REQUIRE(flags.dtype() == DType::Bool && flags.is_contiguous(), InvalidArgument,
             "expected a contiguous tensor of bools as the condition, got {}", flags);
  return std::none_of(flags.data<uint8_t>(), flags.data<uint8_t>() + flags.numel(),
                      [](uint8_t flag) { return flag == 0; });
}

// Sets `next` if the instruction jumps.
Status perform(Instruction& instruction, size_t& next, StateCondition& condition) {
  Call& call = instruction.call;
  if (instruction.writes_to_alias) RL_TRY(check_writes(instruction));
  switch (instruction.kind) {
    case Kind::Kernel:
      if (instruction.is_variable && instruction.op->infer != nullptr) RL_TRY(instruction.op->infer(call));
      if (instruction.writes_state) condition = StateCondition::HalfRun;
      return instruction.op->run(call);
    case Kind::View:
      return instruction.is_variable ? make_view(instruction) : Status();
    case Kind::Delegate:
      if (instruction.writes_state) condition = StateCondition::HalfRun;
      return instruction.delegate->run(call);
    case Kind::Move:
      if (call[1].is_tensor()) {
        call.tensor(1) = call.tensor(0);
      } else {
        call[1] = call[0];
      }
      break;
    case Kind::Jump: {
      RL_ASSIGN(const bool holds, is_true(call[0]));
      if (!holds) next = instruction.target;
      break;
    }
    case Kind::Free:
      break;
  }
  return {};
}

Status run_instructions(Executable& executable, Tracer* tracer, Watchdog* watchdog) {
  const auto poll = [&] {
    return watchdog == nullptr ? Status() : with_context(watchdog->poll(), "{}", executable.meta.name());
  };
  executable.workspace.watchdog = watchdog;
  RL_TRY(poll());
  for (size_t next = 0; next < executable.instructions.size();) {
    Instruction& instruction = executable.instructions[next++];
    if (tracer != nullptr) RL_TRY(tracer->begin_instruction(instruction));
    const Status status = perform(instruction, next, *executable.condition);
    RL_TRY(poll());  // First, since what an operator says after it was cut short means nothing.
    if (!status.ok()) return locate(status, executable.meta, instruction);
    if (tracer != nullptr) RL_TRY(tracer->end_instruction(instruction));
  }
  return {};
}

}  // namespace

Result<Method> Method::load(const Program& program, std::string_view name, const Environment& environment,
                            const MethodMemory& memory) {
  RL_ASSIGN(const MethodMeta meta, program.method_meta(name));
  RL_ASSIGN(Executable * executable, memory.allocator.make<Executable>(program, meta));
  Method method(executable);
  RL_TRY(load_values(*executable, memory));
  RL_TRY(link_instructions(*executable, environment, memory.allocator));
  RL_TRY(prepare_instructions(*executable, environment, memory));
  if (!environment.only_check) RL_TRY(method.load_initial_state());
  return method;
}

Method::~Method() {
  if (executable_ == nullptr) return;
  for (const Instruction& instruction : executable_->instructions) {
    if (instruction.delegate != nullptr) instruction.delegate->~Delegate();
  }
}

Status Method::set_input(size_t index, const Value& value) {
  RL_TRY(require_loaded());
  const Span<Input> inputs = executable_->inputs;
  RL_REQUIRE(index < inputs.size(), InvalidArgument, "{} has no input {}: it has {}", meta().name(), index,
             inputs.size());
  return name_input(assign(inputs[index], value), meta(), index);
}

Status Method::set_inputs(Span<const Value> values) {
  RL_TRY(require_loaded());
  RL_TRY(check_input_count(meta(), values.size()));
  for (size_t i = 0; i < values.size(); ++i) RL_TRY(set_input(i, values[i]));
  return {};
}

Status Method::set_output_buffer(size_t index, Span<std::byte> buffer) {
  RL_TRY(require_loaded());
  RL_ASSIGN(const TensorInfo info, meta().output_tensor(index));
  const Output& output = executable_->outputs[index];
  RL_REQUIRE(output.is_movable, InvalidState, "output {} of {} has its place in the file's plan; copy it from there",
             index, meta().name());
  RL_REQUIRE(buffer.size() >= info.nbytes && is_aligned(buffer.data(), element_size(info.dtype)), InvalidArgument,
             "output {} of {} needs {} bytes aligned for {}, got {} bytes", index, meta().name(), info.nbytes,
             info.dtype, buffer.size());
  output.value->tensor().set_data(buffer.data(), info.nbytes);
  return {};
}

Status Method::lend_inputs(Span<const Value> values) {
  RL_TRY(require_loaded());
  RL_TRY(check_input_count(meta(), values.size()));
  for (size_t i = 0; i < values.size(); ++i) {
    Input& input = executable_->inputs[i];
    if (input.home != nullptr) executable_->has_loans = true;
    RL_TRY(name_input(assign(input, values[i], true), meta(), i));
  }
  return {};
}

bool Method::can_lend_output(size_t index) const { return executable_->outputs[index].is_lendable; }

void Method::lend_output(size_t index, void* data) {
  Output& output = executable_->outputs[index];
  Tensor& tensor = output.value->tensor();
  executable_->has_loans = true;
  if (output.home == nullptr) output.home = tensor.data();
  tensor.set_data(data, tensor.capacity());
}

void Method::end_loans() {
  if (!std::exchange(executable_->has_loans, false)) return;
  const auto send_home = [](Value& value, std::byte* home) {
    if (home != nullptr) value.tensor().set_data(home, value.tensor().capacity());
  };
  for (Input& input : executable_->inputs) {
    send_home(*input.value, input.home);
    input.is_set = false;
  }
  for (Output& output : executable_->outputs) send_home(*output.value, std::exchange(output.home, nullptr));
  // A faulty file may read a view before it makes it again.
  for (const Instruction& instruction : executable_->instructions) {
    if (instruction.kind != Kind::View || !instruction.is_variable) continue;
    Tensor& view = instruction.call.tensor(instruction.call.size() - 1);
    view = Tensor::contiguous(view.dtype(), {0}, nullptr);
  }
}

Status Method::execute(Tracer* tracer, Watchdog* watchdog) {
  RL_TRY(require_loaded());
  const Span<Input> inputs = executable_->inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].is_set) return name_input(fail(Error::InvalidState, "it has not been set for this run"), meta(), i);
  }
  RL_TRY(check_guards(meta(), inputs));
  RL_TRY(require_whole(*executable_->condition));
  for (Input& input : inputs) input.is_set = false;
  for (const Counter& counter : executable_->counters) *counter.value = counter.initial;
  if (tracer != nullptr) RL_TRY(tracer->begin_run(*this));
  RL_TRY(run_instructions(*executable_, tracer, watchdog));
  if (tracer != nullptr) RL_TRY(tracer->end_run(*this));
  *executable_->condition = StateCondition::Whole;
  return {};
}

Status Method::load_initial_state() {
  RL_TRY(require_loaded());
  return rushlight::load_initial_state(*executable_);
}

const MethodMeta& Method::meta() const { return executable_->meta; }

const Value& Method::input(size_t index) const { return *executable_->inputs[index].value; }

const Value& Method::output(size_t index) const { return *executable_->outputs[index].value; }

const Value& Method::value(size_t index) const { return executable_->values[index]; }

Span<const Instruction> Method::instructions() const { return executable_->instructions; }

Span<const size_t> Method::changed_inputs() const { return executable_->changed_inputs; }

std::pair<Dims, Dims> Method::input_range(size_t index) const {
  return {executable_->inputs[index].least, executable_->inputs[index].most};
}

Status Method::require_loaded() const {
  RL_REQUIRE(executable_ != nullptr, InvalidState, "the method has been moved from");
  return {};
}

}  // namespace rushlight
