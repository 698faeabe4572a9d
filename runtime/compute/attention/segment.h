#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/compute/attention/pages.h"
#include "runtime/core/workspace.h"

// The inner step of paged attention. Keys are cut into segments by their positions alone. Each gives a query a summary,
// and those are folded in order, so the bits don't depend on who computed which.
namespace rushlight::compute {

inline constexpr int64_t kSegmentPages = 8;
inline constexpr int64_t kSegmentTokens = kSegmentPages * kPageTokens;
// Queries are cut into slices of this size, so that a tile finds all of its own from one register.
inline constexpr int64_t kQuerySlice = 64;

// What some keys give one query, in floats: the sum of the weighted values, the top score, and the sum of the weights,
// each of which is exp(score - top).
struct Summary {
  static int64_t floats(int64_t value_size) { return round_up(value_size, kPageTokens) + 16; }
  Summary(float* memory, int64_t value_size) : sums(memory), top(memory[floats(value_size) - 1]), total((&top)[-1]) {}

  float* sums;
  float& top;
  float& total;
};

struct Segment {
  PageFormat format;
  const std::byte* pages[kSegmentPages] = {};     // One head's shares. Null where no query looks.
  const std::byte* upcoming[kSegmentPages] = {};  // Those of the next segment, to prefetch.
  float scale = 1;
  float soft_cap = 0;

  int64_t count = 0;
  const float* queries = nullptr;  // [slices of key_size, count, kQuerySlice]
  const Range* seen = nullptr;     // By each query, within [0, kSegmentTokens). Both ends rise from query to query.
  float* summaries = nullptr;      // One for each query that sees a key.
};

inline constexpr uint64_t kSegmentScratch = float_bytes(12 * (kSegmentTokens + 16));

void summarize(const Segment& segment, float* scratch);
// Makes `whole` the summary of its own keys and those of `part`.
void fold(const Summary& whole, const Summary& part, int64_t value_size);

}  // namespace rushlight::compute
