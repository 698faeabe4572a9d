#pragma once

#include "runtime/core/range.h"
#include "runtime/core/span.h"

namespace rushlight {

// Divides so many cores among callers, of which each wants some threads, its own included; or 0 if it is absent. None
// gets more than it wants, and the others' shares differ by at most one. Returns which of the pool's threads help one
// caller.
Range helpers_of(size_t caller, Span<const int> wanted, int cores);

}  // namespace rushlight
