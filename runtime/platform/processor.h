#pragma once

#include <cstdint>

#include "runtime/core/result.h"

// The vectors that kernels are built for, each as 0 or 1. Any other processor gets the portable kernels, which are
// plain C++, and so does a build that defines RUSHLIGHT_PORTABLE.
#if defined(__x86_64__) && !defined(RUSHLIGHT_PORTABLE)
#define RL_X86 1
#else
#define RL_X86 0
#endif
#if defined(__AARCH64EL__) && defined(__ARM_NEON) && !defined(RUSHLIGHT_PORTABLE)
#define RL_NEON64 1
#else
#define RL_NEON64 0
#endif
// Highway needs the fused multiply-add of VFPv4, which Cortex-A8 and A9 lack.
#if defined(__ARMEL__) && __ARM_ARCH == 7 && defined(__ARM_NEON) && defined(__ARM_FEATURE_FMA) && \
    !defined(RUSHLIGHT_PORTABLE)
#define RL_NEON32 1
#else
#define RL_NEON32 0
#endif
#if defined(__wasm_simd128__) && !defined(RUSHLIGHT_PORTABLE)
#define RL_WASM 1
#else
#define RL_WASM 0
#endif
#if RL_WASM && defined(__wasm_relaxed_simd__)
#define RL_RELAXED_WASM 1
#else
#define RL_RELAXED_WASM 0
#endif

namespace rushlight {

// Each has everything that the one before it has.
enum class InstructionSet : uint8_t {
  Baseline,  // SSE2 on x86-64, and the only one elsewhere.
  Sse4,
  Avx2,
  Avx512,
};

inline constexpr const char* kBaselineName = RL_X86                   ? "SSE2"
                                             : RL_NEON64 || RL_NEON32 ? "NEON"
                                             : RL_WASM                ? "WASM"
                                                                      : "PORTABLE";

// The widest that both the processor and the operating system support, and that RUSHLIGHT_MAX_ISA allows.
InstructionSet widest_instruction_set();

// Whether there are integer dot products for that set's vectors: VNNI on x86-64, SDOT on aarch64, and relaxed
// WebAssembly's where it behaves as one of those two. RUSHLIGHT_MAX_ISA can forbid them.
bool has_dot_product(InstructionSet set);
// Whether both their operands are signed, as on Arm. On x86 one is unsigned.
bool dot_product_is_signed();
// Whether they add pairs of products in 16 bits, as relaxed WebAssembly does on x86 without VNNI.
bool dot_product_saturates();

// Fails if that environment variable holds no name that we know. The functions above can't, so a load asks this first.
Status check_instruction_limit();

}  // namespace rushlight
