#include "runtime/platform/processor.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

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

bool has_dot_product([[maybe_unused]] InstructionSet set) {
#ifdef __x86_64__
  if (set == InstructionSet::Avx512) return __builtin_cpu_supports("avx512vnni");
  // Older compilers have no name for AVX-VNNI.
  constexpr unsigned kAvxVnni = 1U << 4;
  unsigned eax = 0;
  unsigned unused = 0;
  return set == InstructionSet::Avx2 && __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) != 0 &&
         (eax & kAvxVnni) != 0;
#elif defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__ARM_FEATURE_DOTPROD)
  return true;
#else
  return false;
#endif
}

}  // namespace rushlight
