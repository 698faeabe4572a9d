#include "runtime/platform/entropy.h"

namespace rushlight {

// Only the board's own code knows where to get entropy, and it passes that to rushlight_bare_seed.
uint64_t random_key() {
  static uint64_t calls = 0;
  return derived_key(0, calls++);
}

}  // namespace rushlight
