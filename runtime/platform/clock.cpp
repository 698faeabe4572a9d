#include "runtime/platform/clock.h"

#include <chrono>

namespace rushlight {

int64_t monotonic_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace rushlight
