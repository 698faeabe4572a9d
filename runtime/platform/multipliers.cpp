#include "runtime/platform/multipliers.h"

namespace rushlight {

bool has_few_integer_multipliers() {
#ifdef __x86_64__
  __builtin_cpu_init();
  return __builtin_cpu_is("amdfam15h") || __builtin_cpu_is("amdfam17h");
#else
  return false;
#endif
}

}  // namespace rushlight
