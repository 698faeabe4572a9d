#pragma once

#include "runtime/compute/attention/block.h"

// Reads attention's masks. A boolean one counts as 0 where a key is allowed, and as -inf elsewhere.
namespace rushlight::compute {

// An entry this low is meant to hide its key. The mildest in use is -10,000, rounded to bfloat16.
inline constexpr float kHidingEntry = -9000;
inline bool hides(float entry) { return entry <= kHidingEntry; }

struct MaskSummary {
  bool hides_keys = false;
  float weakest_hiding = -INFINITY;  // The largest entry of a key that is hidden.
  bool varies = false;               // Some key's entry is NaN.
};

// Writes one entry for each key, and up to kUnit more. If the key is hidden from all of the block's queries, that is
// the largest of their entries. Otherwise it is the entry that they share, or NaN.
MaskSummary summarize_mask(const Attention& attention, const Block& block, float* entries);

// Writes the entries of those keys, in a row for each query.
void copy_mask(const Attention& attention, const Block& block, Range keys, float* out, int64_t stride);

inline bool has_mask(const Attention& a) { return a.added.data != nullptr || a.allowed.data != nullptr; }

// What stands in for 1 / the sum of a query's weights, if all of its keys are masked.
inline float share_of_nothing(const Attention& a) { return a.safe || a.keys == 0 ? 0 : NAN; }

}  // namespace rushlight::compute
