#include "runtime/platform/thread_count.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "runtime/platform/system.h"

namespace rushlight {

int openmp_thread_limit(const char* value) {
  if (value == nullptr) return INT_MAX;
  char* rest = nullptr;
  const long long count = std::strtoll(value, &rest, 10);
  rest += std::strspn(rest, " \t\r\n");
  // The later numbers of a list are for nested loops.
  const bool is_count = count > 0 && (*rest == '\0' || *rest == ',');
  return is_count ? static_cast<int>(std::min<long long>(count, INT_MAX)) : INT_MAX;
}

int default_thread_count() {
  return std::max(1, std::min(usable_cores(), openmp_thread_limit(std::getenv("OMP_NUM_THREADS"))));
}

}  // namespace rushlight
