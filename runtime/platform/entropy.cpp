#include "runtime/platform/entropy.h"

namespace rushlight {

// SplitMix64.
uint64_t derived_key(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

Generator keyed_generator(uint64_t key) {
  Generator generator;
  for (uint32_t i = 0; i < Twister::kWords; ++i) generator.engine.words[i] = derived_key(~key, i) >> 32;
  return generator;
}

}  // namespace rushlight
