#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/core/range.h"

namespace rushlight::compute {

inline constexpr int64_t kPageTokens = 32;

// One head's share of a page: keys as [key_size, kPageTokens], so that each lane of a vector is a token, and values as
// [kPageTokens, value_size]. Then comes a scale for each token's key, and one for each value, which also give a vector
// room to overrun the last value.
struct PageFormat {
  int64_t key_size = 0;
  int64_t value_size = 0;
  // Whether the numbers are int16, and not floats. Unlike float16 these can't overflow, and they keep more bits of the
  // large numbers that decide a dot product.
  bool is_narrow = false;

  int64_t item_bytes() const { return is_narrow ? 2 : 4; }
  int64_t values_offset() const { return key_size * kPageTokens * item_bytes(); }
  int64_t scales_offset() const { return values_offset() + value_size * kPageTokens * item_bytes(); }
  int64_t bytes() const { return scales_offset() + 2 * kPageTokens * int64_t{sizeof(float)}; }

  // `slot` is the token's place in the page.
  void write(const float* key, const float* value, int64_t slot, std::byte* page) const;
};

}  // namespace rushlight::compute
