#pragma once

#include <cstdint>

#include "runtime/compute/attention/paged_attention.h"
#include "runtime/core/kernel.h"

// The only operators in which a language model's tokens meet, or learn where they stand. In a plain run they serve one
// sequence, whose keys and values are in the model's buffers. With a Batch as the `context` of their rows, the tokens
// are those of many sequences, and the buffers' first rows hold only the new keys and values.
namespace rushlight::kernels {

class Batch {
 public:
  // At load, for each call of attention. Calls that give one `store` have the same keys and values.
  virtual Status declare(int64_t store, const compute::PagedAttention& attention) = 0;
  // In a run. Sets the sequences, the format and the offset.
  virtual Status find_pages(int64_t store, compute::PagedAttention& attention) = 0;

  // For each token, its position, and the length of its sequence that RoPE's frequencies follow.
  Span<const int64_t> positions;
  Span<const int64_t> lengths;
  Span<const int64_t> wanted_rows;  // The tokens whose logits are needed.

 protected:
  ~Batch() = default;
};

extern const Span<const Operator> kSequenceOps;

}  // namespace rushlight::kernels
