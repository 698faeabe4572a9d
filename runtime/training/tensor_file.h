#pragma once

#include "runtime/training/joint_method.h"

namespace rushlight {

// Writes the tensors as a .ptd file, each under its name, in one step.
Status write_tensor_file(const char* path, Span<const Weight> tensors);

}  // namespace rushlight
