#pragma once

#include "runtime/core/result.h"
#include "runtime/loader/method_meta.h"
#include "runtime/loader/program.h"

namespace rushlight {

// Checks every index, size, offset and kind in a program's methods, so that their readers need not. What depends
// on the operators, the backends or the data file is checked when a method is loaded.
Status validate_methods(const Program& program);

// The same for our record of a method, whose plan is valid.
Status validate_record(const MethodMeta& method);

}  // namespace rushlight
