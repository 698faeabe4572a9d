#pragma once

#include <cstdint>

// The SIMD loops of a sampler, over `n` consecutive floats that are not NaN.
namespace rushlight::compute {

// Sets x[i] to -inf unless bit i % 32 of allowed[i / 32] is set.
void mask_logits(const uint32_t* allowed, float* x, int64_t n);
// The first index from `start` on at which x is `least` or more, or else `n`.
int64_t find_at_least(const float* x, int64_t start, int64_t n, float least);
// x = exp((x - largest) * scale), or 0 where that is below about 1e-35 or x is below `least`.
void weigh_logits(float* x, int64_t n, float largest, float scale, float least);
double sum_at_least(const float* x, int64_t n, float least);
void zero_below(float* x, int64_t n, float least);

}  // namespace rushlight::compute
