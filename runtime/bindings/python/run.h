#pragma once

#include "runtime/bindings/python/errors.h"
#include "runtime/executor/instance.h"
#include "runtime/training/trainer.h"

namespace rushlight::python {

// Returns all the outputs that the file lists. Returns NotImplemented, having done nothing, unless `inputs` is a list
// or tuple of what to_value() reads, with arrays of the right dtypes in the right places.
// `tracer` is None, a capsule that holds a Tracer, or a function of each instruction's index and written values.
// If that returns a number, it takes the place of one that the instruction wrote, and so can force a branch.
// With a trainer the run is one of its steps, and the outputs end at the loss.
py::object run(Instance& instance, Method& method, py::handle inputs, double timeout, py::handle tracer,
               Trainer* trainer = nullptr);

// Waits for an instance that other threads may be using. Other Python threads run meanwhile, and Ctrl-C works.
Turn wait_for_turn(Instance& instance);

}  // namespace rushlight::python
