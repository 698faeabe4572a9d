#include "runtime/platform/entropy.h"

#include <sys/random.h>

#include <ctime>

namespace rushlight {

uint64_t random_key() {
  uint64_t key = 0;
  if (getentropy(&key, sizeof key) == 0) return key;
  // A sandbox may forbid that call. The time and the stack's address differ from process to process too.
  timespec now = {};
  timespec_get(&now, TIME_UTC);
  return derived_key(derived_key(now.tv_sec, now.tv_nsec), reinterpret_cast<uintptr_t>(&now));
}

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
