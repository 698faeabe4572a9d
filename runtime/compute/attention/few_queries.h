#pragma once

#include "runtime/compute/attention/block.h"

// Attention for a few queries at a time, with a key's numbers in the lanes. It reads hidden keys too: making sure that
// they hold no NaN would take about as long.
namespace rushlight::compute {

// That many share a pass over the keys, and on no target is it quicker to give each of them a lane.
inline constexpr int64_t kQueriesTogether = 4;

// Rows of consecutive floats.
struct Rows {
  const float* data;
  int64_t stride;
};

// In floats.
int64_t few_queries_scratch(const Attention& attention);
void attend_few_queries(const Attention& attention, const Block& block, Rows keys, Rows values, float* scratch);

}  // namespace rushlight::compute
