#pragma once

#include "runtime/core/workspace.h"

namespace rushlight {

// The most workers that one call of the pool uses, its caller included.
inline constexpr int kMaxWorkers = 256;

// The process's one thread pool. Its threads start when a call first needs them, and again after a fork.
// The caller is worker 0. Callers on several threads share the processor's cores evenly, and a task that calls the pool
// does all of that work itself.
TaskRunner& process_pool();

// While one of these lasts, its thread keeps its share of the pool from one call to the next. Otherwise another caller
// would take all of it in each gap.
class PoolStay {
 public:
  PoolStay();
  PoolStay(const PoolStay&) = delete;
  PoolStay& operator=(const PoolStay&) = delete;
  ~PoolStay();
};

}  // namespace rushlight
