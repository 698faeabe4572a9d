#pragma once

#include "runtime/core/kernel.h"
#include "runtime/executor/method.h"

namespace rushlight {

// Takes one operator through all its steps, outside any program. Outputs that are Tensor::unsized() get their memory
// from `allocator`.
Status call_once(const Operator& op, Span<Value* const> args, const Environment& environment, Allocator& allocator,
                 Watchdog* watchdog = nullptr);

}  // namespace rushlight
