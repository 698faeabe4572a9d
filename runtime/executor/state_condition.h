#pragma once

#include <cstdint>

#include "runtime/core/result.h"

namespace rushlight {

// It is set before the first write and cleared after the last, so a forked child also knows what it has inherited.
enum class StateCondition : uint8_t {
  Whole,
  HalfRun,      // A run has made some of its writes.
  HalfTrained,  // A trainer has updated some of the weights, which `reset` keeps.
};

inline Status require_whole(StateCondition condition) {
  RL_REQUIRE(condition == StateCondition::Whole, InvalidState, "{}",
             condition == StateCondition::HalfRun
                 ? "an earlier run did not finish, and left the state half written: call `reset` or `restore` first"
                 : "the process forked in the middle of a training step: `restore` a checkpoint first");
  return {};
}

}  // namespace rushlight
