#pragma once

#include "runtime/core/kernel.h"

namespace rushlight {

// Every operator of this build.
OperatorTables builtin_operators();

}  // namespace rushlight
