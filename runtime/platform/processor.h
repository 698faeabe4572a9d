#pragma once

#include <cstdint>

namespace rushlight {

// Each has everything that the one before it has.
enum class InstructionSet : uint8_t {
  Baseline,  // SSE2 on x86-64, NEON on aarch64.
  Sse4,
  Avx2,
  Avx512,
};

// The widest that both the processor and the operating system support.
InstructionSet widest_instruction_set();

// Whether there are integer dot products for that set's vectors: VNNI on x86-64, and SDOT on aarch64.
bool has_dot_product(InstructionSet set);

}  // namespace rushlight
