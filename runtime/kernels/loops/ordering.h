#pragma once

#include <csetjmp>

#include "runtime/kernels/loops/job.h"

namespace rushlight::kernels {

namespace ordering_internal {

// Only the comparison gets a say while those algorithms run, and without exceptions only a jump leads out of it.
template <class Precedes, class Algorithm>
bool count_comparisons(const Job& job, const Precedes& precedes, const Algorithm& algorithm) {
#ifdef __wasm__
  // It has no such jump, so the run stops when the algorithm is through.
  algorithm(precedes);
  return !job.must_stop();
#else
  std::jmp_buf stopped;
  if (setjmp(stopped) != 0) return false;
  uint32_t comparisons = 0;
  algorithm([&job, &stopped, &comparisons, precedes](const auto& a, const auto& b) {
    if (__builtin_expect(++comparisons % Job::kIndicesInStep == 0, 0) && job.must_stop()) std::longjmp(stopped, 1);
    return precedes(a, b);
  });
  return true;
#endif
}

}  // namespace ordering_internal

// Calls algorithm(precedes), where that is one of the standard library's on `count` trivial elements. Returns false if
// the run had to stop first, which leaves the elements in no useful state.
template <class Precedes, class Algorithm>
bool put_in_order(const Job& job, int64_t count, const Precedes& precedes, const Algorithm& algorithm) {
  // Fewer take under a tenth of a second, and are spared the few percent that counting costs.
  constexpr int64_t kMany = 1 << 20;
  if (count >= kMany) return ordering_internal::count_comparisons(job, precedes, algorithm);
  algorithm(precedes);
  return true;
}

}  // namespace rushlight::kernels
