#pragma once

#include "runtime/compute/attention/block.h"

// Attention in float32, for many queries. It leaves out the keys that the mask hides from a whole block, wherever that
// changes nothing.
namespace rushlight::compute {

// Enough for any attention that is no larger.
uint64_t float_head_bytes(const Attention& attention);

// Leaves in `scratch` what all the blocks with these keys and values need.
void prepare_head(const Attention& attention, const Block& block, std::byte* scratch);
// Follows prepare_head, and may do so many times.
void attend_in_floats(const Attention& attention, const Block& block, std::byte* scratch);

}  // namespace rushlight::compute
