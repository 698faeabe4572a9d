#include "runtime/platform/shares.h"

#include <algorithm>

namespace rushlight {

Range helpers_of(size_t caller, Span<const int> wanted, int cores) {
  // All get up to `level` threads. That rises until too few are spare to give one to each who wants more.
  int level = 1;
  int spare = 0;
  for (;;) {
    int unsatisfied = 0;
    spare = cores;
    for (const int threads : wanted) {
      spare -= std::min(threads, level);
      if (threads > level) ++unsatisfied;
    }
    if (unsatisfied == 0 || spare < unsatisfied) break;
    level += spare / unsatisfied;
  }
  Range helpers;
  for (size_t i = 0; i <= caller; ++i) {
    const int threads = wanted[i] > level && spare-- > 0 ? level + 1 : std::min(wanted[i], level);
    helpers = {helpers.end, helpers.end + std::max(threads - 1, 0)};
  }
  return helpers;
}

}  // namespace rushlight
