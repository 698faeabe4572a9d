#include "runtime/platform/clock.h"

#include <chrono>
#include <ctime>

namespace rushlight {

int64_t monotonic_nanoseconds() {
#ifdef _WIN32
  // MinGW's steady_clock may be the time of day.
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
#else
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
#endif
}

int64_t coarse_nanoseconds() {
#ifdef CLOCK_MONOTONIC_COARSE
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
#else
  return monotonic_nanoseconds();
#endif
}

}  // namespace rushlight
