#pragma once

#include "runtime/core/kernel.h"

namespace rushlight {

// Takes one operator through all its steps, outside any program. Outputs that are Tensor::unsized() get their memory
// from `allocator`.
Status call_once(const Operator& op, Span<Value* const> args, Allocator& allocator, TaskRunner* runner = nullptr,
                 int workers = 1);

}  // namespace rushlight
