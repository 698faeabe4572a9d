#pragma once

#include <cstdint>

#include "runtime/core/workspace.h"

namespace rushlight::compute {

// [batches, heads, rows, columns], with any strides.
template <class T>
struct Heads {
  T* data = nullptr;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  T* at(int64_t batch, int64_t head, int64_t row) const {
    return data + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

// out = softmax(scale * query * key^T + mask) * value.
struct Attention {
  int64_t batches = 1;
  int64_t heads = 1;
  int64_t key_heads = 1;  // Divides `heads`. Neighbouring heads share their keys and values.
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;

  Heads<const float> query;
  Heads<const float> key;
  Heads<const float> value;
  Heads<float> out;  // Its column stride is 1.

  float scale = 1;
  // At most one of these masks.
  Heads<const float> added;
  Heads<const uint8_t> allowed;
  bool causal = false;     // Query i sees keys 0 to i.
  bool safe = true;        // A query whose keys are all masked gives zeros, where a plain softmax gives NaN.
  bool fills = false;      // Where the mask is not 0 it replaces the score, even a NaN, and is not added to it.
  bool may_round = false;  // To 16 bits, where that is quicker. It costs about a thousandth of the largest value.
};

// Enough for any attention that is no larger.
Scratch attention_scratch(const Attention& attention);
// Scores exist for one block of queries at a time, and never leave the cache.
void attend(const Attention& attention, const Workspace& workspace);

}  // namespace rushlight::compute
