#pragma once

#include "runtime/core/result.h"

namespace rushlight {

// Decides whether a run may go on.
class Watchdog {
 public:
  // Asked between instructions. A failure ends the run.
  virtual Status poll() = 0;
  // Asked within an operator, from any of its threads. Once this has been true it stays so, and poll() fails.
  virtual bool must_stop() = 0;

 protected:
  ~Watchdog() = default;
};

}  // namespace rushlight
