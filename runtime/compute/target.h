#pragma once

#include "runtime/platform/processor.h"

// Each SIMD kernel is compiled once for each instruction set, and every call goes to the active one.
namespace rushlight::compute {

// The widest that the processor has, unless another was forced.
InstructionSet active_target();

// For tests and benchmarks, while no kernel runs. `target` is at most widest_instruction_set().
void force_target(InstructionSet target);

const char* target_name(InstructionSet target);

}  // namespace rushlight::compute
