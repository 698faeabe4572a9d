#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/core/kernel.h"
#include "runtime/executor/backend.h"
#include "runtime/loader/method_meta.h"

namespace rushlight {

// An instruction of the file, with its operator and arguments looked up.
struct Instruction {
  enum class Kind : uint8_t {
    Kernel,
    View,  // A kernel whose last argument becomes a view of its first.
    Delegate,
    Move,  // From argument 0 to argument 1.
    Jump,  // To instruction `target`, if argument 0 is false.
    Free,  // Does nothing, since all memory is planned.
  };

  // Whether the instruction gives that argument, or the tensors that it lists, new contents.
  bool writes(size_t argument) const;

  Kind kind = Kind::Free;
  // Whether some argument's sizes, address or number can change. If none can, the checks were made at load.
  bool is_variable = false;
  // Whether it writes through a tensor that only a run can tell from a constant.
  bool writes_to_alias = false;
  bool writes_state = false;
  size_t index = 0;       // In the method.
  const char* name = "";  // The operator's with its overload, the backend's, or "move", "jump" or "free".
  Call call;
  const Operator* op = nullptr;
  Delegate* delegate = nullptr;
  size_t target = 0;  // Where a jump goes, or which of the file's delegates is called.
  int64_t max_view_numel = 0;
  size_t memory_limit = 0;  // For a view that repeats elements.
};

// Fails if the instruction would write to a constant.
Status check_writes(const Instruction& instruction);

// Runs a View, whose result is as read-only as its source.
Status make_view(Instruction& instruction);

// Adds to a failure's message the method, the instruction, its arguments, and the module and line that it came from.
Status locate(Status failure, const MethodMeta& method, const Instruction& instruction);

}  // namespace rushlight
