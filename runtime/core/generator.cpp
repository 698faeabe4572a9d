#include "runtime/core/generator.h"

#include <cstddef>

namespace rushlight {

Twister::Twister(uint32_t seed) : words{seed} {
  for (uint32_t i = 1; i < kWords; ++i) words[i] = 1812433253 * (words[i - 1] ^ words[i - 1] >> 30) + i;
}

void Twister::twist() {
  constexpr uint32_t kLag = 397;
  const auto mix = [](uint32_t word, uint32_t following, uint32_t lagged) {
    return lagged ^ ((word & 0x80000000) | (following & 0x7FFFFFFF)) >> 1 ^ ((0 - (following & 1)) & 0x9908B0DF);
  };
  // Runs of a multiple of four words, which compilers vectorize.
  for (size_t i = 0; i < 224; ++i) words[i] = mix(words[i], words[i + 1], words[i + kLag]);
  for (size_t i = 224; i < kWords - kLag; ++i) words[i] = mix(words[i], words[i + 1], words[i + kLag]);
  for (size_t i = kWords - kLag; i < kWords - 1; ++i) words[i] = mix(words[i], words[i + 1], words[i + kLag - kWords]);
  words[kWords - 1] = mix(words[kWords - 1], words[0], words[kLag - 1]);
  next = 0;
}

}  // namespace rushlight
