#pragma once

#include "runtime/core/workspace.h"

namespace rushlight {

// The most workers that one call of the pool uses, its caller included.
inline constexpr int kMaxWorkers = 256;

// The process's one thread pool. Its threads start when a call first needs them, and again after a fork.
// The caller is worker 0; if another call has the pool, it does all the work itself.
TaskRunner& process_pool();

}  // namespace rushlight
