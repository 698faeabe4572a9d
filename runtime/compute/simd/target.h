#pragma once

#include "runtime/platform/processor.h"

// Each SIMD kernel is compiled once for each instruction set, and every call goes to the active one.
namespace rushlight::compute {

// The widest that the processor has, unless another was forced.
InstructionSet active_target();
// Whether the integer kernels use that target's dot product instructions.
bool uses_dot_product();

// For tests and benchmarks, while no kernel runs. `target` is at most widest_instruction_set().
void force_target(InstructionSet target, bool allows_dot_product = true);

const char* target_name(InstructionSet target);

}  // namespace rushlight::compute
