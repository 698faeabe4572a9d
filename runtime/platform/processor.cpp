#include "runtime/platform/processor.h"

namespace rushlight {

InstructionSet widest_instruction_set() {
#ifdef __x86_64__
  __builtin_cpu_init();  // An embedder may call us from a static constructor, before the compiler's own has run.
  if (!__builtin_cpu_supports("sse4.2")) return InstructionSet::Baseline;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return InstructionSet::Sse4;
  }
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512cd");
  return avx512 ? InstructionSet::Avx512 : InstructionSet::Avx2;
#else
  return InstructionSet::Baseline;
#endif
}

}  // namespace rushlight
