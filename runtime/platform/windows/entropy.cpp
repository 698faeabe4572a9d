#include "runtime/platform/entropy.h"

#include "runtime/platform/windows/api.h"

// RtlGenRandom, which is also behind the C library's rand_s.
extern "C" BOOLEAN NTAPI SystemFunction036(PVOID buffer, ULONG size);

namespace rushlight {

uint64_t random_key() {
  uint64_t key = 0;
  if (SystemFunction036(&key, sizeof key) != 0) return key;
  LARGE_INTEGER now = {};
  QueryPerformanceCounter(&now);
  return derived_key(now.QuadPart, GetCurrentThreadId());
}

}  // namespace rushlight
