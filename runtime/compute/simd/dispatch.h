#pragma once

// Configures Highway, so a SIMD source includes this before any of Highway's headers. Such a source names itself in
// HWY_TARGET_INCLUDE, and <hwy/foreach_target.h> compiles it again for each target, into a namespace of that
// target's name. No file takes a -m flag.

#include "runtime/compute/simd/target.h"

#undef HWY_HEADER_ONLY
#undef HWY_DISABLE_PCLMUL_AES
#undef HWY_DISABLED_TARGETS
#define HWY_HEADER_ONLY
#define HWY_DISABLE_PCLMUL_AES
#define HWY_COMPILE_ALL_ATTAINABLE  // Even if the embedder's flags make a wide target the baseline.

// RL_DISPATCH(f) is the active target's f. A small build may define RUSHLIGHT_SIMD as the only target that it needs:
// SSE2, SSE4, AVX2 or AVX3.
//
// 32-bit NEON has no float64, and takes denormals for zero. A source that needs either defines RL_NEEDS_IEEE_754
// first, and gets the portable target there.
#if RL_X86 && defined(RUSHLIGHT_SIMD)
#define RL_PREFIXED(prefix, name) RL_PREFIXED_EXPANDED(prefix, name)
#define RL_PREFIXED_EXPANDED(prefix, name) prefix##name
#define HWY_BASELINE_TARGETS RL_PREFIXED(HWY_, RUSHLIGHT_SIMD)
#define HWY_DISABLED_TARGETS (~HWY_BASELINE_TARGETS)
#define RL_DISPATCH(...) RL_PREFIXED(N_, RUSHLIGHT_SIMD)::__VA_ARGS__
#elif RL_X86
#define HWY_DISABLED_TARGETS (~(HWY_SSE2 | HWY_SSE4 | HWY_AVX2 | HWY_AVX3))
#define RL_DISPATCH(...) \
  of_active_target<&N_SSE2::__VA_ARGS__, &N_SSE4::__VA_ARGS__, &N_AVX2::__VA_ARGS__, &N_AVX3::__VA_ARGS__>()
#elif RL_NEON64 || (RL_NEON32 && !defined(RL_NEEDS_IEEE_754))
#define HWY_DISABLED_TARGETS (~HWY_NEON_WITHOUT_AES)
#define RL_DISPATCH(...) N_NEON_WITHOUT_AES::__VA_ARGS__
#elif RL_WASM
#define HWY_DISABLED_TARGETS (~HWY_WASM)
#define RL_DISPATCH(...) N_WASM::__VA_ARGS__
#else
// With GCC, Highway would fall back to one lane, because of bugs in its vectorizer. GCC 12 for Arm also reorders the
// accesses of a float vector and of a mask that share a place on the stack. The kernels need four lanes.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-strict-aliasing", "no-tree-loop-vectorize", "no-tree-slp-vectorize")
#endif
#undef HWY_BROKEN_EMU128
#define HWY_BROKEN_EMU128 0
#define HWY_DISABLED_TARGETS (~HWY_EMU128)
#define RL_DISPATCH(...) N_EMU128::__VA_ARGS__
// Each operation is a loop here. Forced inline, they would not fit a microcontroller's flash.
#include <hwy/base.h>
#undef HWY_INLINE
#undef HWY_FLATTEN
#define HWY_INLINE inline
#define HWY_FLATTEN
#endif

namespace rushlight::compute {

template <auto Baseline, auto... Wider>
auto of_active_target() {
  static constexpr decltype(Baseline) kFunctions[] = {Baseline, Wider...};
  return kFunctions[static_cast<int>(active_target())];
}

}  // namespace rushlight::compute
