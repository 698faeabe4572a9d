#pragma once

#include <cstdint>

#include "runtime/core/workspace.h"

// The scans of state-space models and of linear attention. Each head has a matrix for its state, which at each step
// decays, takes in the outer product of a key and a value, and is read by a query.
namespace rushlight::compute {

// All arrays are contiguous.
struct LinearRecurrence {
  int64_t batch = 0;
  int64_t steps = 0;
  int64_t heads = 1;
  int64_t key_heads = 1;  // Each serves as many consecutive heads.
  int64_t key_size = 0;
  int64_t value_size = 0;

  const float* query = nullptr;  // [batch, steps, key_heads, key_size]
  const float* key = nullptr;    // Like the query.
  const float* value = nullptr;  // [batch, steps, heads, value_size]

  // The state is multiplied by a number for each head, or for each row of its matrix:
  const float* decay = nullptr;  // [batch, steps, heads, key_size or 1]
  bool decays_by_row = false;
  // With this, it takes in only that share of what the value adds to what its key recalls, as the delta rule has it.
  const float* beta = nullptr;  // [batch, steps, heads]
  // Or else each element is multiplied by exp(interval × rate), and the value by the interval.
  const float* interval = nullptr;  // Like the value.
  const float* rate = nullptr;      // [heads, key_size, value_size]

  const float* initial = nullptr;  // [batch, heads, key_size, value_size]
  float* final = nullptr;          // Like the initial state.
  float* out = nullptr;            // Like the value.
};

Scratch linear_recurrence_scratch(const LinearRecurrence& scan);
// The results have the same bits however the steps are cut into calls.
void recur_linearly(const LinearRecurrence& scan, const Workspace& workspace);

}  // namespace rushlight::compute
