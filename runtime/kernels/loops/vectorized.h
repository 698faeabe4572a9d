#pragma once

#include "runtime/compute/simd/target.h"

namespace rushlight::kernels {

#ifdef __x86_64__
template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] void run_with_avx2(const Loop& loop) {
  loop();
}
#endif

// Runs a plain loop that the compiler vectorizes. x86's baseline lacks rounding, blends and 64-bit comparisons, so
// there the loop is compiled again for AVX2. Both give the same bits, since neither fuses or reorders arithmetic.
template <class Loop>
void vectorized(const Loop& loop) {
#ifdef __x86_64__
  if (compute::active_target() >= InstructionSet::Avx2) return run_with_avx2(loop);
#endif
  loop();
}

}  // namespace rushlight::kernels
