#pragma once

#include <cstdint>

#include "runtime/core/generator.h"

namespace rushlight {

// 64 bits that no other call, in any process, is likely to give.
uint64_t random_key();

// Another key for each `index`, with no likeness to `key` or to each other.
uint64_t derived_key(uint64_t key, uint64_t index);

// Unlike Generator(seed), which keeps 32 bits as torch does, this has a stream of its own for each key.
Generator keyed_generator(uint64_t key);

}  // namespace rushlight
