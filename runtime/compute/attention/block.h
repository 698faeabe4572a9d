#pragma once

#include "runtime/compute/attention/attention.h"

namespace rushlight::compute {

// Consecutive queries of one head.
struct Block {
  template <class T>
  T* first_row_of(const Heads<T>& x) const {
    return x.at(batch, head, queries.begin);
  }
  const float* keys(const Attention& a) const { return a.key.at(batch, head / (a.heads / a.key_heads), 0); }
  const float* values(const Attention& a) const { return a.value.at(batch, head / (a.heads / a.key_heads), 0); }

  int64_t batch;
  int64_t head;
  Range queries;
};

// A multiple of every target's lanes, and of the rows of its tiles.
inline constexpr int64_t kUnit = 16;
// The most queries that share one pass over the keys.
inline constexpr int64_t kBlockQueries = 3 * kUnit;

}  // namespace rushlight::compute
