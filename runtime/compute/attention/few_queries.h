#pragma once

#include "runtime/compute/attention/block.h"

// Attention for one query at a time, with a key's numbers in the lanes. It reads hidden keys too: making sure that they
// hold no NaN would take as long.
namespace rushlight::compute {

// With more queries than this, it is quicker to give each a lane.
inline constexpr int64_t kFewQueries = 3;

// Rows of consecutive floats.
struct Rows {
  const float* data;
  int64_t stride;
};

// In floats.
int64_t few_queries_scratch(const Attention& attention);
void attend_one_by_one(const Attention& attention, const Block& block, Rows keys, Rows values, float* scratch);

}  // namespace rushlight::compute
