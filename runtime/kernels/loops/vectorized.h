#pragma once

#include "runtime/compute/simd/target.h"

namespace rushlight::kernels {

// Each takes a copy of the loop. A store of bytes might change the caller's, so its captures would be read again.
#if RL_X86
template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] void run_with_avx2(Loop loop) {
  loop();
}

template <class Loop>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] void run_with_avx512(Loop loop) {
  loop();
}
#endif

// Runs a plain loop that the compiler vectorizes. x86's baseline lacks rounding, blends and 64-bit comparisons, so
// there the loop is compiled again for AVX2 and, except in a small build, for AVX-512. All give the same bits, since
// none fuses or reorders arithmetic. With AVX-512, GCC fuses complex products whatever its flags, so those stay out.
template <bool kIsComplex = false, class Loop>
void vectorized(Loop loop) {
#if RL_X86
  const InstructionSet target = compute::active_target();
#ifndef RUSHLIGHT_SIMD
  if constexpr (!kIsComplex) {
    if (target == InstructionSet::Avx512) return run_with_avx512(loop);
  }
#endif
  if (target >= InstructionSet::Avx2) return run_with_avx2(loop);
#endif
  loop();
}

}  // namespace rushlight::kernels
