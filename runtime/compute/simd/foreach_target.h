// A SIMD source names itself in HWY_TARGET_INCLUDE and then includes this, which compiles it again for each target.
// Headers that hold vectors must follow it. It is read on each pass, so it has no guard.

#include "runtime/compute/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "runtime/compute/simd/vector.h"
