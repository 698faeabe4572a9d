#pragma once

#include <cstdint>

#include "runtime/core/result.h"

namespace rushlight {

// Each has everything that the one before it has.
enum class InstructionSet : uint8_t {
  Baseline,  // SSE2 on x86-64, NEON on aarch64.
  Sse4,
  Avx2,
  Avx512,
};

// The widest that both the processor and the operating system support, and that RUSHLIGHT_MAX_ISA allows.
InstructionSet widest_instruction_set();

// Whether there are integer dot products for that set's vectors: VNNI on x86-64, and SDOT on aarch64.
// RUSHLIGHT_MAX_ISA can forbid them.
bool has_dot_product(InstructionSet set);

// Fails if that environment variable holds no name that we know. The functions above can't, so a load asks this first.
Status check_instruction_limit();

}  // namespace rushlight
