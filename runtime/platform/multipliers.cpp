#include "runtime/platform/multipliers.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace rushlight {

bool has_few_integer_multipliers() {
#ifdef __x86_64__
  static const bool has_few = [] {
    unsigned unused = 0;
    unsigned vendor = 0;
    unsigned version = 0;
    __get_cpuid(0, &unused, &vendor, &unused, &unused);
    __get_cpuid(1, &version, &unused, &unused, &unused);
    const unsigned family = (version >> 8 & 0xF) + (version >> 20 & 0xFF);
    return vendor == signature_AMD_ebx && (family == 0x15 || family == 0x17);
  }();
  return has_few;
#else
  return false;
#endif
}

}  // namespace rushlight
