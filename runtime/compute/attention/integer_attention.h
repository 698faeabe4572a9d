#pragma once

#include "runtime/compute/attention/block.h"

// Attention in 16-bit integers, which x86 multiplies twice as fast as floats. It serves heads whose queries all see the
// same keys, and whose numbers lose next to nothing by being rounded with one scale for each tensor.
namespace rushlight::compute {

// Whether the sizes and strides allow it, on this processor.
bool suits_integers(const Attention& attention);
// Enough for any attention that is no larger.
uint64_t integer_head_bytes(const Attention& attention);

// Rounds what a block's head reads into `scratch`. Returns false if the head needs floats.
bool round_head(const Attention& attention, const Block& block, std::byte* scratch);
// Follows round_head, and may do so many times.
void attend_in_integers(const Attention& attention, const Block& block, std::byte* scratch);

}  // namespace rushlight::compute
