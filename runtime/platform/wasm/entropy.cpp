#include "runtime/platform/entropy.h"

#include <sys/random.h>

namespace rushlight {

// The host answers with crypto.getRandomValues, which does not fail.
uint64_t random_key() {
  uint64_t key = 0;
  getentropy(&key, sizeof key);
  return key;
}

}  // namespace rushlight
