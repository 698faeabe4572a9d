#include "runtime/platform/entropy.h"

#include <sys/random.h>
#include <unistd.h>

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

}  // namespace rushlight
