#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/compute/attention/attention.h"
#include "runtime/compute/attention/pages.h"
#include "runtime/core/span.h"

namespace rushlight::compute {

// Consecutive tokens of one sequence, among the rows of a call.
struct SequenceRows {
  Range rows;
  int64_t start = 0;  // The position of the first.
  // Page i has the positions from i * kPageTokens. Only those that these tokens see are read.
  std::byte* const* pages = nullptr;
};

// Causal attention of new tokens to all of their sequence so far. A query's result has the same bits whatever else is
// in the call, and whatever the number of threads.
struct PagedAttention {
  int64_t heads = 1;
  int64_t key_heads = 1;  // Divides `heads`.
  PageFormat format;
  int64_t page_offset = 0;  // Of this layer's first head.
  Span<const SequenceRows> sequences;

  // These have a row for each new token, and their columns are dense. If a sequence has no pages, `key` and `value`
  // have a row for each of its positions instead.
  Heads<const float> query;
  Heads<const float> key;
  Heads<const float> value;
  Heads<float> out;

  float scale = 1;
  int64_t window = 0;            // A query sees that many keys, its own included; 0 for all.
  float soft_cap = 0;            // Unless this is 0, a score becomes soft_cap * tanh(score / soft_cap).
  const float* sinks = nullptr;  // For each head, the score of one more key, whose value is zeros.
};

// Enough for sequences of up to `context` tokens.
Scratch attention_scratch(const PagedAttention& attention, int64_t context);
// Writes the new keys and values to their pages, and then attends.
void attend(const PagedAttention& attention, const Workspace& workspace);

}  // namespace rushlight::compute
