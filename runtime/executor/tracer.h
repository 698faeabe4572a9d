#pragma once

#include "runtime/core/result.h"
#include "runtime/core/watchdog.h"
#include "runtime/executor/instruction.h"

namespace rushlight {

class Method;

// Watches a run, on the thread that makes it. A failure from any of these ends the run.
class Tracer {
 public:
  // The method's inputs can be read here.
  virtual Status begin_run(const Method& /*method*/) { return {}; }
  // These two surround each instruction that is reached, as often as it is. After it, the arguments that it
  // writes() hold its results, until a later one reuses their memory.
  virtual Status begin_instruction(const Instruction& /*instruction*/) { return {}; }
  virtual Status end_instruction(const Instruction& /*instruction*/) { return {}; }
  // Only after a run that succeeded. The method's outputs can be read here.
  virtual Status end_run(const Method& /*method*/) { return {}; }

 protected:
  ~Tracer() = default;
};

}  // namespace rushlight
