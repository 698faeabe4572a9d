// Reduces many vectors at once. Included once for each target.
#if defined(RUSHLIGHT_COMPUTE_REDUCE_EACH_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_COMPUTE_REDUCE_EACH_H
#undef RUSHLIGHT_COMPUTE_REDUCE_EACH_H
#else
#define RUSHLIGHT_COMPUTE_REDUCE_EACH_H
#endif

#include "runtime/compute/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {

// Lane i of the result combines all the lanes of vectors[i]: far cheaper than reducing each vector by itself.
template <class V, class Combine>
HWY_INLINE V reduce_each(V (&vectors)[kLanes], const Combine& combine) {
  const hn::DFromV<V> tag;
  RL_UNROLL for (int count = kLanes / 2; count > 0; count /= 2) {
    RL_UNROLL for (int i = 0; i < count; ++i) {
      const V low = vectors[2 * i];
      const V high = vectors[2 * i + 1];
      vectors[i] = combine(hn::ConcatEven(tag, high, low), hn::ConcatOdd(tag, high, low));
    }
  }
  return vectors[0];
}

}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
