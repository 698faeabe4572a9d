#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/executor/inputs.h"
#include "runtime/executor/instruction.h"
#include "runtime/executor/method.h"

namespace rushlight {

struct Output {
  Value* value = nullptr;
  bool is_movable = false;  // Whether the caller may give it other memory.
  bool is_lendable = false;
  std::byte* home = nullptr;  // Its own memory, during a loan.
};

// A number that instructions overwrite, and what each run starts it at.
struct Counter {
  Value* value = nullptr;
  Value initial;
};

// Everything that a loaded method consists of, in its allocator's memory.
struct Executable {
  Executable(const Program& program, const MethodMeta& meta) : program(program), meta(meta) {}

  Program program;
  MethodMeta meta;
  Span<Span<std::byte>> arenas;
  Span<Value> values;  // As the file numbers them, and then one None.
  Span<Input> inputs;
  Span<Output> outputs;
  Span<Instruction> instructions;
  Span<Counter> counters;
  Span<size_t> changed_inputs;
  Workspace workspace;
  StateCondition own_condition = StateCondition::Whole;
  StateCondition* condition = &own_condition;  // A method that uses state may share it with others.
  bool has_loans = false;
};

// The steps of a load, in order.
// Makes the values, inputs and outputs. A tensor that the file gives no memory has none yet.
Status load_values(Executable& executable, const MethodMemory& memory);
// Looks up operators and arguments, and checks the kinds of those.
Status link_instructions(Executable& executable, const Environment& environment, Allocator& allocator);
// Works out what can change between runs, checks and prepares each call, and allocates the workspace.
Status prepare_instructions(Executable& executable, const Environment& environment, const MethodMemory& memory);

Status load_initial_state(const Executable& executable);

}  // namespace rushlight
