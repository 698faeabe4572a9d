#pragma once

#include <cstdint>

// Attention's loops over rows. A row of scores has room for a whole number of panels, and the rest is theirs to use.
namespace rushlight::compute {

// 0 where a key is allowed, and -inf elsewhere.
void additive_mask(const uint8_t* allowed, int64_t stride, int64_t n, float* out);

// Replaces each score with score * scale + mask, and returns the largest. `mask` may be null. With `fills`, a mask
// that is not 0 takes the score's place.
float mask_scores(float* scores, int64_t n, float scale, const float* mask, bool fills);
// Follows mask_scores. Replaces each score with exp(score - top), and returns 1 / their sum, or 0 if all are masked.
float exponentiate_scores(float* scores, int64_t n, float top);

// x[row] *= factors[row]
void scale_rows(float* x, int64_t stride, int64_t rows, int64_t n, const float* factors);

}  // namespace rushlight::compute
