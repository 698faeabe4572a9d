#pragma once

#include "runtime/executor/backend.h"

namespace rushlight {

// The backends that come with rushlight.
Span<const Backend> builtin_backends();

}  // namespace rushlight
