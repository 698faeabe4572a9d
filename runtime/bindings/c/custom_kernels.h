#pragma once

#include "runtime/api/rushlight.h"
#include "runtime/core/kernel.h"

namespace rushlight::c {

// A table of the caller's kernels, and then the built-in tables.
Result<OperatorTables> operator_tables(const rushlight_options& options, Allocator& allocator);

}  // namespace rushlight::c
